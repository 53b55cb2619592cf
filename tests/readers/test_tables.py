import gzip

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldkit.errors import InputError
from boldkit.files import write_table
from boldkit.identifiers import match_ids
from boldkit.loading import load_study, prepare
from boldkit.readers.limits import MAX_TABLE_BYTES
from boldkit.readers.tables import read_table
from boldkit.sampling import labelled
from tests.scan_files import save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

CLEAN = "participant_id,group,age\nsub-01,patient,23.5\nsub-02,control,31\n"
LABELS = [{"group": "patient", "age": "23.5"}, {"group": "control", "age": "31"}]


@pytest.fixture
def scans(tmp_path):
    for person in ("sub-01", "sub-02"):
        save(tmp_path / "scans" / f"{person}.nii")
    return tmp_path / "scans"


def labels_of(scans, table):
    if not hasattr(table, "suffix"):
        table = write(scans.parent / "table.csv", table)
    return [dict(scan.labels) for scan in load_study(scans, labels=table)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("participant_id,group,age", " Participant ID ,GROUP, Age"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        "Participant,,\nExported today\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("patient", '"patient\xa0"'),
        CLEAN + CLEAN,
        CLEAN.replace("participant_id", ""),
        CLEAN.replace("participant_id", "code"),
        ",participant_id,group,age\n0,sub-01,patient,23.5\n1,sub-02,control,31\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_labels(scans, text):
    assert labels_of(scans, text) == LABELS


def test_workbooks_and_packed_tables(scans, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["My study"], [], ["Subject", "Group", "Age"], [1, "patient", 23.5], [2.0, "control", 31.0]]:
        sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    assert labels_of(scans, tmp_path / "table.xlsx") == LABELS
    assert labels_of(scans, write(tmp_path / "table.csv.gz", gzip.compress(CLEAN.encode()))) == LABELS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("patient", "pâtient").encode("cp1252"), "UTF-8"),
        (CLEAN.replace("23.5", "23,5"), "line 2, has more cells"),
        (CLEAN.replace("patient", '"patient'), "line 2, opens a quote"),
        ("id;age;icv\n1;23,5;1.200\n", "1.200 in the column icv could mean thousands"),
        (CLEAN.replace("age", "Participant_ID"), "more than one column named participant_id"),
        (CLEAN.replace("participant_id", "code").replace("sub-", "rat-"), "no column named participant_id"),
        (CLEAN.replace("sub-", "rat-"), "No row of .* matches"),
        (CLEAN + "sub-01,control,23.5\n", "conflicting rows for sub-01: on lines 2, 4, group is"),
        (CLEAN.replace("sub-01", "1") + "001,control,2\n", "sub-01 cannot be matched one to one.*001, 1"),
    ],
)
def test_an_unclear_table_gets_a_message_that_names_the_cause(scans, content, cause):
    with pytest.raises(InputError, match=cause):
        labels_of(scans, content)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("id;x\n1;1,200", "1.200"),
        ("id\tx\ty\n1\t1,200\t0,5", "1.200"),
        ("id;x;y\n1;1,200;0.5", "1,200"),
        ("id\tx\n1\t1,200", "1,200"),
    ],
)
def test_a_comma_before_three_digits_is_decimal_only_where_the_table_shows_it(tmp_path, text, value):
    assert read_table(write(tmp_path / "a.csv", text), ["id"]).rows[0]["x"] == value


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "large.csv", ["id"])


def test_ids_match_without_prefix_and_zeros_and_it_is_said(tmp_path):
    save(tmp_path / "sub-0050772.nii")
    write(tmp_path / "participants.tsv", [["SUB_ID", "iq"], [50772, 108]])
    (scan,) = load_study(tmp_path)
    assert (scan.participant_id, scan.labels) == ("sub-0050772", {"iq": "108"})
    assert "sub-0050772 with 50772" in told(tmp_path, "warning")


IDS = st.sets(st.builds("{}{}{}".format, *map(st.sampled_from, (["", "sub-"], ["", "0"], "123"))))


