import gzip
import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from boldkit.errors import InputError
from boldkit.loading import load_study
from boldkit.readers.companions import Companions
from boldkit.readers.discovery import Choice, discover
from boldkit.sampling import labelled
from tests.scan_files import AFFINE, bold, image, save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

DESCRIPTION = {"Name": "test", "BIDSVersion": "1.8.0"}
MNI = "space-MNI152NLin2009cAsym+2_res-2"
IGNORED = [re.compile(r"/(anat|figures|fmap|logs?|sourcedata)\b")]  # only to spare pybids time


def slab(width):
    mask = np.zeros((6, 5, 4), np.uint8)
    mask[:width] = 1
    return mask


@pytest.fixture
def raw(tmp_path):
    """A raw data set, with fMRIPrep's output in three spaces under derivatives/."""
    write(tmp_path / "dataset_description.json", DESCRIPTION)
    write(tmp_path / "participants.tsv", [["participant_id", "group"], ["sub-01", "a"], ["sub-02", "b"]])
    write(tmp_path / "task-music_bold.json", {"RepetitionTime": 3})
    for person in ("sub-01", "sub-02"):
        run, func = f"{person}_ses-pre_task-music_run-1", Path(person, "ses-pre", "func")
        raw_run = run.replace("run-1", "run-01")
        save(tmp_path / func / f"{raw_run}_bold.nii.gz")
        events = [["onset", "duration", "trial_type"], [0, 9, "tones"], [10, 9, person]]
        write(tmp_path / func / f"{raw_run}_events.tsv", events)
        write(
            tmp_path / person / f"{person}_sessions.tsv",
            [["session_id", "mood"], ["ses-pre", 4], ["ses-post", 9]],
        )
        derived = tmp_path / "derivatives" / "fmriprep" / func
        for width, space in enumerate(["", "_space-T1w", f"_{MNI}"], 2):
            save(derived / f"{run}{space}_desc-preproc_bold.nii.gz")
            save(derived / f"{run}{space}_desc-brain_mask.nii.gz", slab(width))
            save(derived / f"{run}{space}_boldref.nii.gz", slab(1))
        write(derived / f"{run}_{MNI}_desc-preproc_bold.json", {"StartTime": 1.5})
        confounds = [["framewise_displacement"], ["n/a"], *[[0.25]] * 11]
        write(derived / f"{run}_desc-confounds_timeseries.tsv", confounds)
    return tmp_path


@pytest.mark.parametrize("below", ["", "derivatives", "derivatives/fmriprep"])
def test_fmriprep_output_finds_all_that_belongs_to_a_run(raw, below):
    study = load_study(raw / below)
    assert [scan.name for scan in study] == [
        f"sub-0{person}_ses-pre_task-music_run-1_{MNI}_desc-preproc_bold" for person in (1, 2)
    ]
    scan = study[1]
    assert (scan.participant_id, scan.tr, scan.start_time, len(scan.voxels)) == ("sub-02", 3, 1.5, 80)
    wanted = {"session": "pre", "run": "1", "task": "music", "group": "b", "mood": "4", "mean_fd": "0.25"}
    assert wanted.items() <= scan.labels.items()
    samples = labelled(study, "trial_type", lag=0).study
    # Frames are at 1.5, 4.5, ... s. Without StartTime the second event would begin at frame 4.
    assert [(sample.start, sample.stop) for sample in samples[:2]] == [(0, 3), (3, 6)]


def test_other_spaces_are_listed_with_the_flag_that_chooses(raw):
    assert "T1w, none" in told(raw, "warning") and "--select space=" in told(raw, "warning")
    assert len(load_study(raw, select={"space": "T1w"})[0].voxels) == 60
    assert len(load_study(raw, select={"space": "none"})[0].voxels) == 40
    with pytest.raises(InputError, match=r"space=MNI\. There are: MNI152"):
        load_study(raw, select={"space": "MNI"})


