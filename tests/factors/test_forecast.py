from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from benchmarks.factor_data import study_of, write_scans
from boldkit.loading import load_study
from boldkit.models.factors import DMFA, TFA
from boldkit.report.forecast import verdict
from boldkit.study.scan import Event


def explained(model, scans):
    return model.forecast(scans).summary.set_index("predictor")["variance_explained"]


def test_dmfa_beats_the_trivial_forecasts_of_planted_dynamics(dmfa, turning):
    scores = explained(dmfa, turning.study[3:])
    assert scores["dmfa"] > max(scores["previous-frame"], scores["running-mean"]) + 0.2


def test_dmfa_does_not_beat_the_running_mean_on_white_noise(turning, tmp_path):
    noise = np.random.default_rng(0).standard_normal((3, 60, len(turning.space.voxels)))
    study = study_of(tmp_path, turning.space, noise)
    scores = explained(DMFA(n_factors=10, epochs=10).fit(study[:2]), study[2:])
    assert scores["running-mean"] - 0.01 < scores["dmfa"] < scores["running-mean"] + 1e-4


def test_drift_is_followed(dmfa, turning, tmp_path):
    frames = turning.scans[3]
    slopes = np.random.default_rng(0).normal(0, 0.1 * frames.std(), frames.shape[1])
    drifting = study_of(tmp_path, turning.space, [frames + np.arange(len(frames))[:, None] * slopes])
    still, moving = (
        dmfa.forecast(scans).table.query("frame > 40").groupby("predictor")["rmse"].mean()
        for scans in (turning.study[3:], drifting)
    )
    assert moving["running-mean"] > 2 * still["running-mean"]
    assert moving["dmfa"] < 1.2 * still["dmfa"]


def test_trivial_forecasts_are_of_the_frames_as_acquired(dmfa, turning):
    frames = turning.scans[3]
    forecast = dmfa.forecast(turning.study[3:])
    found = forecast.table.pivot(index="frame", columns="predictor", values="rmse")
    running = frames.cumsum(0)[:-1] / np.arange(1, len(frames))[:, None]
    assert found.index.tolist() == list(range(1, len(frames)))
    for name, predicted in [("previous-frame", frames[:-1]), ("running-mean", running)]:
        squares = np.square(predicted - frames[1:])
        np.testing.assert_allclose(found[name], np.sqrt(squares.mean(1)), rtol=1e-3)
        scores = forecast.summary.set_index("predictor").loc[name]
        assert scores["nrmse"] == pytest.approx(np.sqrt(squares.mean()) / 10, rel=1e-3)
        assert scores["variance_explained"] == pytest.approx(
            1 - squares.mean() / frames[1:].var(0).mean(), abs=1e-3
        )


@pytest.mark.parametrize("scaling", ["voxel", "scan"])
def test_changing_later_frames_leaves_forecasts_alone(cli, turning, tmp_path, scaling):
    DMFA(n_factors=10, epochs=2, scaling=scaling).fit(turning.study[:3]).save(tmp_path / "model")
    frames, cut = turning.scans[3], 45
    changed = frames.copy()
    changed[cut:] = 3 * frames[cut:][::-1] + np.linspace(5, 30, len(frames) - cut)[:, None]
    volumes, smoothed = [], []
    for name, scan in [("same", frames), ("changed", changed)]:
        manifest, out = write_scans(tmp_path / name, turning.space, [scan]), tmp_path / f"{name}-out"
        assert cli("forecast", tmp_path / "model", manifest, "--out", out, "--images").status == 0
        volumes.append(nib.load(out / "forecast-001.nii.gz").get_fdata())
        table = pd.read_csv(out / "forecast.tsv", sep="\t")
        smoothed.append(table.query("predictor == 'dmfa-smoothed' and frame < @cut")["rmse"])
    assert list(table) == ["participant_id", "scan", "frame", "predictor", "rmse"]
    difference = np.abs(volumes[0] - volumes[1]).max(axis=(0, 1, 2)) / frames.std()
    assert difference[: cut + 1].max() < 0.01
    assert difference[cut + 1] > 1
    assert not np.allclose(*smoothed, rtol=0.01)


def test_a_stimulus_tells_of_what_is_coming(turning, tmp_path):
    rng = np.random.default_rng(0)
    on = rng.random((3, 80)) < 0.3
    blob = np.exp(-np.square(turning.space.coordinates).sum(1) / 400)
    scans = [10 * np.r_[0, own[:-1]][:, None] * blob + rng.standard_normal((80, len(blob))) for own in on]
    study = [
        replace(
            scan, events=tuple(Event(2.0 * frame, 0.0, {"kind": "flash"}) for frame in np.flatnonzero(own))
        )
        for scan, own in zip(study_of(tmp_path, turning.space, scans), on, strict=True)
    ]
    told, blind = (
        explained(DMFA(n_factors=1, epochs=5, stimulus=column).fit(study[:2]), study[2:])["dmfa"]
        for column in ("kind", None)
    )
    assert told > blind + 0.2


def test_the_verdict_rests_on_new_scans_alone(turning):
    model = DMFA(n_factors=2, epochs=0).fit(turning.study[:1])
    assert "no verdict" in verdict(model.forecast(turning.study[:1]))[0]
    assert verdict(model.forecast(turning.study[:2])) == verdict(model.forecast(turning.study[1:2]))


def test_a_forecast_does_not_replace_another_commands_report(cli, dmfa, turning, tmp_path):
    dmfa.save(tmp_path)
    (tmp_path / "report.html").write_text("the bundle's")
    finished = cli("forecast", tmp_path, turning.manifest, "--out", tmp_path)
    assert finished.status == 2 and "--overwrite" in finished.err
    assert (tmp_path / "report.html").read_text() == "the bundle's"


def test_what_cannot_be_forecast_is_refused(cli, turning, tmp_path):
    TFA(n_factors=2).fit(turning.study).save(tmp_path / "tfa")
    finished = cli("forecast", tmp_path / "tfa", turning.manifest, "--out", tmp_path / "out")
    assert finished.status == 2 and "only dmfa forecasts" in finished.err
    DMFA(n_factors=2, epochs=1).fit(load_study(turning.manifest, low_pass=0.1)).save(tmp_path / "filtered")
    finished = cli("forecast", tmp_path / "filtered", turning.manifest, "--out", tmp_path / "out")
    assert finished.status == 2 and "cannot be undone" in finished.err
    assert not (tmp_path / "out").exists()