@given(IDS, IDS)
def test_no_two_people_ever_share_a_row(ours, theirs):
    pairs, _ = match_ids(ours, theirs)
    assert len(set(pairs.values())) == len(pairs)
    assert all(one[-1] == other[-1] for one, other in pairs.items())
    assert all(pairs[one] == one for one in ours & theirs)


def test_repeated_ids_join_by_session_and_run(tmp_path):
    for visit in ("ses-01_run-1", "ses-01_run-2", "ses-02_run-1"):
        save(tmp_path / f"sub-01_{visit}.nii")
    rows = [["sub-01", "ses-02", "", "c"], ["sub-01", 1, 2, "b"], ["sub-01", "01", "01", "a"]]
    write(tmp_path / "labels.tsv", [["participant_id", "session_id", "run", "mood"], *rows])
    assert [scan.labels["mood"] for scan in load_study(tmp_path)] == ["a", "b", "c"]


@pytest.mark.parametrize("cell", ["n/a", "", "-9999", "NA", "#N/A"])
def test_missing_values_are_left_out_with_the_reason(scans, cell):
    save(scans / "sub-03.nii")
    write(scans / "participants.csv", f"{CLEAN}sub-03,control,{cell}\n")
    data = labelled(load_study(scans), "age", task="regression")
    assert data.y.tolist() == [23.5, 31]
    assert [(one.scan, one.reason) for one in data.study.excluded] == [("sub-03", "has no value of age")]


def test_a_scan_with_no_row_and_a_row_with_no_scan_are_listed(scans):
    save(scans / "sub-03.nii")
    write(scans / "participants.csv", f"{CLEAN}sub-04,control,50\n")
    assert "sub-03.nii: It has no row" in told(scans, "warning")
    assert "no scan: sub-04" in told(scans, "warning")
    data = labelled(load_study(scans), "group")
    assert data.y.tolist() == ["patient", "control"]
    assert {exclusion.participant_id for exclusion in data.study.excluded} == {"sub-03", "sub-04"}


def test_a_given_table_replaces_labels_and_keeps_those_for_which_it_has_no_row(scans, tmp_path):
    write(scans / "participants.csv", CLEAN)
    assert labels_of(scans, "id,group\n1,other\n") == [
        {"group": "other", "age": "23.5"},
        {"group": "control", "age": "31"},
    ]


def test_labels_and_ids_stay_text(tmp_path):
    odd = ["<script>", "=1+1", "../x", "007"]
    rows = [[text, save(tmp_path / "data" / f"{n}" / "a.nii"), text] for n, text in enumerate(odd)]
    manifest = write(tmp_path / "data" / "m.tsv", [["participant_id", "path", "group"], *rows])
    before = set(tmp_path.rglob("*"))
    prepare(manifest, tmp_path / "deep" / "study")
    assert all(
        path.is_relative_to(tmp_path / "deep" / "study") for path in set(tmp_path.rglob("*.*")) - before
    )
    data = labelled(load_study(tmp_path / "deep" / "study"), "group")
    assert data.y.tolist() == data.study.participant_ids.tolist() == odd
    write_table(tmp_path / "out.tsv", data.study.labels)
    assert pd.read_table(tmp_path / "out.tsv", dtype=str)["group"].tolist() == [
        "<script>",
        "'=1+1",
        "../x",
        "007",
    ]


def test_abides_table_gives_a_mean_iq_of_108(real_data):
    table = read_table(real_data / "abide/as_published/Phenotypic_V1_0b_preprocessed1.csv", ["file_id"])
    assert len(table.rows) == 1112
    assert round(pd.Series([row["fiq"] for row in table.rows]).astype(float).mean()) == 108


def test_real_participants_tables(real_data, scans):
    table = real_data / "formats/participants/ds005_participants.tsv"
    assert labels_of(scans, table) == [{"sex": "M", "age": "28"}, {"sex": "F", "age": "21"}]
