"""python -m benchmarks.map_tests [--studies N]: false findings and power of a map's test.

Studies have 30 regions that share five sources, in 100 frames. The test is that of `compare --explain
--permutations 99` for `tangent`, without the model's fits.
"""

import argparse
import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

import boldkit
from boldkit.comparison.lineup import ComparedModel
from boldkit.comparison.map_tests import LEVEL, MapTest
from boldkit.comparison.protocol import plan
from boldkit.core.registry import spec_of
from boldkit.study import Event

REGIONS, FRAMES, PEOPLE = 30, 100, 48
DESIGNS = ("people", "twins", "events")
EFFECTS = ("none", "edge", "region")


def simulated(design: str, effect: str, seed: int) -> boldkit.Study:
    """Patients couple regions 0 and 1 at r = 0.2, or region 0 swings 15% more. Those have no sources.

    Twins share their label and their connectome. Events come in blocks, in which region 0 rises by 0.8 SD.
    """
    rng, count = np.random.default_rng(seed), 6 if design == "events" else PEOPLE
    families = np.arange(count) // (2 if design == "twins" else 1)
    loadings = (rng.normal(0, 0.4, (5, REGIONS)) + rng.normal(0, 0.2, (count, 5, REGIONS)))[families]
    loadings[..., :2] = 0
    series = rng.normal(size=(count, FRAMES, 5)) @ loadings + rng.normal(size=(count, FRAMES, REGIONS))
    labels = pd.DataFrame({"participant_id": np.arange(count), "family": families, "group": families % 2})
    if design != "events":
        patients = families % 2 == 1
        if effect == "edge":
            series[patients, :, 1] = 0.2 * series[patients, :, 0] + 0.96**0.5 * series[patients, :, 1]
        series[patients, :, 0] *= 1.15 if effect == "region" else 1
        return boldkit.load_study(list(series), labels=labels, tr=2.0)
    series = gaussian_filter1d(series, 1, axis=1) * 1.9
    kinds = rng.permuted(np.tile(np.arange(10) % 2, (count, 1)), axis=1).repeat(5, axis=1)
    series[..., 0] += 0.8 * (effect == "region") * kinds.repeat(2, axis=1)
    scans = zip(
        boldkit.load_study(list(series), labels=labels.drop(columns="group"), tr=2.0), kinds, strict=True
    )
    return boldkit.Study(
        replace(scan, events=tuple(Event(4.0 * n, 4.0, {"group": str(kind)}) for n, kind in enumerate(own)))
        for scan, own in scans
    )


def outcome(design: str, effect: str, seed: int) -> tuple[bool, bool]:
    """Whether the planted place is significant, and whether any other is."""
    protocol = plan(boldkit.samples(simulated(design, effect, seed), "group", lag=0), folds=3, seed=seed)
    model = ComparedModel("tangent", spec_of("tangent"), "", boldkit.make_model("tangent", "classification"))
    tables = MapTest.of(protocol, model, None, None, design != "events", 1, 99).tables
    found = {
        (level, place)
        for level, table in tables.items()
        for place in table.index[table["p_adjusted"] <= LEVEL]
    }
    return (f"{effect}s", 0) in found, bool(found - {(f"{effect}s", 0)})


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first study's seed")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--effects", nargs="+", choices=EFFECTS, default=EFFECTS)
    given = parser.parse_args()
    for design, effect in product(given.designs, given.effects):
        if (design, effect) != ("events", "edge"):
            seeds = range(given.first, given.first + given.studies)
            planted, others = np.mean([outcome(design, effect, seed) for seed in seeds], axis=0)
            print(
                f"{design}, {effect}: the planted place in {planted:.1%}, any other in {others:.1%}",
                flush=True,
            )
