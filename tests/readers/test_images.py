import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldkit.errors import InputError
from boldkit.loading import as_study, load_study
from boldkit.readers.headers import claims_mni
from tests.scan_files import AFFINE, bold, image, save, told, volumes, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def scaled(values):
    made = image(((values - 500) * 2).astype(np.int16))
    made.header.set_slope_inter(0.5, 500)
    return made


def big_endian(values):
    return nib.Nifti1Image(values, AFFINE, image(values).header.as_byteswapped(">"))


def in_metres(values):
    made = image(values, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    made.header.set_xyzt_units("meter", "sec")
    return made


STORAGE = {
    "plain.nii": image,
    "UPPER.NII": image,
    "two.nii.gz": lambda values: image(values, kind=nib.Nifti2Image),
    "pair.img": lambda values: image(values, kind=nib.Nifti1Pair),
    "analyze.hdr": lambda values: nib.Spm2AnalyzeImage(values, AFFINE),
    "freesurfer.mgz": lambda values: nib.MGHImage(values, AFFINE),
    "double.nii": lambda values: image(values.astype(np.float64)),
    "unsigned.nii": lambda values: image(values.astype(np.uint16)),
    "scaled.nii": scaled,
    "big-endian.nii": big_endian,
    "fifth-axis.nii": lambda values: image(values[:, :, :, None]),
    "metres.nii": in_metres,
}


def assert_same_scan(scan, reference):
    assert scan.fingerprint == reference.fingerprint
    assert scan.grid == reference.grid
    np.testing.assert_array_equal(scan.stored, reference.stored)


@pytest.mark.parametrize("name", STORAGE)
def test_any_storage_of_the_same_numbers_is_the_same_scan(tmp_path, name):
    STORAGE[name](bold()).to_filename(tmp_path / name)
    (scan,) = load_study(tmp_path / name)
    assert_same_scan(scan, as_study([image(bold())])[0])
    np.testing.assert_allclose(volumes(scan), bold(), atol=0.1)


def test_a_gzip_file_of_several_members_is_whole(tmp_path):
    content = image(bold()).to_bytes()
    path = write(tmp_path / "a.nii.gz", gzip.compress(content[:999]) + gzip.compress(content[999:]))
    assert_same_scan(load_study(path)[0], as_study([image(bold())])[0])


@pytest.mark.parametrize("place", ["p1", "p1/f*.nii", None])
def test_a_run_as_3d_files_is_the_same_scan(tmp_path, place):
    for frame in range(12):
        save(tmp_path / "p1" / f"f{frame + 1}.nii", bold()[..., frame])
    if place:
        write(tmp_path / "manifest.tsv", [["participant_id", "path"], ["p1", place]])
    (scan,) = load_study(tmp_path)
    assert scan.participant_id == "p1"
    assert_same_scan(scan, as_study([image(bold())])[0])


@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_any_axis_order_or_direction_is_the_same_scan(order, signs):
    turned = image(bold()).as_reoriented(np.column_stack([order, signs]))
    assert_same_scan(*as_study([turned, image(bold())]))


def test_a_changed_value_changes_the_fingerprint_and_the_preparation_does_not():
    changed = bold()
    changed[5, 4, 3, 11] += 1
    one, other = as_study([image(bold()), image(changed)])
    assert one.fingerprint != other.fingerprint
    assert as_study([image(bold())], {"voxel_size": 6, "drop_frames": 2})[0].fingerprint == one.fingerprint


def test_a_valid_sform_wins_and_opposite_handedness_is_refused(tmp_path):
    made = image(bold())
    made.set_qform(AFFINE + np.eye(4, k=3) * 30, code=1)
    made.to_filename(tmp_path / "a.nii")
    assert "sform and qform disagree" in told(tmp_path, "warning")
    np.testing.assert_array_equal(load_study(tmp_path)[0].grid.affine, AFFINE)

    made.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, code=1)
    made.to_filename(tmp_path / "a.nii")
    assert "opposite handedness" in told(tmp_path, "error")


def test_an_invalid_sform_gives_way_to_the_qform(tmp_path):
    made = image(bold())
    made.set_qform(AFFINE, code=1)
    content = bytearray(made.to_bytes())
    content[280:328] = bytes(48)
    np.testing.assert_array_equal(
        load_study(write(tmp_path / "a.nii", bytes(content)))[0].grid.affine, AFFINE
    )


@pytest.mark.parametrize(
    ("value", "unit", "seconds"),
    [
        (0, "sec", None),
        (1, "unknown", None),
        (1, "sec", 1.0),
        (1000, "sec", None),
        (1000, "unknown", None),
        (720, "msec", 0.72),
        (2, "msec", None),
        (2.5, "unknown", 2.5),
    ],
)
def test_header_repetition_times(tmp_path, value, unit, seconds):
    path = save(tmp_path / "sub-01_bold.nii", tr=value, unit=unit)
    assert load_study(path)[0].tr == seconds
    assert ("repetition time" in told(path, "warning")) == (seconds in (None, 1.0))
    assert load_study(path, tr=3)[0].tr == 3
    write(tmp_path / "sub-01_bold.json", {"RepetitionTime": 1.5})
    assert load_study(path, tr=3)[0].tr == 1.5
    manifest = write(tmp_path / "m.tsv", [["participant_id", "path", "tr"], ["a", path.name, 0.8]])
    assert load_study(manifest)[0].tr == 0.8