def test_several_templates_or_tasks_need_a_choice(raw, cli):
    func = raw / "derivatives/fmriprep/sub-01/ses-pre/func"
    save(func / f"sub-01_ses-pre_task-rest_{MNI}_desc-preproc_bold.nii.gz")
    save(func / "sub-01_ses-pre_task-rest_space-MNI152NLin6Asym_res-2_desc-preproc_bold.nii.gz")
    finished = cli("check", raw)
    assert finished.status == 2
    assert "task is music, rest: choose with --select task=" in finished.err
    assert "MNI152NLin6Asym" in finished.err
    finished = cli("check", raw, "--select", "task=music,rest", "--select", "space=MNI152NLin2009cAsym+2")
    assert (finished.status, "3 scans of 2 people" in finished.out) == (0, True)


def test_people_and_labels_can_be_selected(raw):
    assert load_study(raw, participant_label=["2"]).participant_ids.tolist() == ["sub-02"]
    study = load_study(raw, select={"Group": "a", "ses": "pre"})
    assert (study.participant_ids.tolist(), study.excluded) == (["sub-01"], ())
    with pytest.raises(InputError, match="`participant_label` 9 matches no one"):
        load_study(raw, participant_label=["01", "9"])


def test_one_data_set_has_one_origin_however_it_is_given(raw, tmp_path_factory):
    (path,) = raw.rglob(f"sub-01*{MNI}_desc-preproc_bold.nii.gz")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    manifest = write(elsewhere / "m.tsv", [["participant_id", "path"], ["sub-01", path]])
    scans = [load_study(data)[0] for data in (raw, path, manifest)]
    assert len({(scan.origin, scan.folder, scan.tr, scan.participant_id) for scan in scans}) == 1
    assert load_study(save(elsewhere / "sub-01.nii"))[0].origin != scans[0].origin


def test_a_malformed_sidecar_is_an_error_that_names_it(raw):
    write(raw / "task-music_bold.json", '{"RepetitionTime": 3,}')
    with pytest.raises(InputError, match=r"task-music_bold\.json is not valid JSON"):
        load_study(raw)


def test_sidecars_are_inherited_as_in_pybids(tmp_path):
    import bids

    write(tmp_path / "dataset_description.json", DESCRIPTION)
    runs = [
        save(tmp_path / f"sub-{person}/func/sub-{person}_task-{task}_run-{run}_bold.nii.gz")
        for person in "12"
        for task in "ab"
        for run in "12"
    ]
    for name, content in {
        "task-a_bold.json": {"RepetitionTime": 1, "Top": "a"},
        "task-b_bold.json": {"RepetitionTime": 2, "Top": "b"},
        "task-a_acq-fast_bold.json": {"RepetitionTime": 0.5},
        "task-a_sbref.json": {"RepetitionTime": 9},
        "sub-1/sub-1_task-a_bold.json": {"RepetitionTime": 3},
        "sub-1/func/sub-1_task-a_run-2_bold.json": {"RepetitionTime": 4, "StartTime": 1},
        "sub-2/func/sub-2_task-b_run-1_bold.json": {"Own": True},
    }.items():
        write(tmp_path / name, content)
    layout = bids.BIDSLayout(tmp_path)
    assert [Companions().metadata(run)[0] for run in runs] == [layout.get_metadata(str(run)) for run in runs]
    assert [scan.tr for scan in load_study(tmp_path, select={"task": ["a", "b"]})] == [3, 4, 2, 2, 1, 1, 2, 2]


@pytest.mark.parametrize(("listing", "count"), [("ds000001_fmriprep20", 12), ("ds000228_fmriprep21", 155)])
def test_real_listings_give_the_same_scans_as_pybids(real_data, tmp_path, listing, count):
    import bids

    specimens = real_data / "formats/fmriprep"
    for name in (specimens / f"{listing}_listing.txt").read_text().splitlines():
        write(tmp_path / name, '{"RepetitionTime": 2}' if name.endswith(".json") else "")
    shutil.copy(specimens / "dataset_description.json", tmp_path)
    only_func = bids.BIDSLayoutIndexer(validate=False, index_metadata=False, ignore=IGNORED)
    layout = bids.BIDSLayout(tmp_path, validate=False, is_derivative=True, indexer=only_func)

    def theirs(**query):
        return sorted(Path(name) for name in layout.get(return_type="filename", **query))

    records = discover(tmp_path, Choice()).records
    template = {"space": "MNI152NLin2009cAsym", "extension": ".nii.gz", "datatype": "func"}
    assert len(records) == count
    assert [one.source for one in records] == theirs(suffix="bold", desc="preproc", **template)
    assert [one.mask for one in records] == theirs(suffix="mask", desc="brain", **template)
    assert [one.confounds for one in records] == theirs(desc="confounds", extension=".tsv")
    assert {one.tr for one in records} == {2}
    for space in layout.get_spaces(suffix="bold", extension=".nii.gz"):
        chosen = discover(tmp_path, Choice(select={"space": [space]})).records
        assert [one.source for one in chosen] == theirs(suffix="bold", space=space, extension=".nii.gz")


