"""Activation maps, and the trial estimates that `trials` writes."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import FirstLevelModel

import boldkit
from benchmarks import task_data
from boldkit import InputError
from boldkit.features import VoxelFeatures
from boldkit.sampling import sample_kind
from boldkit.workflows import trials as workflow
from tests.scan_files import AFFINE, image, save, write

pytestmark = pytest.mark.filterwarnings("ignore:.*mixed lengths")


def read(manifest):
    return pd.read_csv(manifest, sep="\t", dtype=str)


def accuracy(results, model="best"):
    return results.scores.query("metric == 'balanced_accuracy' and model == @model")["value"].iloc[0]


def betas(count=24):
    """Maps whose classes differ only in scale, with NaN around them as SPM writes."""
    rng, values = np.random.default_rng(0), np.full((8, 7, 6, count), np.nan, np.float32)
    pattern = rng.normal(size=(6, 5, 4, 1))
    values[1:-1, 1:-1, 1:-1] = (pattern + rng.normal(0, 0.2, (6, 5, 4, count))) * (1 + np.arange(count) % 2)
    table = {"participant_id": np.arange(count) // 4, "size": ["small", "large"] * (count // 2)}
    return values, pd.DataFrame(table)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    task_data.write(task_data.simulate(0, effect=1.5, own=1, shape=(3, 3, 30)), folder)
    return folder / "scans.tsv"


@pytest.fixture(scope="module")
def estimates(runs, tmp_path_factory):
    return boldkit.trials(runs, tmp_path_factory.mktemp("estimates"))


def test_maps_keep_their_scale_and_are_scored_one_by_one(tmp_path):
    values, table = betas()
    table["path"] = [str(save(tmp_path / f"beta_{n}.nii", values[..., n])) for n in range(24)]
    samples = boldkit.samples(table, "size")
    assert samples.kind == "activation maps"
    features = VoxelFeatures(standardise=False).fit_transform(samples.X)
    np.testing.assert_array_equal(features, values[1:-1, 1:-1, 1:-1].reshape(-1, 24).T)
    results = boldkit.compare(table, "size", ["voxel-linear"], folds=3, jobs=1)
    assert accuracy(results, "voxel-linear") == 1 and "mean-image" not in set(results.scores["model"])
    assert len(set(samples.dependence.units(samples.y))) == 24
    with pytest.raises(InputError, match="Give each map's run"):
        boldkit.compare(table, "size", ["voxel-linear"], within="participant")


def test_anatomy_with_a_little_negative_noise_is_no_activation_map(tmp_path):
    values = np.random.default_rng(0).normal(0, 2, (8, 7, 6)).astype(np.float32)
    values[1:-1, 1:-1, 1:-1] += 100
    assert sample_kind(boldkit.load_study(save(tmp_path / "sub-01_T1w.nii", values))) == "3D images"


@pytest.mark.parametrize(("name", "first"), [("betas.nii", None), ("betas.nii.gz", 0), ("betas.nii.gz", 1)])
def test_a_stack_has_a_row_for_each_volume(tmp_path, name, first):
    values, table = betas()
    table, order = table.assign(path=str(save(tmp_path / name, values))), np.arange(24)
    if first is not None:
        table = table.assign(volume=order + first).iloc[order := order[::-1]]
    study = boldkit.load_study(table)
    np.testing.assert_array_equal(
        [scan.mean for scan in study], values[1:-1, 1:-1, 1:-1].reshape(-1, 24).T[order]
    )
    with pytest.raises(InputError, match="23 times, and it holds 24 volumes"):
        boldkit.load_study(table[1:])


def test_estimates_agree_with_nilearn_on_a_slow_design(tmp_path):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {"onset": 10.3 + 30 * np.arange(8), "duration": 2.0, "trial_type": list("abcdefgh")}
    )
    signal = task_data.responses(events, 130, 5.0) @ rng.normal(20, 10, (8, 120))
    values = (1000 + signal + rng.normal(0, 0.2, signal.shape)).T.reshape(6, 5, 4, -1).astype(np.float32)
    events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    rows = [
        ["participant_id", "path", "events"],
        ["sub-01", save(tmp_path / "bold.nii", values), "events.tsv"],
    ]
    table = read(boldkit.trials(write(tmp_path / "scans.tsv", rows), tmp_path / "out"))
    mask = nib.Nifti1Image(np.ones((6, 5, 4), np.uint8), AFFINE)
    model = FirstLevelModel(
        t_r=2, hrf_model="spm", drift_model="polynomial", signal_scaling=False, mask_img=mask
    )
    model.fit(nib.load(tmp_path / "bold.nii"), events)
    theirs = np.array(
        [model.compute_contrast(one, output_type="effect_size").get_fdata() for one in "abcdefgh"]
    )
    ours = np.array([nib.load(tmp_path / "out" / path).get_fdata() for path in table["path"]])
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.995


def test_the_folder_is_data_with_the_dependence_of_its_events(runs, estimates):
    assert list(read(estimates)) == ["participant_id", "path", "run", "onset", "duration", "trial_type"]
    maps, events = (boldkit.samples(data, "trial_type").dependence for data in (estimates.parent, runs))
    assert maps.is_timed and maps.changes_within_runs
    for name in ("runs", "blocks", "in_order"):
        np.testing.assert_array_equal(getattr(maps, name), getattr(events, name))
    results = boldkit.compare(estimates.parent, "trial_type", ["best"], within="participant", jobs=1)
    assert accuracy(results) > 0.6


def test_maps_of_a_training_run_are_no_test(estimates, tmp_path):
    table = read(estimates).assign(path=lambda rows: [str(estimates.parent / path) for path in rows["path"]])
    is_trained = (table["run"] != "3") & (table["onset"].astype(float) < 70)
    model = boldkit.fit("best", table[is_trained], tmp_path, target="trial_type")
    assert len(boldkit.evaluate(model, table[table["run"] == "3"]).predictions) == 90
    with pytest.raises(InputError, match="was trained on 3 of these people"):
        boldkit.evaluate(model, table[~is_trained])


def test_neighbouring_maps_are_kept_from_training_where_a_run_is_split(estimates):
    study = boldkit.load_study(estimates, participant_label="00", select={"run": 1})
    dependence = boldkit.samples(study, "trial_type", groups="onset").dependence
    near = dependence.overlapping(np.arange(1, 30), np.array([0]))
    assert near[:2].all() and not near[5:].any()


def test_maps_that_share_an_order_hold_moments_out(tmp_path):
    first, *others = task_data.simulate(0, shape=(4, 1, 60))
    task_data.write(
        [first, *(task_data.Run(run.person, first.events, run.series) for run in others)], tmp_path
    )
    assert boldkit.samples(boldkit.trials(tmp_path, tmp_path / "out"), "trial_type").dependence.moments


def test_a_selection_changes_no_estimate_and_a_lag_averages_frames(runs, estimates, tmp_path):
    chosen = boldkit.trials(runs, tmp_path / "a", select={"trial_type": "a", "run": 1})
    assert read(chosen)["trial_type"].tolist() == ["a"] * 30
    for path in read(chosen)["path"]:
        ours, whole = (np.loadtxt(folder.parent / path) for folder in (chosen, estimates))
        np.testing.assert_allclose(ours, whole, atol=1e-4)
    lagged = boldkit.load_study(boldkit.trials(runs, tmp_path / "lag", lag=4, select={"run": 1}))
    event = boldkit.samples(runs, "trial_type", lag=4).study[0]
    np.testing.assert_allclose(lagged[0].mean, np.asarray(event).mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("kind", ["cifti", "gifti"])
def test_surface_runs_give_surface_maps(tmp_path, kind):
    table = read(boldkit.simulate_study(tmp_path, n_people=1, n_frames=30, voxel_size=24, surface=kind))
    events = write(
        tmp_path / "events.tsv", [["onset", "duration", "cue"], [4, 1, "-left"], [20, 1, "=right"]]
    )
    table = table.assign(path=str(tmp_path / table["path"][0]), events=str(events))
    maps, run = boldkit.load_study(boldkit.trials(table, tmp_path / "out")), boldkit.load_study(table)[0]
    assert sample_kind(maps) == "activation maps" and maps.labels["cue"].tolist() == ["-left", "=right"]
    assert maps[0].grid == run.grid and maps[0].grid.format == kind and maps.labels["group"][0] == "control"


def test_it_resumes_and_replaces_only_when_told(runs, estimates, tmp_path, monkeypatch):
    estimate, calls = workflow._estimates, []

    def interrupted(own, peak):
        if len(calls.append(own) or calls) == 3:
            raise KeyboardInterrupt
        return estimate(own, peak)

    monkeypatch.setattr(workflow, "_estimates", interrupted)
    with pytest.raises(KeyboardInterrupt):
        boldkit.trials(runs, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))
    assert boldkit.trials(runs, tmp_path).read_text() == estimates.read_text() and len(calls) == 10
    assert len(list(tmp_path.glob("sub-*/*.tsv"))) == 270
    with pytest.raises(InputError, match="other data or settings"):
        boldkit.trials(runs, tmp_path, peak=6)
    boldkit.trials(runs, tmp_path, select={"run": 1}, overwrite=True)
    assert len(list(tmp_path.glob("sub-*/*.tsv"))) == 90


def test_bad_requests_name_their_cause(runs, estimates, tmp_path):
    for data, out, options, message in [
        (runs, runs.parent, {}, "folder of the input"),
        (runs, write(tmp_path / "mine" / "manifest.tsv", "mine").parent, {"overwrite": True}, "no record"),
        (runs, tmp_path / "out", {"peak": 5, "lag": 4}, "Give only one"),
        (runs, tmp_path / "out", {"peak": 5000}, "from 1 to 15 seconds"),
        (estimates, tmp_path / "out", {}, "have no events"),
    ]:
        with pytest.raises(InputError, match=message):
            boldkit.trials(data, out, **options)


def test_a_model_of_3d_images_reads_signed_ones_as_it_read_those(tmp_path):
    values, _ = betas(4)
    signed, positive = ([image(own[..., n]) for n in range(4)] for own in (values, values + 100))
    features = VoxelFeatures(standardise=False).fit(positive)
    doubled = features.transform([image(2 * values[..., n]) for n in range(4)])
    np.testing.assert_allclose(features.transform(signed), doubled, atol=1e-5)
    with pytest.raises(InputError, match="fitted on activation maps, and these are 3D images"):
        VoxelFeatures().fit(signed).transform(positive)


def test_runs_and_families_can_still_be_told_among_the_estimates(runs, tmp_path):
    table = read(runs).drop(columns="run").assign(kin=["x"] * 6 + ["y"] * 3)
    for column in ("path", "events"):
        table[column] = [str(runs.parent / name) for name in table[column]]
    maps = boldkit.samples(boldkit.trials(table, tmp_path, family_column="kin"), "trial_type")
    assert (len(set(maps.dependence.runs)), len(set(maps.groups))) == (9, 2)
