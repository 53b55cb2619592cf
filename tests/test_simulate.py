import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from boldkit import load_study, simulate_study, trials
from boldkit.cli import main
from boldkit.simulate.person import CENTRES_MM
from boldkit.workflows.check import check

SMALL = {"n_people": 2, "n_frames": 5, "voxel_size": 24}


def images(manifest):
    return [nib.load(manifest.parent / path) for path in pd.read_csv(manifest, sep="\t")["path"]]


def measures(manifest, centres):
    """Each person's brightness and amplitude at the first centre, and its coupling with the last."""
    rows = []
    for image in images(manifest):
        values = image.get_fdata()
        brain = values[..., 0] > 0
        places = nib.affines.apply_affine(image.affine, np.argwhere(brain))
        weights = np.exp(-np.square(places - centres[:, None]).sum(axis=2) / 200)
        first, *_, last = [*(weights @ values[brain] / weights.sum(axis=1, keepdims=True))] * 2
        rows.append(
            {
                "anatomy": first.mean() / values[brain].mean(),
                "amplitude": np.log(np.diff(first).std() / first.mean()),
                "coupling": np.corrcoef(np.diff(first), np.diff(last))[0, 1],
            }
        )
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    """One seed gives the same people under every effect, so they can be measured at the same places."""
    folder, size = tmp_path_factory.mktemp("cohorts"), {"n_people": 24, "n_frames": 60, "voxel_size": 16}
    effects = ("coupling", "anatomy", "amplitude", "none")
    manifests = {
        effect: simulate_study(folder / effect, effect=effect, effect_size=2, **size) for effect in effects
    }
    centres = np.array(json.loads((folder / "coupling" / "truth.json").read_text())["centers_mm"])
    return {effect: measures(manifest, centres) for effect, manifest in manifests.items()}


@pytest.mark.parametrize("effect", ["anatomy", "amplitude", "coupling"])
def test_an_effect_is_there_when_planted_and_only_then(cohorts, effect):
    def contrast(cohort):
        return abs(stats.ttest_ind(cohort[effect][::2], cohort[effect][1::2]).statistic)

    assert contrast(cohorts[effect]) > 5
    assert all(contrast(cohort) < 3 for planted, cohort in cohorts.items() if planted != effect)


def test_an_age_effect_follows_age(tmp_path):
    manifest = simulate_study(
        tmp_path, effect="amplitude", target="age", n_people=24, n_frames=60, voxel_size=16
    )
    found = measures(manifest, np.array(json.loads((tmp_path / "truth.json").read_text())["centers_mm"]))
    assert np.corrcoef(found["amplitude"], pd.read_csv(manifest, sep="\t")["age"])[0, 1] > 0.7


def test_the_seed_decides_every_value(tmp_path):
    first, again, other = (
        [image.get_fdata() for image in images(simulate_study(tmp_path / name, seed=seed, **SMALL))]
        for name, seed in {"first": 1, "again": 1, "other": 2}.items()
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other) and not np.array_equal(*first)


def test_the_folder_and_its_manifest_are_one_faultless_study(tiny_manifest):
    by_folder, by_manifest = load_study(tiny_manifest.parent), load_study(tiny_manifest)
    assert [scan.fingerprint for scan in by_folder] == [scan.fingerprint for scan in by_manifest]
    assert by_folder.labels[["group", "age", "site"]].equals(by_manifest.labels[["group", "age", "site"]])
    assert check(tiny_manifest.parent).problems == []


def test_a_smaller_study_replaces_a_larger_one(tmp_path):
    simulate_study(tmp_path, n_runs=2, **SMALL)
    simulate_study(tmp_path, overwrite=True, **SMALL)
    assert len(load_study(tmp_path)) == 2


def test_what_bids_has_no_names_for_is_hidden_from_its_validator(tiny_manifest):
    folder = tiny_manifest.parent
    ignored = {path for line in (folder / ".bidsignore").read_text().split() for path in folder.glob(line)}
    left = {path.name for path in set(folder.glob("[!.]*.*")) - ignored}
    assert left == {"dataset_description.json", "participants.tsv"}
    assert json.loads(next(folder.glob("sub-*/func/*_bold.json")).read_text())["SkullStripped"] is True


def test_a_task_study_holds_the_patterns_that_its_truth_states(tmp_path):
    sizes = ["--people", "2", "--runs", "2", "--voxel-size", "12", "--own-share", "1", "--effect-size", "3"]
    with pytest.raises(SystemExit, match="0"):
        main(["simulate", "--design", "task", "--series", "--out", str(tmp_path), *sizes])
    truth = json.loads((tmp_path / "truth.json").read_text())
    maps = load_study(trials(tmp_path / "manifest.tsv", tmp_path / "trials"))
    columns = [CENTRES_MM.tolist().index(centre) for centre in truth["centers_mm"]]
    table = pd.DataFrame([scan.mean[columns] for scan in maps])
    means = table.groupby([maps.participant_ids, maps.labels["trial_type"]]).mean().to_numpy().reshape(2, -1)
    planted = [np.ravel(list(own.values())) for own in truth["patterns"].values()]
    likeness = np.corrcoef(means, planted)[:2, 2:]
    assert likeness.diagonal().min() > 0.85 and np.fliplr(likeness).diagonal().max() < 0.5