def test_early_fmriprep_as_in_cnp_with_two_of_four_diagnoses(tmp_path):
    diagnoses = {"sub-10159": "CONTROL", "sub-50004": "SCHZ", "sub-60001": "BIPOLAR", "sub-70001": "ADHD"}
    write(tmp_path / "participants.tsv", [["participant_id", "diagnosis"], *diagnoses.items()])
    for person in diagnoses:
        stem = tmp_path / "derivatives/fmriprep" / person / "func" / f"{person}_task-rest_bold"
        save(Path(f"{stem}_space-MNI152NLin2009cAsym_preproc.nii.gz"))
        save(Path(f"{stem}_space-MNI152NLin2009cAsym_brainmask.nii.gz"), slab(4))
        motion = np.random.default_rng(0).normal(size=(12, 6)).tolist()
        rows = [
            ["X", "Y", "Z", "RotX", "RotY", "RotZ", "FramewiseDisplacement"],
            *([*row, 0.5] for row in motion),
        ]
        write(Path(f"{stem}_confounds.tsv"), rows)
    study = load_study(tmp_path / "derivatives/fmriprep", confounds="motion")
    assert (len(study[0].voxels), study[0].labels["mean_fd"]) == (80, "0.5")
    assert len(set(labelled(study, "diagnosis").y)) == 4
    assert labelled(study, "diagnosis", classes=["control", "SCHZ"]).y.tolist() == ["CONTROL", "SCHZ"]


def test_hcp_counts_a_run_once_and_reads_rotations_as_degrees(tmp_path):
    for person in ("100307", "100408"):
        for run in ("rfMRI_REST1_LR", "tfMRI_MOTOR_LR"):
            folder = tmp_path / person / "MNINonLinear" / "Results" / run
            for copy in ("", "_hp2000_clean", "_SBRef", "_Jacobian"):
                save(folder / f"{run}{copy}.nii.gz", tr=0.72)
            write(folder / f"{run}_Atlas.dtseries.nii", "")
            save(folder / "brainmask_fs.2.nii.gz", slab(5))
            motion = np.zeros((12, 12))
            motion[:, 0], motion[:, 3] = np.arange(12) * 0.1, np.arange(12)
            np.savetxt(folder / "Movement_Regressors.txt", motion)
        for name, text in {"lf": "0\t2\t1\n", "rh": "3\t2\t1\n", "Sync": "8.1\n", "error": ""}.items():
            write(folder / "EVs" / f"{name}.txt", text)
    write(tmp_path / "unrestricted_me.csv", "Subject,Gender,Age\n100307,F,26-30\n100408,M,31-35\n")
    rest = {"select": {"task": "rest"}}
    study = load_study(tmp_path, **rest)
    assert [scan.name for scan in study] == ["100307_rfMRI_REST1_LR", "100408_rfMRI_REST1_LR"]
    assert (study[0].tr, len(study[0].voxels), study[0].labels["Age"]) == (0.72, 100, "26-30")
    assert float(study[0].labels["mean_fd"]) == pytest.approx(0.1 + 50 * np.pi / 180, abs=1e-5)
    assert labelled(study, "gender").y.tolist() == ["F", "M"]
    cleaned = load_study(tmp_path, select={"task": "rest", "desc": "hp2000_clean"})
    assert len(cleaned) == 2 and cleaned[0].fingerprint != study[0].fingerprint
    assert (
        labelled(load_study(tmp_path, select={"task": "motor"}), "trial_type").y.tolist() == ["lf", "rh"] * 2
    )

    assert "Family_ID" in told(tmp_path, "warning", **rest)
    write(tmp_path / "RESTRICTED_me.csv", "Subject,Family_ID\n100307,51488_81352\n100408,51730_81594\n")
    assert "Family_ID" not in told(tmp_path, "warning", **rest)
    assert load_study(tmp_path, **rest)[0].labels["family_id"] == "51488_81352"


