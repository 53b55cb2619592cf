"""Columns of people, visits, families and sites under a study's own headings."""

import numpy as np
import pandas as pd
import pytest

from boldkit import InputError, check, load_study
from boldkit.identifiers import identity
from tests.scan_files import told

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
PEOPLE = [f"sub-{number:02d}" for number in range(1, 25)]
PAIRS = np.arange(24) // 2


def folder_with(root, names, table="participants.tsv", **columns):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / name, np.random.default_rng(seed).normal(size=(12, 3)))
    pd.DataFrame(columns).to_csv(root / table, sep="\t" if table.endswith("tsv") else ",", index=False)
    return root


@pytest.mark.parametrize(
    ("heading", "cells", "name"),
    [
        ("ScanDir ID", [90003, 90001, 90002], "{0:07d}/sfnwmrda{0:07d}_session_1_rest_1"),
        ("eid", [1000031, 1000017, 1000024], "{0}_20227_2_0"),
        ("Proband", ["K7c", "K7a", "K7b"], "{0}_rest"),
        ("URSI", ["M871", "M873", "M872"], "sub-{0}_task-rest_timeseries"),
    ],
)
def test_the_column_of_people_is_the_one_that_matches_the_scans(tmp_path, heading, cells, name):
    columns = {"Row ID": [1, 2, 3], "age": [30, 10, 20], heading: cells}
    folder_with(tmp_path, map(name.format, cells), "demographics.csv", **columns)
    ages = {scan.name: scan.labels["age"] for scan in load_study(tmp_path)}
    assert [ages[name.format(cell).split("/")[-1]] for cell in cells] == ["30", "10", "20"]
    assert f"Participant: column {heading} of demographics.csv" in str(check(tmp_path))


def test_two_columns_that_match_in_different_rows_need_the_flag(tmp_path):
    twins = ["tw01", "tw02", "tw03", "tw04"]
    folder_with(tmp_path, twins, twin=twins, cotwin=["tw02", "tw01", "tw04", "tw03"], age=[1, 2, 3, 4])
    assert "`participant_column`" in told(tmp_path, "error")
    assert load_study(tmp_path, participant_column="twin").labels["age"].tolist() == ["1", "2", "3", "4"]
    assert load_study(tmp_path, participant_column="cotwin").labels["age"].tolist() == ["2", "1", "4", "3"]


@pytest.mark.parametrize(
    ("heading", "cells", "sessions"),
    [
        ("eventname", ["baseline_year_1", "2_year_follow_up"], ["baselineYear1", "2YearFollowUp"]),
        ("Messung", [1, 2], ["01", "02"]),
        ("wave", ["Wave 1", "Wave 2"], ["1", "2"]),
    ],
)
def test_the_column_of_visits_is_the_one_that_matches_the_sessions(tmp_path, heading, cells, sessions):
    names = [f"{person}_ses-{session}" for person in PEOPLE[:2] for session in sessions]
    people = np.repeat(PEOPLE[:2], 2)
    folder_with(tmp_path, names, participant_id=people, age=[12, 10, 22, 20], **{heading: cells[::-1] * 2})
    ages = {scan.name: scan.labels["age"] for scan in load_study(tmp_path)}
    assert [ages[name] for name in names] == ["10", "12", "20", "22"]
    assert check(tmp_path).roles["visit"] == f"column {heading} of participants.tsv"


@pytest.mark.parametrize(
    ("heading", "cells", "role"),
    [
        ("rel_family_id", PAIRS + 100, "family"),
        ("FamNr", PAIRS + 100, "family"),
        ("twin_pair", PAIRS, "family"),
        ("Mother_ID", PAIRS + 50_000, "family"),
        ("household", PAIRS, "family"),
        ("Sippe", [f"F{pair:03d}" for pair in PAIRS], "family"),
        ("clan", PAIRS + 5001, "family"),
        ("birth_year", PAIRS + 1990, None),
        ("site_id_l", [f"site{pair % 3:02d}" for pair in PAIRS], "site"),
        ("Standort", [f"site{pair % 3:02d}" for pair in PAIRS], "site"),
        ("family_history", PAIRS % 2, None),
        ("family_income", PAIRS * 1000, None),
        ("age", PAIRS + 8, None),
    ],
)
def test_families_and_sites_are_found_by_how_they_group_people(tmp_path, heading, cells, role):
    study = load_study(folder_with(tmp_path, PEOPLE, participant_id=PEOPLE, **{heading: cells}))
    found = {kind: study.role(kind) for kind in ("family", "site")}
    assert found == {kind: heading.lower() if kind == role else None for kind in found}


@pytest.mark.parametrize(
    "columns",
    [
        {"zyg": np.where(PAIRS % 3, "MZ", "DZ"), "Paar": PAIRS, "score": np.arange(24) % 11},
        {"partner": [PEOPLE[place ^ 1] for place in range(24)]},
        {"cotwin": [(place ^ 1) + 1 for place in range(24)]},
    ],
)
def test_twins_are_paired_by_their_zygosity_or_by_naming_each_other(tmp_path, columns):
    study = load_study(folder_with(tmp_path, PEOPLE, participant_id=PEOPLE, **columns))
    assert pd.factorize(study.labels[study.role("family")])[0].tolist() == PAIRS.tolist()


def test_columns_that_group_kin_in_different_ways_stop_until_one_is_named(tmp_path):
    folder_with(tmp_path, PEOPLE, participant_id=PEOPLE, mother_id=PAIRS, father_id=np.roll(PAIRS, 1))
    assert "mother_id, father_id look like families" in told(tmp_path, "error")
    assert check(tmp_path, family_column="Father_ID").roles["family"] == "column father_id, with 12 values"
    assert check(tmp_path, family_column="none").roles["family"] == "none"
    with pytest.raises(InputError, match="no column named 'clan'"):
        load_study(tmp_path, family_column="clan")


@pytest.mark.parametrize("pair", [("-1", "1"), ("site -1", "site 1"), ("1.05", "1.5"), ("A+", "A-")])
def test_codes_that_differ_in_sign_or_decimals_are_different_sites(tmp_path, pair):
    folder_with(tmp_path, PEOPLE[:2], participant_id=PEOPLE[:2], site=pair)
    assert tuple(load_study(tmp_path).labels["site"]) == pair
    assert identity(pair[0]) != identity(pair[1])


@pytest.mark.parametrize("pair", [("-1", "-01"), ("-1", "-1.0"), ("sub-1", "1"), ("site-1", "Site 01")])
def test_a_hyphen_after_a_prefix_is_no_sign(pair):
    assert identity(pair[0]) == identity(pair[1])
