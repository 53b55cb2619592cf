import numpy as np
import pytest

from benchmarks.intervals import rates
from boldkit.scoring.intervals import holm
from boldkit.scoring.tables import Scored, score_tables


def right_or_wrong(observed, right):
    return np.eye(2)[np.where(right, observed, 1 - observed)][None]


def accuracy(table):
    return table[table["metric"] == "accuracy"].iloc[0]


def test_intervals_cover_chance_in_null_studies():
    covered = rates("balanced", 0, 80)["covered"]
    assert 0.88 <= covered["balanced_accuracy"] < 1
    assert 0.88 <= covered["auc"] < 1


def test_copies_of_a_group_do_not_narrow_its_interval():
    observed, right = np.arange(40) % 2, np.arange(40) % 5 > 0

    def width(copies, groups, metric="accuracy"):
        outputs = {"model": right_or_wrong(np.tile(observed, copies), np.tile(right, copies))}
        scores, _ = score_tables(Scored(np.tile(observed, copies), groups, outputs, 1), 0)
        row = scores.set_index("metric").loc[metric]
        return row["high"] - row["low"]

    copied, single = np.tile(np.arange(40), 9), np.arange(40)
    assert np.isclose(width(9, copied, "brier"), width(1, single, "brier"))
    assert width(9, copied) == pytest.approx(width(1, single), rel=0.01)  # the prior weighs one sample
    assert width(9, np.arange(360)) < width(1, np.arange(40)) / 2


def test_a_perfect_score_still_has_a_doubt():
    observed = np.arange(20) % 2
    scores, _ = score_tables(Scored(observed, np.arange(20), {"model": right_or_wrong(observed, True)}, 1), 0)
    assert accuracy(scores)["value"] == 1
    assert accuracy(scores)["low"] == pytest.approx(0.025 ** (1 / 20), abs=0.05)  # the exact binomial bound


def test_six_patients_who_were_all_found_leave_much_doubt():
    observed = 1 * (np.arange(100) < 6)
    scores, _ = score_tables(
        Scored(observed, np.arange(100), {"model": right_or_wrong(observed, True)}, 1), 0
    )
    lows = scores.set_index("metric")["low"]
    assert lows["recall"] == pytest.approx(0.025 ** (1 / 6), abs=0.1)
    assert lows["specificity"] > 0.94


@pytest.mark.parametrize("design", ["94 against 6", "sites left out"])
def test_hard_designs_cover_chance_and_still_find_an_effect(design):
    null = rates(design, 0, 40)
    assert null["covered"].min() >= 0.9
    assert null["rejected"].max() <= 0.1
    assert rates(design, 3.0, 5).loc["auc", "rejected"] >= 0.8


def test_p_values_agree_with_the_intervals_and_are_adjusted_once_for_each_pair():
    place = np.arange(200)
    rights = {"a": place < 150, "b": place < 132, "c": place >= 62}
    outputs = {name: right_or_wrong(place % 2, right) for name, right in rights.items()}
    table = score_tables(Scored(place % 2, place, outputs, 1), 0)[1].query("metric == 'accuracy'")
    assert ((table["p"] < 0.05) == (table["verdict"] != "cannot tell apart")).all()
    assert table["p_adjusted"].min() == pytest.approx(3 * table["p"].min())
    assert holm(np.array([0.04, 0.01, 0.03])).tolist() == pytest.approx([0.06, 0.03, 0.06])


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
    assert set(differences.query("model == 'near' and metric != 'r'")["verdict"]) == {"better"}


def test_a_persons_scans_are_averaged_before_scoring():
    probabilities = np.array([[[0.4, 0.6], [0.4, 0.6], [1.0, 0.0], [0.1, 0.9]]])
    people = np.array([0, 0, 0, 1])
    scored = Scored(people, people, {"model": probabilities}, 1).averaged(people)
    assert accuracy(score_tables(scored, 0)[0])[["value", "n"]].tolist() == [1, 2]
