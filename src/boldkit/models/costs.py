"""What a fit will cost, from sizes alone, and the refusal of what cannot fit.

Rates are seconds on one thread of a Xeon with AVX-512. A moment's arithmetic scales them to this machine.
"""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from boldkit.core.estimator import Estimator, OnDevice
from boldkit.core.registry import name_of
from boldkit.errors import InputError
from boldkit.geometry.atlas import check_count
from boldkit.models.connectivity import Tangent
from boldkit.progress import console
from boldkit.readers.limits import MAX_FACTORS
from boldkit.study import Study, memo
from boldkit.study.inspection import Inspected
from boldkit.terms import in_callers_terms

LONG_SECONDS = 20
_PROCESS_BYTES = 0.5e9
_FLOPS = 90e9
_USUAL_REGIONS = 100
_ON_EDGES = ("tangent", "roi-svm", "best")
_SMALLER_ATLAS = "An --atlas of fewer regions"


@dataclass(frozen=True)
class Size:
    samples: float
    frames: float
    """Of all samples together."""
    locations: int
    regions: int
    is_image: bool = False
    is_events: bool = False
    outputs: int = 2

    @classmethod
    def of(cls, study: Study, model: Estimator, outputs: int = 2) -> "Size":
        first, frames = study[0], sum(scan.n_frames for scan in study)
        regions = len(first.regions) or _regions(model.get_atlas(), model.get_params(deep=False))
        return cls(
            len(study), frames, len(first.std), regions, bool(first.grid), first.onset is not None, outputs
        )

    def times(self, share: float) -> "Size":
        return replace(self, samples=self.samples * share, frames=self.frames * share)

    @property
    def edges(self) -> int:
        return math.comb(self.regions, 2)

    @property
    def values(self) -> float:
        return self.frames * self.locations


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: float
    """Bytes."""
    remedy: str


def check_device(model: Estimator) -> None:
    if not is_accelerated(model) and isinstance(model, Tangent) and model.device not in ("auto", "cpu"):
        from boldkit.training import Runtime

        Runtime.choose(model.device)


def is_accelerated(model: Estimator) -> bool:
    """Whether it is a network that will not run on the CPU. A device that is not there is an error."""
    if not isinstance(model, OnDevice):
        return False
    from boldkit.training import Runtime

    return Runtime.of(model).device.type != "cpu"


def cost_of(model: Estimator, size: Size, threads: int = 1) -> Cost | None:
    """None for a model whose cost is not known, as on a GPU."""
    formula = _FORMULAS.get(name := name_of(model))
    if formula is None or is_accelerated(model):
        return None
    choices = model.choices()
    given = {key: value for key, value in model.get_params(deep=False).items() if value is not None}
    cost = formula(size, given | {key: values[0] for key, values in choices.items()})
    candidates = math.prod(map(len, choices.values()))
    fits = 1 if candidates == 1 else 1 + candidates * (1 if isinstance(model, OnDevice) else 4)
    gain = threads ** (0.8 if name.startswith("tff") and model.preset == "paper" else 0.3)
    return Cost(cost.seconds * fits * _slowness() / gain, cost.memory + _PROCESS_BYTES, cost.remedy)


def announce(costs: Mapping[str, Sequence[Cost | None]], processes: int = 1) -> None:
    """`costs` has one for each job that is still to do, by model."""
    known = {name: [one for one in own if one] for name, own in costs.items() if any(own)}
    seconds = {name: sum(one.seconds for one in own) for name, own in known.items()}
    processes = min(processes, sum(map(len, known.values())))
    if not known or (total := sum(seconds.values()) / processes) < LONG_SECONDS:
        return
    memory = processes * max(one.memory for own in known.values() for one in own)
    longest = max(seconds, key=lambda name: seconds[name])
    unknown = ", ".join(name for name, own in costs.items() if own and name not in known)
    text = f"Estimate: {_duration(total)} and {memory / 1e9:.1f} GB" + f", besides {unknown}" * bool(unknown)
    text += f", most of it for {longest}" * (len(known) > 1)
    console.print(in_callers_terms(f"{text}. {known[longest][0].remedy} would cut it."))


def processes_that_fit(costs: Sequence[Cost | None], wanted: int) -> int:
    largest = max((one.memory for one in costs if one), default=_PROCESS_BYTES)
    if (room := max(int(memory_limit() / largest), 1)) < wanted:
        console.print(f"Jobs run {room} at a time, not {wanted}: each needs about {largest / 1e9:.1f} GB.")
    return min(room, wanted)


def refuse_early(
    found: Sequence[Inspected], models: Mapping[str, Mapping[str, Any]], atlas: Any, local: bool = True
) -> None:
    """From the headers alone. `models` gives the settings by registered name."""
    series = [one for one in found if one.regions]
    if series:
        check_count(len(series[0].regions), series[0].record.name)
    for name, given in models.items():
        if _largest(given.get("n_factors")) > MAX_FACTORS:
            raise InputError(
                f"n_factors is {given['n_factors']}: more factors than {MAX_FACTORS}, the limit."
            )
        if name in _ON_EDGES and local and not given.get("members"):
            regions = len(series[0].regions) if series else _regions(atlas, given)
            # Some scans may lack a label, and a fold leaves some out.
            if (least := 4 * math.comb(regions, 2) * len(found) / 2) > memory_limit():
                raise InputError(
                    f"{name} needs at least {least / 1e9:.2g} GB for {len(found):,} scans of {regions:,} "
                    f"regions, and there are {memory_limit() / 1e9:.2g}. Use an --atlas of fewer regions."
                )


def memory_limit() -> float:
    """Of the machine, or of the SLURM job."""
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    granted = 2**20 * (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu)
    return float(min(psutil.virtual_memory().total, granted or math.inf))


