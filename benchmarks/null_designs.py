"""Simulated studies that tempt a false finding. Each sample is 20 features, which stand for its scan.

`effect` is a real one, in standard deviations of the noise along one feature.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from benchmarks import intervals

FEATURES = 20


@dataclass
class Design:
    features: np.ndarray
    y: np.ndarray
    labels: pd.DataFrame
    """With `participant_id`, and for events of 4 s their `onset`."""
    options: dict = field(default_factory=dict)
    """For `compare`."""
    nonlinear: bool = False


def plain(name: str, effect: float, rng: np.random.Generator) -> Design:
    study = intervals.simulated(name, effect, rng)
    labels = pd.DataFrame({"participant_id": np.arange(100), "family": study.groups})
    if name == "events":
        study.features, study.targets = _in_random_order(study, rng)
        labels = pd.DataFrame({"participant_id": study.groups, "onset": 20.0 * (np.arange(100) % 10)})
    if study.sites is not None:
        return Design(study.features, study.targets, labels.assign(site=study.sites), {"leave_out": "site"})
    return Design(study.features, study.targets, labels)


def _in_random_order(study: intervals.Simulated, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(study.groups + rng.random(100))
    return study.features[order], study.targets[order]


def confounded(column: str, nonlinear: bool, effect: float, rng: np.random.Generator) -> Design:
    """Patients are older, or mostly from one site. That moves the features, bends them and couples them."""
    y, noise = rng.permutation(np.arange(120) % 2), rng.normal(size=(120, FEATURES))
    if column == "age":
        level, options = rng.normal(size=120) + 1.5 * (y - 0.5), {"adjust": "age"}
    else:
        level, options = np.where(rng.random(120) < 0.8, y, 1 - y) * 2 - 1, {"harmonize": "site"}
    linear, curved = rng.normal(size=(2, FEATURES))
    features = noise + 0.5 * np.outer(level, linear) + 0.5 * np.outer(np.tanh(2 * level), curved)
    features[:, 1::2] += np.tanh(level)[:, None] * noise[:, ::2]
    features[:, 0] += effect * y
    named = level if column == "age" else np.where(level > 0, "north", "south")
    labels = pd.DataFrame({"participant_id": np.arange(120), column: named})
    return Design(features, y, labels, options, nonlinear)


def _smooth(rng: np.random.Generator, *shape: int, width: float = 1.5) -> np.ndarray:
    """Unit noise that is correlated along the second axis."""
    noise = gaussian_filter1d(rng.normal(size=shape), width, axis=1, mode="wrap")
    return noise / noise.std()


def _watching(y: np.ndarray, features: np.ndarray, effect: float, **options: object) -> Design:
    """From (people, events) targets."""
    people, count = y.shape
    features[..., 0] += effect * (y if y.dtype.kind == "i" else y / 2)
    places = {
        "participant_id": np.arange(people).repeat(count),
        "onset": np.tile(4.0 * np.arange(count), people),
    }
    labels = pd.DataFrame(places).assign(trial=np.arange(y.size))
    return Design(features.reshape(-1, FEATURES), y.ravel(), labels, options)


def _film(rng: np.random.Generator, people: int = 12, count: int = 80) -> np.ndarray:
    """Half of the variance follows the stimulus."""
    return (_smooth(rng, 1, count, FEATURES) + _smooth(rng, people, count, FEATURES)) / np.sqrt(2)


def shared_rating(share: float, effect: float, rng: np.random.Generator) -> Design:
    y = np.sqrt(share) * _smooth(rng, 1, 80) + np.sqrt(1 - share) * _smooth(rng, 12, 80)
    return _watching(y, _film(rng), effect)


def fixed_blocks(effect: float, rng: np.random.Generator) -> Design:
    """16 blocks of 5 events alternate, alike for everybody."""
    return _watching(np.tile(np.arange(80) // 5 % 2, (12, 1)), _film(rng), effect)


def own_blocks(people: int, effect: float, rng: np.random.Generator, **options: object) -> Design:
    """Blocks of 8 events, in an order of each person's own, in noise that drifts."""
    count = 24 if people == 1 else 10
    y = rng.permuted(np.tile(np.arange(count) % 2, (people, 1)), axis=1).repeat(8, axis=1)
    return _watching(y, _smooth(rng, people, 8 * count, FEATURES, width=3), effect, **options)


def within_people(stimuli: str, effect: float, rng: np.random.Generator) -> Design:
    """8 people have 3 runs of 32 events, and a model each.

    Their runs hold "trials" or "blocks" in orders of their own, or else a rated film: "one film" again and
    again, or "three films" that everyone sees.
    """
    if "film" in stimuli:
        films = np.tile(np.arange(3) * (stimuli == "three films"), 8)
        y, features = (
            _smooth(rng, 3, 32)[films],
            _smooth(rng, 3, 32, FEATURES)[films] + _smooth(rng, 24, 32, FEATURES),
        )
    else:
        length = 4 if stimuli == "blocks" else 1
        y = rng.permuted(np.tile(np.arange(32 // length) % 2, (24, 1)), axis=1).repeat(length, axis=1)
        features = _smooth(rng, 24, 32, FEATURES)
    design = _watching(y, features / features.std(), effect, within="participant")
    runs = design.labels.pop("participant_id")
    design.labels = design.labels.assign(participant_id=runs // 3, run=runs % 3)
    return design


def converters(effect: float, rng: np.random.Generator) -> Design:
    """20 of 80 people have a second scan, and by then 3 of them have changed their label."""
    people = np.r_[np.arange(80), np.arange(20)]
    y = people % 2
    y[-3:] = 1 - y[-3:]
    features = (rng.normal(size=(80, FEATURES))[people] + rng.normal(size=(100, FEATURES))) / np.sqrt(2)
    features[:, 0] += effect * y
    return Design(features, y, pd.DataFrame({"participant_id": people}))


DESIGNS: dict[str, Callable[[float, np.random.Generator], Design]] = {
    **{name: partial(plain, name) for name in intervals.DESIGNS},
    "covariate, linear": partial(confounded, "age", False),
    "covariate, nonlinear": partial(confounded, "age", True),
    "site, linear": partial(confounded, "site", False),
    "site, nonlinear": partial(confounded, "site", True),
    "shared rating": partial(shared_rating, 1.0),
    "partly shared rating": partial(shared_rating, 0.2),
    "fixed blocks": fixed_blocks,
    "own blocks": partial(own_blocks, 5),
    "blocks of one run": partial(own_blocks, 1, groups="trial"),
    "converters": converters,
    "within, trials": partial(within_people, "trials"),
    "within, blocks": partial(within_people, "blocks"),
    "within, one film again": partial(within_people, "one film"),
    "within, three films": partial(within_people, "three films"),
}
