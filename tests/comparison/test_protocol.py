from dataclasses import replace

import numpy as np
import pytest

import boldkit
from boldkit.comparison.protocol import plan
from boldkit.errors import InputError
from boldkit.evaluation.description import positive_class
from boldkit.sampling import labelled
from boldkit.study import Study


@pytest.fixture(scope="module")
def study(manifest):
    return boldkit.load_study(manifest)


def changed(study, people=None, **columns):
    scans = []
    for row, scan in enumerate(study):
        labels = {**scan.labels, **{name: values(row) for name, values in columns.items()}}
        scans.append(
            replace(scan, labels=labels, participant_id=people(row) if people else scan.participant_id)
        )
    return labelled(Study(scans), "group")


def never_split(protocol, names):
    names = np.array(names)
    return all(not set(names[split.train]) & set(names[split.test]) for split in protocol.splits)


def test_each_repeat_tests_everyone_once_in_new_folds(study):
    protocol = plan(changed(study), folds=4, repeats=2)
    first, second = ([split.test.tolist() for split in protocol.splits if split.repeat == n] for n in (1, 2))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(24))
    assert sorted(first) != sorted(second)


def test_families_stay_together_unasked_and_someone_without_one_stands_alone(study):
    with pytest.warns(boldkit.BoldkitWarning, match="4 samples have no family_id"):
        protocol = plan(changed(study, family_id=lambda row: str(row // 4) if row < 20 else None))
    assert len(set(protocol.samples.groups)) == 5 + 4
    assert never_split(protocol, [row // 4 if row < 20 else row for row in range(24)])


def test_a_scan_filed_under_two_people_is_never_split(study):
    twins = [
        replace(scan, participant_id=f"copy-{row}", name=f"copy-{row}") for row, scan in enumerate(study)
    ]
    assert never_split(plan(labelled(Study([*study, *twins]), "group")), [*range(24)] * 2)


def test_runs_may_split_a_person_only_if_the_target_changes_within_people(study):
    runs = {"run": lambda row: str(row // 8)}
    changing = plan(changed(study, lambda row: f"sub-{row % 3}", **runs), groups="run")
    assert len(changing.splits) == 3
    with pytest.raises(InputError, match="trait"):
        plan(changed(study, lambda row: f"sub-{row % 8}", **runs), groups="run")


def test_one_person_needs_runs(study):
    samples = changed(study, lambda row: "sub-01", run=lambda row: str(row // 6))
    with pytest.raises(InputError, match='groups="run"'):
        plan(samples)
    assert [len(split.train) for split in plan(samples, leave_out="run").splits] == [18] * 4


def test_runs_are_left_out_even_if_someone_has_only_one(study):
    samples = changed(study, lambda row: f"sub-{row % 3 if row else 9}", run=lambda row: str(row // 8))
    assert [len(split.train) for split in plan(samples, leave_out="run").splits] == [16] * 3


def test_someone_scanned_at_two_sites_is_not_trained_on_while_tested(study):
    protocol = plan(changed(study, lambda row: f"sub-{row % 22}"), leave_out="site")
    assert [len(split.train) for split in protocol.splits] == [14, 16, 14]
    assert never_split(protocol, protocol.study.participant_ids)


def test_a_class_that_one_site_holds_alone_is_refused_before_training(study):
    with pytest.raises(InputError, match="no 'patient' to train on"):
        plan(changed(study, group=lambda row: "patient" if row < 4 else "control"), leave_out="site")


def test_smaller_training_shares_are_nested_and_stratified(study):
    protocol = plan(changed(study), folds=3)
    quarter, half, whole = (protocol.training_part(protocol.splits[0], share) for share in (0.25, 0.5, 1))
    assert set(quarter) < set(half) < set(whole) == set(protocol.splits[0].train)
    assert np.bincount(protocol.samples.targets[quarter]).tolist() == [2, 2]


def test_the_positive_class_is_not_the_controls():
    pairs = [["autism", "control"], ["control", "patient"], ["0", "1"]]
    assert [positive_class(classes, None) for classes in pairs] == [0, 1, 1]
    assert positive_class(["1", "2"], "1") == 0
