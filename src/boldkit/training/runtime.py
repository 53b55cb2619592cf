"""Choosing the device and the precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from boldkit.errors import InputError

_PRECISIONS = {"32": False, "fp32": False, "32-true": False, "bf16": True, "bf16-mixed": True}


@dataclass(frozen=True)
class Runtime:
    """Where a network runs, in which precision, and on how many devices."""

    device: torch.device
    bf16: bool = False
    devices: int = 1

    @classmethod
    def of(cls, model: Any) -> "Runtime":
        """From a model's `device`, `devices` and `precision`."""
        return cls.choose(model.device, model.precision, model.devices)

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", devices: int = 1) -> "Runtime":
        chosen = _device(device)
        if chosen.type != "cpu" and devices > (present := torch.accelerator.device_count()):
            raise InputError(f"--devices is {devices}, but this machine has {present}. Lower it.")
        if precision != "auto" and precision not in _PRECISIONS:
            raise InputError(f"Unknown precision '{precision}'. Choose auto, bf16 or fp32.")
        return cls(chosen, _has_bf16(chosen) if precision == "auto" else _PRECISIONS[precision], devices)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from torch's generator reproducibly, and leave the caller's CPU stream as it was."""
    with torch.random.fork_rng(devices=[]):
        reseed(seed, torch.accelerator.is_available())
        yield


def reseed(seed: int, on_accelerator: bool) -> None:
    # torch.manual_seed imports the compiler, which takes seconds, and records a stack trace at every call.
    (torch.manual_seed if on_accelerator else torch.default_generator.manual_seed)(seed)


def _device(name: str) -> torch.device:
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.append("mps")
    if torch.cuda.is_available():
        present += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    if name != "auto" and name not in present:
        raise InputError(f"The device '{name}' is not available. Choose auto, {', '.join(present)}.")
    name = present[-1] if name == "auto" else name
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def _has_bf16(device: torch.device) -> bool:
    # Emulated bf16 is slower than fp32.
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"  # which the user may have lowered
    return device.type == "cpu" and is_wide and torch.cpu._is_avx512_bf16_supported()
