"""Atomic files, output folders, and models as JSON and arrays."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldkit.errors import InputError
from boldkit.files import write_bytes, write_table, write_text
from boldkit.outputs import output_folder
from boldkit.parameters import Count, Preset, Share, check_parameters
from boldkit.storable import decode, encode
from tests.full_disk import full_disk


def visible(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


def produce(folder, settings, names=("done.txt",), overwrite=False, marker="done.txt"):
    with output_folder(folder, marker, overwrite, names) as output:
        if is_new := output.claim(settings):
            with output.staged() as stage:
                for name in names:
                    write_text(stage / name, settings)
    return is_new


def test_a_failed_write_names_the_file_and_leaves_it_as_it_was(tmp_path):
    write_text(tmp_path / "a.txt", "before")
    with full_disk(100), pytest.raises(OSError, match=r"/a\.txt"):
        write_bytes(tmp_path / "a.txt", bytes(1000))
    assert visible(tmp_path) == {"a.txt": "before"}


def test_text_stays_text_in_a_table_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@x", "-a", "+A1", "-3.5", "a\tb", "<script>", "../x", None]
    write_table(tmp_path / "t.tsv", pd.DataFrame({"=label": cells, "value": -1.5}))
    table = pd.read_csv(tmp_path / "t.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert table["'=label"].tolist() == ["'=1+1", "'@x", "'-a", "'+A1", *cells[4:-1], "n/a"]
    assert set(table["value"]) == {"-1.5"}


def test_finished_output_is_kept_or_replaced_with_all_its_files(tmp_path):
    assert produce(tmp_path, "a", ["done.txt", "extra.txt"])
    (tmp_path / "notes.txt").write_text("mine")
    assert not produce(tmp_path, "a")
    with pytest.raises(InputError, match="overwrite=True"):
        produce(tmp_path, "b")
    assert visible(tmp_path) == {"done.txt": "a", "extra.txt": "a", "notes.txt": "mine"}
    assert produce(tmp_path, "b", overwrite=True)
    assert visible(tmp_path) == {"done.txt": "b", "notes.txt": "mine"}
    assert produce(tmp_path, "b", overwrite=True)


def test_a_failed_replacement_loses_nothing_and_resumes(tmp_path):
    produce(tmp_path, "a")
    with full_disk(100), pytest.raises(OSError):
        produce(tmp_path, "b" * 1000, overwrite=True)
    assert visible(tmp_path) == {"done.txt": "a"}
    assert produce(tmp_path, "b" * 1000, overwrite=True)
    assert visible(tmp_path) == {"done.txt": "b" * 1000}


def test_half_replaced_output_is_not_taken_for_the_earlier_one(tmp_path):
    produce(tmp_path, "a")
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "done.txt", overwrite=True) as output:
        output.claim("b")
        write_text(tmp_path / "done.txt", "b")
        raise KeyboardInterrupt
    assert produce(tmp_path, "a")
    assert visible(tmp_path) == {"done.txt": "a"}


def test_kinds_of_output_share_a_folder_unless_they_share_a_file(tmp_path):
    produce(tmp_path, "a")
    produce(tmp_path, "b", ["other.txt", "report.html"], marker="other.txt")
    assert not produce(tmp_path, "a")
    with pytest.raises(InputError, match=r"report\.html lies where"):
        produce(tmp_path, "c", ["third.txt", "report.html"], overwrite=True, marker="third.txt")
    assert visible(tmp_path) == {"done.txt": "a", "other.txt": "b", "report.html": "b"}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("mine", "wanted"), [("done.txt", "a.txt"), ("a.txt", "a.txt"), ("maps", "maps/a.txt")]
)
def test_a_file_in_the_way_stops_the_run_before_it_starts(tmp_path, mine, wanted, overwrite):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(InputError, match=f"{mine} lies where"):
        output_folder(tmp_path, "done.txt", overwrite, [wanted]).__enter__()
    assert [path.name for path in tmp_path.iterdir()] == [mine]


def test_a_file_that_gets_in_the_way_during_the_run_costs_nothing_finished(tmp_path):
    produce(tmp_path, "a")
    with pytest.raises(InputError, match="late"), output_folder(tmp_path, "done.txt", True) as output:
        output.claim("b")
        (tmp_path / "late").write_text("mine")
        with output.staged() as stage:
            write_text(stage / "done.txt", "b")
            write_text(stage / "late", "b")
    assert visible(tmp_path) == {"done.txt": "a", "late": "mine"}


def test_only_our_own_unfinished_files_are_cleared_away(tmp_path):
    for name in (".partial-notes.txt", ".partial-0123abcd-mine.txt", ".partial-0123abcd-done.txt"):
        (tmp_path / name).touch()
    produce(tmp_path, "a")
    assert set(visible(tmp_path)) == {".partial-notes.txt", ".partial-0123abcd-mine.txt", "done.txt"}


@pytest.mark.parametrize(
    ("first", "second", "is_tracked", "resumes"),
    [
        (False, True, True, False),
        (True, True, True, True),
        (True, True, False, False),
        (True, False, False, True),
    ],
)
def test_overwrite_resumes_only_its_own_work_on_tracked_inputs(tmp_path, first, second, is_tracked, resumes):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "done.txt", first) as output:
        output.claim("a", is_tracked)
        (output.work / "training-0.pt").touch()
        raise KeyboardInterrupt
    with output_folder(tmp_path, "done.txt", second) as output:
        assert output.claim("a", is_tracked) and (output.work / "training-0.pt").exists() == resumes


def test_a_mistake_leaves_no_folder_but_keeps_checkpoints(tmp_path):
    for name in ("empty", "trained"):
        with pytest.raises(InputError), output_folder(tmp_path / name, "done.txt") as output:
            output.claim("a")
            if name == "trained":
                write_text(output.work / "training-0.pt", "")
            raise InputError
    assert [path.name for path in tmp_path.iterdir()] == ["trained"]
    assert (output.work / "training-0.pt").exists()


keys = st.sampled_from(["a", "b", "a.b", "0", "", "$array", 0, 1])
arrays = st.lists(st.integers(0, 9), max_size=3).map(np.array)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | arrays,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(values)
def test_stored_values_come_back_as_they_were(value):
    value = {"a.b": np.arange(2), "a": {"b": np.arange(3)}, "value": value}
    stored = {}
    text = json.dumps(encode(value, stored), allow_nan=False)
    assert repr(decode(json.loads(text), stored)) == repr(value)


def test_only_marked_classes_are_stored_or_rebuilt():
    with pytest.raises(TypeError, match="a DataFrame cannot be stored"):
        encode({"table": pd.DataFrame()}, {})
    with pytest.raises(KeyError):
        decode({"$part": "Path", "parameters": {}, "fitted": {}}, {})


@dataclass
class Settings:
    epochs: Count | None = None
    share: Share = 0.5
    preset: Preset = "default"
    blocks: tuple[Count, ...] = (1,)


@pytest.mark.parametrize(
    ("name", "good", "bad", "wording"),
    [
        ("epochs", np.int64(3), [0, 1.5, True, "3"], "a whole number of 1 or more"),
        ("share", 0, [1, float("nan"), None], "a number from 0 to below 1"),
        ("preset", "paper", ["Paper", ["paper"]], "one of default, paper"),
        ("blocks", [1, 2], [1, [1, 0], "12"], "a list"),
    ],
)
def test_parameters_are_held_to_their_types(name, good, bad, wording):
    check_parameters(Settings(**{name: good}))
    for value in bad:
        with pytest.raises(InputError, match=f"{name} is .* must be {wording}"):
            check_parameters(Settings(**{name: value}))