def test_abide_joins_on_file_id_and_decodes_its_columns(tmp_path):
    table = "SUB_ID,SITE_ID,FILE_ID,DX_GROUP,SEX,FIQ\n50002,PITT,no_filename,1,1,100\n"
    table += "50003,PITT,Pitt_0050003,1,2,-9999\n51318,MAX_MUN,MaxMun_a_0051318,2,1,120\n"
    write(tmp_path / "Phenotypic_V1_0b_preprocessed1.csv", table)
    strategy = tmp_path / "Outputs" / "cpac" / "filt_global"
    for person in ("Pitt_0050003", "MaxMun_a_0051318"):
        save(strategy / "func_preproc" / f"{person}_func_preproc.nii.gz")
        save(strategy / "func_mask" / f"{person}_func_mask.nii.gz", slab(3))
        write(strategy / "rois_ho" / f"{person}_rois_ho.1D", "#10\t#11\n1.5\t2\n2.5\t1\n0.5\t7\n")
    with pytest.raises(InputError, match='"derivative": "func_preproc"'):
        load_study(tmp_path)
    for study in (
        load_study(tmp_path, select={"derivative": "func_preproc"}),
        load_study(strategy / "func_preproc"),
    ):
        assert study.labels[["participant_id", "diagnosis", "sex", "site"]].to_numpy().tolist() == [
            ["MaxMun_a_0051318", "control", "male", "MAX_MUN"],
            ["Pitt_0050003", "autism", "female", "PITT"],
        ]
        assert (len(study[0].voxels), study[1].labels["FIQ"]) == (60, None)
        assert labelled(study, "DX_GROUP").y.tolist() == ["2", "1"]


def test_abide_as_published(real_data):
    folder = real_data / "abide/as_published"
    study = load_study(folder)
    assert study.labels[["participant_id", "diagnosis", "site", "age"]].to_numpy().tolist() == [
        ["Caltech_0051456", "autism", "CALTECH", "55.4"],
        ["NYU_0050952", "autism", "NYU", "8.74"],
    ]
    assert list(study[1].regions) == (real_data / "abide/column_ids.txt").read_text().split()
    expected = np.loadtxt(folder / "NYU_0050952_rois_ho.1D")
    np.testing.assert_allclose(study[1].uncleaned(), expected, atol=2e-3 * expected.std(axis=0).max())


@pytest.mark.parametrize(
    ("names", "listed", "people"),
    [
        (["fmri_0040000.nii.gz", "fmri_0040001.nii.gz"], [40000, 40001], ["0040000", "0040001"]),
        ([f"004000{n}/session_1/rest_1/rest.nii.gz" for n in (0, 1)], [40000, 40001], ["0040000", "0040001"]),
        (["p1_run1.nii", "p1_run2.nii", "p10_run1.nii"], [], ["p1", "p1", "p10"]),
        (["ann/rest_mni152.nii", "bob/rest_mni152.nii"], [], ["ann", "bob"]),
        (["ann_smooth.nii", "bob_smooth.nii"], ["ann", "bob"], ["ann", "bob"]),
        (["sub-1/scan.nii", "sub-1/T1w.nii", "mask.nii", ".cache/sub-2.nii", "._sub-1.nii"], [], ["sub-1"]),
    ],
)
def test_people_in_plain_folders(tmp_path, names, listed, people):
    for name in names:
        save(tmp_path / name)
    if listed:
        write(
            tmp_path / "phenotypic_data.tsv", [["ID", "n"], *([person, n] for n, person in enumerate(listed))]
        )
    study = load_study(tmp_path)
    assert study.participant_ids.tolist() == people
    assert len({scan.name for scan in study}) == len(people)
    assert [scan.labels.get("n") for scan in study][: len(listed)] == [str(n) for n in range(len(listed))]