def test_an_absurd_tr_in_a_manifest_is_refused(tmp_path):
    rows = [["participant_id", "path", "tr"], ["a", save(tmp_path / "a.nii").name, 2000]]
    with pytest.raises(InputError, match=r"line 2.*'2000'.*seconds"):
        load_study(write(tmp_path / "m.tsv", rows))


def test_five_real_axes_are_refused_with_the_shape(tmp_path):
    with pytest.raises(InputError, match=r"\(3, 3, 3, 4, 2\)"):
        load_study(save(tmp_path / "a.nii", bold(shape=(3, 3, 3, 4, 2))))


def test_every_broken_file_is_named_at_once_and_nothing_is_stored(tmp_path):
    data = tmp_path / "data"
    whole = save(data / "whole.nii.gz").read_bytes()
    write(data / "cut.nii.gz", whole[:-200])
    write(data / "short.nii", image(bold()).to_bytes()[:-4])
    write(data / "empty.nii", b"")
    write(data / "page.nii", "<html>Not found</html>")
    write(data / "pointer.nii.gz", "/annex/objects/MD5E-s1--0.nii.gz")
    (data / "link.nii.gz").symlink_to("../.git/annex/objects/absent")
    with pytest.raises(InputError) as refusal:
        load_study(data, out=tmp_path / "study")
    lines = str(refusal.value).splitlines()
    for name, cause in [
        ("cut.nii.gz", "cut off"),
        ("short.nii", "cut off"),
        ("empty.nii", "empty"),
        ("page.nii", "not what its name says"),
        ("pointer.nii.gz", "datalad get"),
        ("link.nii.gz", "datalad get"),
    ]:
        assert any(name in line and cause in line for line in lines)
    assert not (tmp_path / "study").exists()

    study = load_study(data, skip_bad=True)
    assert [scan.name for scan in study] == ["whole"]
    assert len(study.excluded) == 6


def test_damage_inside_a_gzip_file_is_caught_by_its_checksum(tmp_path):
    content = bytearray(gzip.compress(image(bold(shape=(20, 20, 20, 4))).to_bytes(), compresslevel=0))
    content[-2000] ^= 1
    with pytest.raises(InputError, match=r"a\.nii\.gz is damaged.*CRC"):
        load_study(write(tmp_path / "data" / "a.nii.gz", bytes(content)), out=tmp_path / "study")
    assert not list(tmp_path.rglob("frames.npy"))


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_absurd_sizes_are_refused_under_a_memory_cap(tmp_path):
    shapes = {"wide": (32767, 32767, 32767, 2), "long": (2, 2, 2, 10**9), "untrue": (300, 300, 300, 30000)}
    for name, shape in shapes.items():
        header = nib.Nifti2Header()
        header.set_data_shape(shape)
        header["vox_offset"] = 544
        write(tmp_path / f"{name}.nii.gz", gzip.compress(header.binaryblock + bytes(2000)))
    with (tmp_path / "array.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 2}
        )
    rows = [[path.name, path.name] for path in tmp_path.iterdir()]
    manifest = write(tmp_path / "m.tsv", [["participant_id", "path"], *rows])
    capped = (
        "import resource as r; r.setrlimit(r.RLIMIT_AS, (4 << 30,) * 2); from boldkit.cli import main; main()"
    )
    arguments = [sys.executable, "-c", capped, "prepare", manifest, "--out", tmp_path / "study"]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    assert finished.returncode == 2
    assert "4 problems" in finished.stderr
    assert finished.stderr.count("past the limits") == 2
    assert "untrue.nii.gz is cut off" in finished.stderr


def test_real_images_load_with_nibabels_values(real_data):
    paths = [*real_data.glob("formats/nifti/*"), *real_data.glob("formats/afni/*")]
    assert len(paths) == 9
    for path in paths:
        expected = nib.as_closest_canonical(
            nib.Nifti1Image(nib.load(path).get_fdata(), nib.load(path).affine)
        )
        everything = nib.Nifti1Image(np.ones(expected.shape[:3], np.uint8), expected.affine)
        (scan,) = load_study(path, mask=everything)
        np.testing.assert_allclose(scan.grid.affine, expected.affine, atol=1e-4)
        np.testing.assert_allclose(
            volumes(scan), expected.get_fdata(), atol=5e-4 * expected.get_fdata().max()
        )
    trs = {path.name: load_study(path)[0].tr for path in paths}
    assert (trs["example4d.nii.gz"], trs["nitime_fmri1.nii.gz"], trs["example4d+orig.HEAD"]) == (
        None,
        1.35,
        3,
    )


def test_real_cifti_loads_parcellated_and_dense(real_data):
    (parcellated,), (dense,) = (real_data.glob(f"formats/cifti/*.{kind}series.nii") for kind in ("pt", "dt"))
    (scan,) = load_study(parcellated)
    np.testing.assert_allclose(scan.uncleaned(), nib.load(parcellated).get_fdata(), atol=1e-3)
    assert scan.regions[:2] == ("MEDIAL.WALL", "BA2_FRB08")
    (scan,) = load_study(dense)
    means = nib.load(dense).get_fdata().mean(axis=0)
    assert set(np.round(scan.mean[::500].astype(float), 2)) <= set(np.round(means, 2))


def test_afni_names_its_mni_template_in_full(real_data):
    scan = nib.load(real_data / "formats/afni/scaled+tlrc.HEAD")
    assert not claims_mni(scan)
    scan.header.info["TEMPLATE_SPACE"] = "MNI_2009c_asym"
    assert claims_mni(scan)
