"""Aligning people on a stimulus that everyone met."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import boldkit
from boldkit.geometry.alignment import Alignment
from boldkit.sampling.alignment_scans import with_alignment_scans
from tests.scan_files import image

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
QUICK = {"parameters": {"members": "response"}, "target": "trial_type", "lag": 0}


def scans(width=30, shifted=False):
    """Eight people watch a film and do a task. Six sources lie otherwise in each one's brain."""
    rng, series, events = np.random.default_rng(0), [], []
    film, patterns = rng.normal(size=(120, 6)), rng.normal(size=(2, 6))
    for person in range(8):
        mixing, kinds = rng.normal(size=(6, width)), rng.permutation(40) % 2
        for sources in (np.roll(film, 13 * person * shifted, axis=0), patterns[kinds].repeat(2, axis=0)):
            series.append(sources @ mixing + 2 * rng.normal(size=(len(sources), width)))
            events.append(
                {"onset": 4.0 * np.arange(40), "duration": 4.0, "trial_type": np.array(["a", "b"])[kinds]}
            )
    return series, events


@pytest.fixture
def viewers(write_study):
    def make(change=lambda series: series, **options):
        series, events = scans(**options)
        people = [f"sub-{n // 2}" for n in range(16)]
        return write_study(change(series), events, participant_id=people, task=["film", "task"] * 8)

    return make


def accuracy(study, **options):
    given = {"settings": {"best": {"members": "response"}}, "folds": 2, "lag": 0, "jobs": 1}
    found = boldkit.compare(study, "trial_type", ["best"], **given, **options)
    return found.scores.query("model == 'best' and metric == 'accuracy'").iloc[0]


def test_alignment_finds_what_people_share_and_only_on_one_time_course(viewers, tmp_path):
    aligned = accuracy(
        study := viewers(), align_on="task=film", permutations=19, explain=True, out=tmp_path / "out"
    )
    assert aligned["value"] > 0.9 and aligned["p"] == 0.05 and aligned["n"] == 320
    assert "People were aligned on their scans with task=film" in (tmp_path / "out/report.html").read_text()
    assert accuracy(study[1::2])["value"] < 0.7
    assert accuracy(viewers(shifted=True), align_on={"task": "film"})["value"] < 0.7


def test_a_new_persons_map_needs_no_label_and_nobody_else_and_is_not_exported(viewers, tmp_path):
    study = viewers()
    boldkit.fit("best", study[:12], tmp_path / "model", align_on="task=film", **QUICK)
    boldkit.export(tmp_path / "model", tmp_path / "shared")
    together = boldkit.predict(tmp_path / "shared", study[12:])
    assert (together["predicted"] == together["observed"]).mean() > 0.9
    unnamed = replace(study[13], events=tuple(replace(event, labels={}) for event in study[13].events))
    alone = boldkit.predict(tmp_path / "model", [study[12], unnamed])
    np.testing.assert_allclose(alone["p_a"], together["p_a"][:40], atol=1e-5)
    shapes = {name: array.shape for name, array in load_file(tmp_path / "shared/weights.safetensors").items()}
    assert {name.rpartition(".")[2] for name in shapes if "alignment" in name} == {
        "pieces",
        "templates",
        "patterns",
    }
    assert boldkit.evaluate(tmp_path / "model", study[12:]).summary["n_scored"] == 80


def test_a_large_brain_is_aligned_piece_by_piece():
    series = scans(width=1200)[0][:8]
    images = [image(100 + values.T.reshape(12, 10, 10, -1).astype("f")) for values in series]
    labels = pd.DataFrame({"participant_id": np.arange(8) // 2, "run": [1, 2] * 4})
    study = with_alignment_scans(boldkit.load_study(images, labels=labels), "run=1")
    alignment = Alignment.learn(study[:3], None)
    films = alignment.apply(
        boldkit.Study(replace(scan.alignment[0], alignment=scan.alignment) for scan in study)
    )
    assert len(alignment.templates) > 1
    assert np.corrcoef([films[n].normalised().ravel() for n in (0, 3)])[0, 1] > 0.8


def test_a_missing_or_shorter_scan_is_named(viewers):
    with pytest.raises(boldkit.InputError, match="sub-0 must have a scan with task=film"):
        accuracy(viewers()[1:], align_on="task=film")
    with pytest.raises(boldkit.InputError, match="align sub-0 on have 100 frames, and the others' have 120"):
        accuracy(viewers(lambda series: [series[0][:100], *series[1:]]), align_on="task=film")