def test_cobre_as_niak_released_it(tmp_path):
    table = "ID\tCurrent Age\tSubject Type\n40000\t20\tPatient\n40013\t34\tControl\n"
    write(tmp_path / "phenotypic_data.tsv.gz", gzip.compress(table.encode()))
    write(tmp_path / "keys_confounds.json", {})
    motion = np.arange(12) % 5
    for person in ("0040000", "0040013"):
        save(tmp_path / f"fmri_{person}.nii.gz")
        rows = "motion_tx\tscrub\n" + "".join(f"{value:.2f}\t0\n" for value in motion)
        write(tmp_path / f"fmri_{person}.tsv.gz", gzip.compress(rows.encode()))
    study = load_study(tmp_path, confounds="all")
    assert labelled(study, "Subject Type").y.tolist() == ["Patient", "Control"]
    np.testing.assert_allclose(motion @ study[0].normalised(), 0, atol=0.02)


def test_a_task_study_takes_events_from_the_raw_data_and_runs_from_several_tasks(tmp_path):
    for run, task in enumerate(["music"] * 3 + ["nonmusic"] * 2, 1):
        stem = f"sub-mdd01/func/sub-mdd01_task-{task}_run-{run}"
        write(tmp_path / f"{stem}_events.tsv", [["onset", "duration", "trial_type"], [2 * run, 6, task]])
        save(tmp_path / f"{stem}_bold.nii.gz")
        save(tmp_path / f"derivatives/fmriprep/{stem}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz")
    study = load_study(tmp_path, select={"task": ["music", "nonmusic"], "run": [1, 2, 4]})
    assert all(scan.name.endswith("desc-preproc_bold") for scan in study)
    assert [(e.onset, e.labels["trial_type"]) for scan in study for e in scan.events] == [
        (2, "music"),
        (4, "music"),
        (8, "nonmusic"),
    ]


def test_oasis_analyze_images(tmp_path):
    for n in (1, 2, 3):
        folder = tmp_path / "disc1" / f"OAS1_000{n}_MR1" / "PROCESSED" / "MPRAGE" / "T88_111"
        folder.mkdir(parents=True)
        for kind in ("gfc", "masked_gfc"):
            values = bold([n, len(kind)], (6, 5, 4, 1)).astype(np.int16)
            nib.AnalyzeImage(values, AFFINE).to_filename(
                folder / f"OAS1_000{n}_MR1_mpr_n4_anon_111_t88_{kind}.img"
            )
    write(
        tmp_path / "oasis_cross-sectional.csv",
        "ID,M/F,Age\n" + "".join(f"OAS1_000{n}_MR1,F,7{n}\n" for n in (1, 2, 3)),
    )
    study = load_study(tmp_path, select={"file": "*_MR1_*_masked_gfc.*"})
    assert [(scan.n_frames, scan.labels["age"]) for scan in study] == [(1, "71"), (1, "72"), (1, "73")]


def test_numbered_3d_images_of_listed_people_are_not_frames(tmp_path):
    for n in (1, 2, 3):
        image(bold(n)[..., 0]).to_filename(write(tmp_path / "maps" / f"p{n}.nii", ""))
    write(tmp_path / "labels.csv", "id,age\np1,20\np2,30\np3,40\n")
    assert load_study(tmp_path).labels["age"].tolist() == ["20", "30", "40"]


def test_a_manifest_from_windows_and_one_with_faults(tmp_path):
    save(tmp_path / "scans" / "a.nii")
    manifest = write(tmp_path / "m.csv", "Participant ID;Path;TR\r\na;scans\\a.nii;2,5\r\n")
    assert load_study(manifest)[0].tr == 2.5
    write(manifest, "participant_id,path,age\na,scans/a.nii,1\na,scans/a.nii,2\nb,b.nii,3\n,scans/a.nii,4\n")
    errors = told(manifest, "error")
    assert all(
        cause in errors for cause in ("twice, on lines 2 and 3", "b.nii does not exist", "line 5, lacks")
    )
    assert "no column named path" in told(write(manifest, "participant_id,scan\na,scans/a.nii\n"), "error")
