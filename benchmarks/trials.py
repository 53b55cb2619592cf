"""python -m benchmarks.trials [MODEL …]: rapid simulated trials, beside least squares separate."""

import argparse
import tempfile
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.glm.first_level import FirstLevelModel
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GroupKFold, cross_val_score

import boldkit
from benchmarks import task_data
from benchmarks.harness import paired


def separate_accuracy(runs: list[task_data.Run], peak: float, groups: np.ndarray, folds: int) -> float:
    estimates = np.vstack([task_data.least_squares_separate(run, peak) for run in runs])
    kinds = np.concatenate([run.events["trial_type"] for run in runs])
    model, by_trial = RidgeClassifierCV(np.logspace(0, 5, 11)), groups.repeat(len(runs[0].events))
    return float(cross_val_score(model, estimates, kinds, groups=by_trial, cv=GroupKFold(folds)).mean())


def accuracies(models: list[str], runs: list[task_data.Run], **options: object) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        found = boldkit.compare(task_data.write(runs, Path(folder)), "trial_type", models, jobs=1, **options)
    return dict(
        found.scores.query("metric == 'balanced_accuracy' and model in @models")[["model", "value"]].values
    )


def run(arguments: argparse.Namespace) -> dict[str, object]:
    """100 trials in a run of 50,000 voxels, from file to files, against nilearn's least squares separate.

    nilearn fits only every tenth trial, and its time counts tenfold.
    """
    events = task_data.simulate(0, shape=(1, 1, 100))[0].events
    values = np.random.default_rng(0).normal(100, 1, (50, 40, 25, 190)).astype(np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder, mask = Path(name), nib.Nifti1Image(np.ones(values.shape[:3], np.uint8), np.eye(4))
        nib.Nifti1Image(values, np.eye(4)).to_filename(folder / "bold.nii")
        mask.to_filename(folder / "mask.nii")
        events.to_csv(folder / "events.tsv", sep="\t", index=False)
        (folder / "scans.tsv").write_text(
            "participant_id\tpath\tevents\tmask\ttr\n1\tbold.nii\tevents.tsv\tmask.nii\t2\n"
        )

        def product() -> None:
            with tempfile.TemporaryDirectory() as fresh:
                boldkit.trials(folder / "scans.tsv", fresh)

        def baseline() -> None:
            image = nib.load(folder / "bold.nii")
            for trial in range(0, 100, 10):
                named = events.assign(trial_type=np.where(events.index == trial, "this", "others"))
                model = FirstLevelModel(t_r=2, hrf_model="spm", mask_img=mask, noise_model="ols")
                estimate = model.fit(image, named).compute_contrast("this", output_type="effect_size")
                estimate.to_filename(folder / "estimate.nii.gz")

        found = paired(product, baseline, repeats=arguments.repeats)
    return found | {key: 10 * found[key] for key in ("ratio", "baseline_seconds")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["best"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first", type=int, default=0, help="the first study's seed")
    parser.add_argument("--peaks", type=float, nargs="+", default=[4, 5, 6.5])
    given = parser.parse_args()
    for peak in given.peaks:
        rows = []
        for seed in range(given.first, given.first + given.seeds):
            runs = task_data.simulate(seed, peak)
            known = separate_accuracy(runs, peak, np.array([run.person for run in runs]), 4)
            rows.append({"least squares separate": known, **accuracies(given.models, runs, folds=4)})
        print(f"peak {peak:g} s:", pd.DataFrame(rows).mean().round(3).to_dict(), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    main()
