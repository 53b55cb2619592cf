import numpy as np
import pandas as pd
import pytest

from boldkit.errors import InputError
from boldkit.loading import as_study, load_study
from tests.scan_files import told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

VALUES = np.random.default_rng(0).normal(size=(9, 3)).round(3)
LABELS = ("10", "11", "4802")
UNNAMED = ("column-1", "column-2", "column-3")
FRAME = pd.DataFrame(VALUES, columns=list(LABELS))


@pytest.mark.parametrize(
    ("name", "text", "regions"),
    [
        ("a.1D", "#10\t#11\t#4802\n" + FRAME.to_csv(sep="\t", index=False, header=False), LABELS),
        ("a.1D", "# made by 3dmaskave\n# 10 11 4802\n" + FRAME.to_string(index=False, header=False), LABELS),
        ("a.txt", FRAME.to_string(index=False, header=False), UNNAMED),
        ("a.tsv", FRAME.to_csv(sep="\t", index=False), LABELS),
        ("a.csv", FRAME.to_csv(), LABELS),
        ("a.csv", FRAME.to_csv(index_label="time"), LABELS),
        ("a.csv", FRAME.to_csv(index=False, header=False).replace("\n", ",\r\n") + "\r\n", UNNAMED),
        ("a.csv", "\ufeff" + FRAME.to_csv(index=False, sep=";", decimal=","), LABELS),
        ("a.txt", FRAME.to_csv(sep=" ", index_label=False, quoting=2), LABELS),
    ],
)
def test_text_series(tmp_path, name, text, regions):
    (scan,) = load_study(write(tmp_path / name, text))
    assert (scan.regions, scan.grid) == (regions, None)
    assert scan.fingerprint == as_study([VALUES])[0].fingerprint
    np.testing.assert_allclose(scan.uncleaned(), VALUES, atol=2e-3)


def test_pickles_are_never_loaded(tmp_path):
    class Loud:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "a.npy", np.array([[Loud()]]), allow_pickle=True)
    with pytest.raises(InputError, match="pickled"):
        load_study(tmp_path / "a.npy")
    assert not (tmp_path / "ran").exists()


def test_an_empty_or_constant_region_keeps_its_column_and_is_counted(tmp_path):
    np.save(tmp_path / "a.npy", np.column_stack([VALUES, np.full(9, np.nan), np.full(9, 7.1)]))
    (scan,) = load_study(tmp_path)
    assert scan.stored.shape == (9, 5)
    assert not scan.stored[:, 3:].any()
    assert "2 constant regions of 5" in told(tmp_path, "warning")


def test_a_gap_in_a_region_is_refused(tmp_path):
    with pytest.raises(InputError, match="frame 2 of region b"):
        load_study(write(tmp_path / "a.csv", "a,b\n1.5,2.5\n1.0,n/a\n2.0,3.5\n"))


def test_regions_may_differ_only_where_labels_can_join_them(tmp_path):
    for name in "ab":
        (FRAME + ord(name)).to_csv(tmp_path / f"{name}.csv", index=False)
    FRAME[["4802", "10"]].to_csv(tmp_path / "c.csv", index=False)
    assert load_study(tmp_path)[2].regions == ("4802", "10")
    assert "lacks or adds the regions 11" in told(tmp_path, "warning")
    FRAME.T.to_csv(tmp_path / "c.csv", index=False, header=False)
    assert "c.csv has 9 regions" in told(tmp_path, "error")
