"""DATA that is no file, and DATA that is connectomes."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit import InputError, load_study
from boldkit.features import CorrelationFeatures
from tests.scan_files import bold, image, told

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
GROUPS = ["control", "patient"] * 6
PEOPLE = [f"sub-{number:02d}" for number in range(1, 13)]
SERIES = np.random.default_rng(0).normal(size=(12, 60, 6))
SERIES[1::2, :, 4] += 2 * SERIES[1::2, :, 1]
MATRICES = [np.corrcoef(series.T) for series in SERIES]


def compared(data, models="tangent", **options):
    return boldkit.compare(data, "group", [models], folds=2, jobs=1, **options)


def accuracy(result, model="tangent"):
    return result.scores.set_index(["model", "metric"])["value"][model, "balanced_accuracy"]


def test_a_frame_and_a_list_give_the_result_of_the_same_files(tmp_path):
    table = pd.DataFrame({"participant_id": PEOPLE, "group": GROUPS})
    paths = [tmp_path / f"{person}.npy" for person in PEOPLE]
    for path, series in zip(paths, SERIES, strict=True):
        np.save(path, series)
    table.assign(path=paths).to_csv(tmp_path / "manifest.csv", index=False)
    expected = compared(tmp_path / "manifest.csv")
    assert accuracy(expected) == 1
    for found in (
        compared(table.assign(path=paths)),
        compared(table.assign(path=list(SERIES)).set_index("participant_id")),
        compared(list(SERIES), labels=table),
        compared(paths, labels=table[::-1]),  # paths that name their person are joined by it
    ):
        pd.testing.assert_frame_equal(
            found.predictions.drop(columns="scan"), expected.predictions.drop(columns="scan")
        )


def test_a_fit_on_images_in_memory_resumes_and_is_applied_to_others(tmp_path):
    images, labels = (
        [image(bold(seed) + 50 * (seed % 2) * np.eye(6)[0, :, None, None, None]) for seed in range(12)],
        {"group": GROUPS},
    )
    for _ in range(2):
        model = boldkit.fit("mean-image", images[:8], tmp_path, target="group", labels={"group": GROUPS[:8]})
    assert model.predict(images[8:]).tolist() == GROUPS[8:]
    assert boldkit.check(images, labels=labels, target="group").samples["classes"] == dict.fromkeys(GROUPS, 6)
    assert len(boldkit.predict(tmp_path, images[8:])) == 4
    assert model.predict(pd.DataFrame({"participant_id": "a", "path": pd.Series(images[9:10])})) == "patient"


@pytest.mark.parametrize(
    ("data", "labels", "cause"),
    [
        (list(SERIES), {"group": GROUPS[:5]}, "12 scans and 5 rows"),
        (list(SERIES), GROUPS, "no named column"),
        (pd.DataFrame({"group": GROUPS}), None, "no column named path"),
        (7, None, "DATA must be"),
    ],
)
def test_data_in_memory_that_does_not_fit_says_why(data, labels, cause):
    with pytest.raises(InputError, match=cause):
        compared(data, labels=labels)


def test_values_in_place_of_the_targets_name_say_where_they_go():
    with pytest.raises(InputError, match="name of a column"):
        boldkit.compare(list(SERIES), np.array(GROUPS), ["tangent"])


def fisher(matrix):
    with np.errstate(divide="ignore"):
        return np.arctanh(np.where(np.eye(6), 1, matrix))


@pytest.mark.parametrize(
    ("ending", "form"),
    [
        (".npy", np.triu),
        (".npy", fisher),
        (".txt", lambda matrix: matrix * np.outer(np.arange(1, 7), np.arange(1, 7))),
        (".csv", lambda matrix: matrix - np.eye(6)),
        (".pconn.nii", np.float32),
    ],
)
def test_a_connectome_gives_its_correlations_however_it_was_saved(tmp_path, ending, form):
    path, values, names = tmp_path / f"sub-01_relmat{ending}", form(MATRICES[0]), list("abcdef")
    if ending == ".pconn.nii":
        parts = [
            (name, nib.cifti2.BrainModelAxis.from_surface([n], 6, "CortexLeft"))
            for n, name in enumerate(names)
        ]
        nib.Cifti2Image(values, (nib.cifti2.ParcelsAxis.from_brain_models(parts),) * 2).to_filename(path)
    elif ending == ".csv":
        pd.DataFrame(values, names, names).to_csv(path)
    else:
        (np.save if ending == ".npy" else np.savetxt)(path, values)
    (edges,) = CorrelationFeatures().fit_transform(load_study(tmp_path))
    assert edges == pytest.approx(MATRICES[0][np.tril_indices(6, -1)], abs=1e-5)


@pytest.mark.parametrize("model", ["tangent", "roi-svm", "best"])
def test_connectomes_are_data_for_the_models_that_need_nothing_else(model):
    result = compared(MATRICES, model, labels={"group": GROUPS}, explain=True)
    assert accuracy(result, model) > 0.9 and not len(result.failures)


def test_what_needs_frames_refuses_connectomes():
    with pytest.raises(InputError, match="stgcn needs series"):
        compared(MATRICES, "stgcn", labels={"group": GROUPS})
    with pytest.raises(InputError, match="is a connectivity matrix"):
        boldkit.make_model("hmm").fit(MATRICES)
    with pytest.raises(InputError, match="learned from scans with frames"):
        boldkit.make_model("tangent", "classification").fit(list(SERIES), GROUPS).predict(MATRICES)
    assert "no frames to clean" in told(MATRICES, "error", drop_frames=2)
    assert "Give one kind only" in told([*MATRICES, SERIES[0]], "error")


def test_fishers_z_without_a_diagonal_is_known_by_a_value_above_one(tmp_path):
    np.save(tmp_path / "sub-01_relmat.npy", np.arctanh(0.9 * (1 - np.eye(6))))
    assert CorrelationFeatures().fit_transform(load_study(tmp_path)) == pytest.approx(0.9, abs=1e-5)