def _regions(atlas: Any, given: Mapping[str, Any]) -> int:
    return (_largest(given.get("n_regions")) or _USUAL_REGIONS) if atlas is None else len(atlas.labels)


def _largest(setting: Any) -> int:
    """Of one count, or of a list to search. Anything else is 0 here, and the model refuses it."""
    values = np.ravel(np.array(setting, dtype=object))
    return max((int(one) for one in values if isinstance(one, Integral)), default=0)


def _duration(seconds: float) -> str:
    units = (("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86400))
    unit, length = [one for one in units if one[1] == 1 or seconds >= 2 * one[1]][-1]
    return f"about {float(f'{seconds / length:.2g}'):g} {unit}"


@cache
def _slowness() -> float:
    """Not all the work is arithmetic, so a slow machine is less slow than its products are."""
    square, best = np.ones((400, 400), np.float32), math.inf
    other = square.copy()
    with threadpool_limits(1):
        for _ in range(5):
            start = time.perf_counter()
            square @ other
            best = min(best, time.perf_counter() - start)
    return float((best * _FLOPS / (2 * 400**3)) ** 0.6)


def _ridge(samples: float, features: float, outputs: int = 2) -> float:
    small = min(samples, features)
    exact = 4e-11 * samples * features * small + 4e-10 * small**3 + 4e-8 * samples * small
    return min(exact, 6e-8 * samples * features * outputs)


def _reading(size: Size) -> float:
    return 1e-3 * size.samples + 2e-8 * size.values


def _kept(size: Size) -> float:
    return min(4 * size.regions * min(size.frames, size.regions * size.samples), memo.BUDGET)


def _tangent(size: Size, _: Mapping[str, Any]) -> Cost:
    logarithms = size.samples * 1.3e-3 * (size.regions / 111) ** 2.1
    seconds = _reading(size) + logarithms + 2 * _ridge(size.samples, size.edges, size.outputs)
    return Cost(seconds, 5 * size.samples * size.edges + _kept(size), _SMALLER_ATLAS)


def _svm(size: Size, _: Mapping[str, Any]) -> Cost:
    some = min(size.samples, 2000)
    seconds = _reading(size) + 7 * _ridge(0.8 * some, size.edges) + 1e-10 * size.samples**2 * size.edges
    return Cost(seconds, 14 * size.samples * size.edges + 24 * size.samples**2, _SMALLER_ATLAS)


def _best(size: Size, given: Mapping[str, Any]) -> Cost:
    remedy = "Fewer members, as with --set best.members=tangent,"
    if size.is_events:
        screening = 4e-7 * size.samples * size.outputs * math.sqrt(size.locations) * 3
        seconds = screening + 1e-7 * size.values
        seconds *= 1 if given.get("members") else 6
        return Cost(seconds, 40 * size.samples * size.locations + 3e8, remedy)
    tangent, members = _tangent(size, given), given.get("members") or "," * 6
    share = (len(members) if isinstance(members, list) else members.count(",") + 1) / 7
    seconds = 3 * tangent.seconds + 14 * _ridge(0.8 * size.samples, size.edges, size.outputs)
    seconds += _tff_linear(size, given).seconds
    return Cost(share * seconds, 3 * tangent.memory, remedy)


def _tff_linear(size: Size, _: Mapping[str, Any]) -> Cost:
    seconds = 2 + 1e-2 * size.samples + 4e-8 * size.values
    return Cost(seconds, 3e8 + min(40 * size.values, 1e9), _coarser(size))


def _tff(size: Size, given: Mapping[str, Any]) -> Cost:
    pretrains = given.get("pretrain", True) and "init" not in given
    finetunes = "epochs" in given or "task" in given
    if given["preset"] == "paper":
        stages = 0.4 * given.get("stage1_epochs", 10) + 2 * 0.4 * given.get("stage2_epochs", 5)
        each = pretrains * stages + finetunes * 2 * 0.2 * given.get("epochs", 30)
        seconds = each * size.frames * (size.locations / 230_000 if size.is_image else 0.01)
        return Cost(seconds, 4e9, "A GPU, or the default --preset,")
    cells = min(size.locations, 4000)
    step = 0.1 + 5e-5 * cells
    steps = pretrains * given.get("stage2_epochs", 40) * min(max(size.frames / 1280, 1), 400)
    steps += finetunes * given.get("epochs", 10) * min(size.frames / 1280, size.samples / 8)
    remedy = "--set stage2_epochs=10, or tff-linear," if pretrains else "tff-linear"
    linear = _tff_linear(size, given)
    return Cost(linear.seconds + step * steps, linear.memory, remedy)


def _dmfa(size: Size, given: Mapping[str, Any]) -> Cost:
    factors = given.get("n_factors", 100 if size.is_image else 50)
    seconds = 5 + 2e-4 * size.frames * given.get("n_states", 1) ** 0.7
    seconds += size.is_image * factors * (3e-6 * size.locations + 2e-9 * size.values)
    if given["preset"] == "paper":
        seconds += given.get("epochs", 100) * 1e-10 * factors * size.values
    return Cost(seconds, 3e8 + 4000 * size.locations + min(5e3 * size.frames, 1e9), _coarser(size))


def _coarser(size: Size) -> str:
    return "A larger --voxel-size" if size.is_image else "Fewer scans"


_FORMULAS = {
    "tangent": _tangent,
    "roi-svm": _svm,
    "best": _best,
    "tff-linear": _tff_linear,
    **dict.fromkeys(("tff", "tff-vanilla"), _tff),
    **dict.fromkeys(("dmfa", "dmfa-svm"), _dmfa),
}
