"""Estimates, and refusing early what cannot fit."""

import numpy as np
import pytest

import boldkit
from boldkit.models import costs
from boldkit.models.costs import Cost, Size, announce, cost_of, processes_that_fit
from boldkit.study import store


def test_cost_grows_with_people_regions_and_candidates():
    def cost(people, regions, **parameters):
        model = boldkit.make_model("tangent", "classification", **parameters)
        return cost_of(model, Size(people, 200 * people, regions, regions))

    assert 8 < cost(7000, 400).seconds / cost(700, 400).seconds < 30
    assert cost(700, 1000).memory > 4 * 700 * 499_500 > cost(700, 400).memory
    assert cost(700, 400, penalty=[1, 10]).seconds > 2 * cost(700, 400).seconds


def test_only_long_work_is_announced_with_what_would_cut_it(monkeypatch):
    said = []
    monkeypatch.setattr(costs.console, "print", said.append)
    announce({"a": [Cost(3, 1e9, "Less")]})
    announce({"a": [Cost(3, 1e9, "Less")] * 2, "b": [Cost(600, 2e9, "Fewer scans")] * 2, "mine": [None]}, 2)
    assert said == [
        "Estimate: about 10 minutes and 4.0 GB, besides mine, most of it for b. Fewer scans would cut it."
    ]


def test_jobs_heed_the_memory_that_slurm_granted(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2048")
    assert [processes_that_fit([Cost(1, size, "")], 8) for size in (1e8, 1e9, 1e10)] == [8, 2, 1]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("tangent", {"target": "y"}, "needs at least.*GB for 4 scans of 900"),
        ("tfa", {"parameters": {"n_factors": 501}}, "500"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_scan_is_prepared(model, options, cause, tmp_path, monkeypatch):
    for person in range(4):
        np.save(
            tmp_path / f"{person}.npy", np.random.default_rng(person).normal(size=(1000, 900)).astype("f")
        )
    rows = "".join(f"p{n}\t{n}.npy\t2\t{'ab'[n % 2]}\n" for n in range(4))
    (tmp_path / "scans.tsv").write_text(f"participant_id\tpath\ttr\ty\n{rows}")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    monkeypatch.setattr(store, "write_scan", lambda *_: pytest.fail("a scan was prepared"))
    with pytest.raises(boldkit.InputError, match=cause):
        boldkit.fit(model, tmp_path / "scans.tsv", tmp_path / "out", **options)


@pytest.mark.parametrize(("model", "count"), [("dmfa-svm", "n_factors"), ("tangent", "n_regions")])
def test_a_count_that_is_no_number_is_refused_by_name(model, count, tiny_manifest, tmp_path):
    with pytest.raises(boldkit.InputError, match=count):
        boldkit.fit(model, tiny_manifest, tmp_path / "out", target="group", parameters={count: "abc"})
