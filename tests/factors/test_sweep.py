import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d

import boldkit
from boldkit.models.factors import TFA
from boldkit.workflows import sweep as workflow
from boldkit.workflows.sweep import sweep


def test_each_setting_is_scored_on_people_it_has_not_seen(cli, turning, tmp_path):
    flags = [
        "--models",
        "tfa,dmfa",
        "--vary",
        "tfa.n_factors=2",
        "--set",
        "n_factors=10",
        "--set",
        "epochs=1",
    ]
    command = ["sweep", turning.manifest, "--out", tmp_path, "--repeats", 2, *flags]
    finished = cli(*command)
    assert finished.status == 0 and "n_factors=2" in finished.out
    means = pd.read_csv(tmp_path / "sweep.tsv", sep="\t").set_index(["model", "setting", "metric"])["mean"]
    assert means["dmfa", "base", "nrmse_dmfa"] < means["dmfa", "base", "nrmse_previous-frame"]
    errors = []
    for _, held in pd.read_csv(tmp_path / "held_out.tsv", sep="\t").groupby("repeat"):
        test = np.isin(turning.study.participant_ids, held["participant_id"])
        model = TFA(n_factors=2).fit(turning.study[~test])
        errors.append(model.evaluate(turning.study[test])["reconstruction_error"].mean())
    assert means["tfa", "n_factors=2", "reconstruction_error"] == pytest.approx(np.mean(errors))
    again = cli(*command)
    assert again.out == finished.out and "Fit 1" not in again.err


def test_an_interrupted_sweep_keeps_the_fits_that_it_has_scored(turning, tmp_path, monkeypatch):
    def scores(model, training, test):
        scored.append(model.n_factors)
        if len(scored) == 2:
            raise KeyboardInterrupt
        return {"size": model.n_factors}

    scored, settings = [], {"models": ["tfa"], "parameters": {"n_factors": 1}, "vary": {"n_factors": [2]}}
    monkeypatch.setattr(workflow, "_scores", scores)
    with pytest.raises(KeyboardInterrupt):
        sweep(turning.study, tmp_path, repeats=1, **settings)
    assert sweep(turning.study, tmp_path, repeats=1, **settings)["mean"].tolist() == [1, 2]
    assert scored == [1, 2, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--models", "tangent"], "Choose from dmfa"),
        (["--vary", "noise"], "has no values"),
        (["--vary", "noise=0.1,-1"], "noise is -1"),
        (["--models", "tfa", "--vary", "transition_width=2"], "has a parameter 'transition_width'"),
        (["--participant-label", "000"], "two or more people"),
        (["--repeats", "0"], "repeats is 0"),
    ],
)
def test_mistakes_are_refused_before_any_fit(cli, turning, tmp_path, flags, message):
    finished = cli("sweep", turning.manifest, "--out", tmp_path / "out", *flags)
    assert finished.status == 2 and message in finished.err and "Fit 1" not in finished.err


def test_streamed_pca_matches_the_exact_one(turning):
    frames = [scan.signal() - scan.mean for scan in turning.study]
    frames = [scan / scan.std() for scan in frames]
    components = np.linalg.svd(np.concatenate(frames[:3]), full_matrices=False).Vh[:5]
    exact = 1 - np.square(frames[3] @ components.T).sum() / np.square(frames[3]).sum()
    model = TFA(n_factors=5).fit(turning.study[:3])
    assert model.pca_errors(turning.study[:3], turning.study[3:]) == pytest.approx([exact], abs=1e-3)


@pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
def test_filtered_scans_get_no_score_of_forecasting(tmp_path):
    series = gaussian_filter1d(np.random.default_rng(0).normal(size=(4, 60, 6)), 2, axis=1)
    found = boldkit.sweep(list(series), tmp_path, parameters={"n_factors": 3, "epochs": 0}, repeats=1)
    assert "pca_error" in set(found["metric"]) and not found["metric"].str.contains("nrmse").any()
