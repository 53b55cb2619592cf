import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from boldkit import load
from boldkit.errors import BoldkitWarning, InputError
from boldkit.factors.dmfa_network import DMFAObjective
from boldkit.models.factors import DMFA, HTFA, NTFA, TFA
from boldkit.nn.transition import TransitionObjective
from boldkit.training import loop, resumable

MODELS = {
    "tfa": lambda **more: TFA(**more),
    "htfa": lambda **more: HTFA(rounds=1, **more),
    "ntfa": lambda **more: NTFA(epochs=1, **more),
    "dmfa": lambda **more: DMFA(epochs=1, **more),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_fit_and_embed_write_the_promised_files(cli, turning, tmp_path, name):
    quick = ["--set", "epochs=2"] if name in ("dmfa", "ntfa") else []
    bundle, out = tmp_path / "model", tmp_path / "embedded"
    assert cli("fit", name, turning.manifest, "--out", bundle, "--set", "n_factors=10", *quick).status == 0
    factors, image = pd.read_csv(bundle / "factors.tsv", sep="\t"), nib.load(bundle / "factors.nii.gz")
    assert list(factors) == ["factor", "x", "y", "z", "fwhm"]
    peaks = np.unravel_index(image.get_fdata().reshape(-1, 10).argmax(0), image.shape[:3])
    assert (
        np.abs(
            nib.affines.apply_affine(image.affine, np.transpose(peaks)) - factors[["x", "y", "z"]].to_numpy()
        ).max()
        < 6
    )
    page = (bundle / "report.html").read_text()
    assert "Reconstruction" in page and "sub-001" not in page
    assert cli("embed", bundle, turning.manifest, "--out", out).status == 0
    keys = pd.read_csv(out / "embeddings.tsv", sep="\t")
    assert np.load(out / "embeddings.npy").shape == (len(keys), 10) == (320, 10)
    if name == "dmfa":
        clusters = pd.read_csv(bundle / "clusters.tsv", sep="\t")
        assert list(clusters)[:4] == ["participant_id", "scan", "start", "cluster"]
        pd.testing.assert_frame_equal(clusters, load(bundle).clusters(turning.study), check_dtype=False)
        assert len(np.load(out / "states.npy")) == 320
        assert all(title in page for title in ("Clusters", "Trajectories", "Forecasts"))


@each_model
def test_a_scans_weights_depend_on_it_alone(make, turning):
    model = make(n_factors=4).fit(turning.study[:2])
    np.testing.assert_array_equal(
        model.transform(turning.study)[3], model.transform(turning.study[[3, 0]])[0]
    )


@each_model
def test_scrubbed_frames_leave_one_row_for_each_kept_frame(make, turning, tmp_path):
    folder = shutil.copytree(turning.study[0].folder, tmp_path / "scan")
    numbers = np.arange(80) + 3 * (np.arange(80) >= 30) + (np.arange(80) >= 31)
    np.save(folder / "frame_numbers.npy", numbers)
    scans = [replace(turning.study[0], folder=folder)]
    model = make(n_factors=4).fit([*scans, turning.study[1]])
    assert model.embed(scans).keys["frame"].tolist() == numbers.tolist()
    assert np.isfinite(model.score(scans))
    if isinstance(model, DMFA):
        assert model.clusters(scans)["start"].tolist() == [35]
        assert model.forecast(scans).table["frame"].unique().tolist() == numbers[1:].tolist()


@each_model
def test_more_factors_than_voxels_are_refused_and_unplaced_regions_get_free_loadings(make, turning):
    with pytest.raises(InputError, match=r"more factors than the \d+ voxels"):
        make(n_factors=5000).fit(turning.study)
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 12))
    series = [rng.normal(size=(40, 2)) @ loadings + 0.1 * rng.normal(size=(40, 12)) for _ in range(4)]
    assert make(n_factors=2).fit(series[:3]).evaluate(series[3:])["reconstruction_error"].mean() < 0.2


@each_model
@pytest.mark.filterwarnings("ignore:.*repetition time")
def test_as_many_factors_as_voxels_fit(make):
    image = nib.Nifti1Image(100 + np.random.default_rng(0).normal(size=(2, 2, 2, 12)), np.eye(4))
    assert np.isfinite(make(n_factors=8).fit([image]).transform([image])[0]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sequence_length": 81}, "shorter than a sequence: it has 80 frames"),
        ({"sequence_length": 1}, "2 or more frames"),
        ({"sequence_length": 80, "n_clusters": 5}, "only 4 sequences"),
        ({"stimulus": "colour"}, "no event or scan has such a value"),
    ],
)
def test_settings_that_the_scans_cannot_meet_are_refused(turning, settings, message):
    with pytest.raises(InputError, match=message):
        DMFA(**settings).fit(turning.study)


def test_the_paper_preset_has_the_published_sizes(turning):
    model = DMFA(preset="paper", n_factors=5, epochs=1).fit(turning.study)
    assert model.chain_.weights["emission_layers.2.weight"].shape == (30, 15)
    assert model.embed(turning.study[:1]).extras["states"].shape == (80, 2)
    assert model.noise_ == pytest.approx(0.07)
    with pytest.raises(InputError, match="shorter than a sequence"):
        model.transform([replace(turning.study[0], stop=20)])


def test_samples_are_as_variable_as_scaled_scans(dmfa):
    frames = dmfa.sample(200).get_fdata().reshape(-1, 200)[dmfa.space_.voxels]
    assert 0.8 < frames.std() < 1.3
    assert not np.array_equal(dmfa.sample(3, seed=1).dataobj, dmfa.sample(3, seed=2).dataobj)


def test_a_scan_that_shortens_everybodys_sequences_is_named(turning):
    short = replace(turning.study[2], stop=7)
    with pytest.warns(BoldkitWarning, match=f"{short.name} has only 7 frames in a row"):
        DMFA(n_factors=2, epochs=1).fit([*turning.study[:2], short])


def test_ranks_are_refused_since_they_would_not_share_their_posteriors(turning, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="trains in one process"):
        DMFA().fit(turning.study)


def test_unknown_stimuli_are_warned_of(turning):
    model = NTFA(n_factors=2, epochs=1, stimulus="site").fit(turning.study)
    with pytest.warns(BoldkitWarning, match="has not seen the site c"):
        model.transform([replace(turning.study[0], labels={"site": "c"})])


@pytest.mark.parametrize(
    ("objective", "form"),
    [(DMFAObjective, {"preset": "paper", "sequence_length": 40}), (TransitionObjective, {})],
)
def test_an_interrupted_dmfa_resumes_to_the_same_model(objective, form, turning, tmp_path, monkeypatch):
    def fitted():
        return DMFA(n_factors=4, epochs=3, batch_size=3, **form).fit(turning.study)

    def failing(task, batch, progress):
        steps.append(progress)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return step(task, batch, progress)

    undisturbed, step, steps = fitted(), objective.step, []
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(objective, "step", failing)
    with pytest.raises(KeyboardInterrupt), resumable(tmp_path):
        fitted()
    with resumable(tmp_path):
        resumed = fitted()
    assert steps[4] == steps[5] and len(set(steps)) == len(steps) - 1  # only the broken step is repeated
    assert resumed.history_ == undisturbed.history_
    networks = [
        model.chain_.weights if form else model.chain_.dynamics.network for model in (resumed, undisturbed)
    ]
    np.testing.assert_equal(*networks)
    np.testing.assert_array_equal(resumed.centers_, undisturbed.centers_)
