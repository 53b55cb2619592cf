from dataclasses import replace

import numpy as np
import pytest

import boldkit
from boldkit import make_model
from boldkit.core.registry import model_names, name_of, spec_of
from boldkit.errors import InputError
from boldkit.loading import as_study
from boldkit.models.controls import acquisition_columns


@pytest.mark.parametrize("name", model_names())
def test_a_model_knows_its_name(name):
    assert {name_of(make_model(name, task, device="cpu")) for task in spec_of(name).tasks} == {name}


@pytest.mark.parametrize(
    ("arguments", "parameters", "message"),
    [
        (["tangnet"], {}, "no model 'tangnet'.*tangent"),
        (["tangent"], {}, "`target`"),
        (["dmfa", "regression"], {}, "dmfa-svm"),
        (["tangent", "regression"], {"alpha": 1}, "no parameter 'alpha'.*penalty"),
        (["tangent", "regression"], {"penalty": -1}, "above 0"),
    ],
)
def test_a_wrong_name_or_parameter_is_refused_with_the_right_ones(arguments, parameters, message):
    with pytest.raises(InputError, match=message):
        make_model(*arguments, **parameters)


def test_the_constant_control_is_at_chance_whichever_class_a_fold_has_more_of():
    scans = as_study(list(np.random.default_rng(0).normal(size=(3, 9, 3))))
    for labels in ("aab", "abb"):
        model = make_model("constant", "classification").fit(scans, list(labels))
        assert model.predict_proba(scans[:1]).tolist() == [[0.5, 0.5]]


def test_site_and_motion_are_told_by_their_names():
    (scan,) = as_study([np.random.default_rng(0).normal(size=(9, 3))])
    for site in ("site", "SITE_ID", "scanner"):
        wanted = [site, "mean_fd", "func_mean_fd", "fd_mean", "head_motion"]
        columns = [*wanted, "age", "emotion", "composite", "diagnosis"]
        scans = [
            replace(scan, participant_id=str(n), labels=dict.fromkeys(columns, str(n % 2))) for n in range(8)
        ]
        assert acquisition_columns(boldkit.Study(scans)) == wanted


def test_numbered_sites_are_names_and_an_unknown_one_is_average():
    scan = as_study([np.random.default_rng(0).normal(size=(9, 3))])[0]

    def at(sites):
        return [replace(scan, participant_id=str(n), labels={"site": site}) for n, site in enumerate(sites)]

    model = make_model("covariates", "regression").fit(at("123" * 8), [10.0, 40.0, 10.0] * 8)
    assert model.predict(at(["1", "2", "3", "4", None])) == pytest.approx([10, 40, 10, 20, 20], abs=0.1)
