import numpy as np

from benchmarks.intervals import coverage, population
from boldkit.scoring.tables import Scored, score_tables


def right_or_wrong(observed, right):
    return np.eye(2)[np.where(right, observed, 1 - observed)][None]


def accuracy(table):
    return table[table["metric"] == "accuracy"].iloc[0]


def test_intervals_cover_chance_in_null_studies():
    covered = coverage("tangent", population(100, frames=20, regions=5), 80, people=20, folds=3)
    assert 0.88 <= covered["balanced_accuracy"] < 1
    assert 0.88 <= covered["auc"] < 1


def test_copies_of_a_group_do_not_narrow_its_interval():
    observed, right = np.arange(40) % 2, np.arange(40) % 5 > 0

    def width(copies, groups):
        outputs = {"model": right_or_wrong(np.tile(observed, copies), np.tile(right, copies))}
        row = accuracy(score_tables(Scored(np.tile(observed, copies), groups, outputs, 1), 0)[0])
        return row["high"] - row["low"]

    assert np.isclose(width(9, np.tile(np.arange(40), 9)), width(1, np.arange(40)))
    assert width(9, np.arange(360)) < width(1, np.arange(40)) / 2


def test_a_perfect_score_still_has_a_doubt():
    observed = np.arange(20) % 2
    scores, _ = score_tables(Scored(observed, np.arange(20), {"model": right_or_wrong(observed, True)}, 1), 0)
    assert accuracy(scores)["value"] == 1
    assert 0.8 < accuracy(scores)["low"] < 0.85


def test_pairing_tells_apart_models_whose_own_intervals_overlap():
    place = np.arange(200)
    observed = place % 2
    rights = {"good": place < 140, "worse": place < 126, "other": place >= 62}
    outputs = {name: right_or_wrong(observed, right) for name, right in rights.items()}
    scores, differences = score_tables(Scored(observed, place, outputs, 1), 0)
    scores = scores[scores["metric"] == "accuracy"].set_index("model")
    verdicts = differences[differences["metric"] == "accuracy"].set_index(["model", "other"])["verdict"]
    assert scores.loc["worse", "high"] > scores.loc["good", "value"]
    assert verdicts["good", "worse"] == "better"
    assert verdicts["worse", "good"] == "worse"
    assert verdicts["good", "other"] == "cannot tell apart"


def test_a_smaller_error_is_better():
    observed = np.linspace(20, 60, 50)
    outputs = {"near": observed[None] + 1, "far": observed[None] + 9}
    _, differences = score_tables(Scored(observed, np.arange(50), outputs), 0)
    assert set(differences[differences["model"] == "near"]["verdict"]) == {"better"}


def test_a_persons_scans_are_averaged_before_scoring():
    probabilities = np.array([[[0.4, 0.6], [0.4, 0.6], [1.0, 0.0], [0.1, 0.9]]])
    people = np.array([0, 0, 0, 1])
    scored = Scored.of(people, people, people, {"model": probabilities}, 1)
    assert accuracy(score_tables(scored, 0)[0])[["value", "n"]].tolist() == [1, 2]
