"""Python as a way in: samples, features, datasets, results, notebooks and messages."""

import ast
import inspect
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import boldkit
from boldkit.comparison.results import TABLES
from boldkit.errors import recorded_warnings, warn
from boldkit.readers.events import Event
from boldkit.terms import in_callers_terms

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


@pytest.fixture(scope="module")
def study(tiny_manifest):
    return boldkit.load_study(tiny_manifest)


@pytest.fixture(scope="module")
def events(study):
    blocks = tuple(Event(onset, 12.0, {"kind": kind}) for onset, kind in [(0.0, "a"), (20.0, "b")])
    return boldkit.samples(boldkit.Study(replace(scan, events=blocks) for scan in study), "kind", lag=0)


def test_samples_of_events_come_with_labels_and_groups(study, events):
    assert events.y.tolist() == ["a", "b"] * 12 and events.groups.tolist() == np.arange(12).repeat(2).tolist()
    whole = np.asarray(study[0])
    np.testing.assert_allclose(np.asarray(events.X[1]), (whole - whole.mean(axis=0))[10:16], atol=0.02)


def test_features_transform_and_map_back(study):
    features = boldkit.features.CorrelationFeatures(n_regions=5).fit(study[:8])
    assert features.transform(study[8:]).shape == (4, 10)
    found = features.to_brain(np.arange(10) == 0, study)
    assert found.edges.nlargest(1, "importance")[["region", "other"]].values.tolist() == [["1", "2"]]
    assert found.image.get_fdata().max() == 1


def test_windows_come_as_a_dataset(study, events):
    train = boldkit.WindowDataset(events, window=4, stride=2)
    windows, targets = next(iter(torch.utils.data.DataLoader(train, batch_size=4)))
    assert len(train) == 48 and targets.tolist() == [0, 0, 1, 1] and train.classes == ["a", "b"]
    np.testing.assert_array_equal(windows[3], train.geometry.view(study[0]).normalised(12, 16))
    held = boldkit.WindowDataset(events.X[1:2], 4, y=["b"], like=train)
    assert held[0][1] == 1 and held.geometry is train.geometry


def test_a_comparison_reopens_as_it_was_and_draws_itself(study, tmp_path):
    names = [f"{number:03}" if number else "=1" for number in range(12)]
    renamed = boldkit.Study(replace(s, participant_id=name) for s, name in zip(study, names, strict=True))
    settings = {"NA": {"n_regions": 6}}
    made = boldkit.compare(
        renamed, "group", "NA=tangent", tmp_path, folds=2, settings=settings, explain=True, jobs=1
    )
    opened = boldkit.load_comparison(tmp_path)
    for name in TABLES:
        if len(table := getattr(made, name)):
            pd.testing.assert_frame_equal(getattr(opened, name), table, check_dtype=False)
    np.testing.assert_array_equal(opened.maps["NA"].image.get_fdata(), made.maps["NA"].image.get_fdata())
    assert [label.get_text() for label in opened.plot().axes[0].get_yticklabels()][:1] == ["NA"]
    assert opened.plot("roc")._repr_png_().startswith(b"\x89PNG")
    assert "<img" in opened._repr_html_() and "<style" not in opened._repr_html_()
    with pytest.raises(boldkit.InputError, match="Choose from scores"):
        opened.plot("pie")


def test_studies_and_models_draw_themselves_with_labels_as_text(study):
    labels = np.where(study.labels["group"] == "patient", "<b>ill", "well")
    model = boldkit.make_model("stgcn", "classification", epochs=1, n_regions=6)
    assert "Not fitted" in model._repr_mimebundle_()["text/html"]
    page = model.fit(study, labels)._repr_mimebundle_()["text/html"]
    assert "<img" in page and "&lt;b&gt;ill" in page
    assert "&lt;i&gt;" in boldkit.Study([replace(study[0], labels={"note": "<i>"})])._repr_html_()


def test_redirected_training_logs_lines_and_tensorboard_gets_the_losses(tiny_manifest, cli, tmp_path):
    options = ["--set", "epochs=2", "--set", "n_regions=6", "--tensorboard", tmp_path / "logs"]
    done = cli("fit", "stgcn", tiny_manifest, "--target", "group", "--out", tmp_path / "model", *options)
    assert (
        re.search(r"^ST-GCN: epoch 2 of 2, loss [\d.]+$", done.err, re.MULTILINE) and "\x1b" not in done.err
    )
    logged = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("ST-GCN/loss")
    losses = [row["loss"] for row in boldkit.load(tmp_path / "model").history_["ST-GCN"]]
    assert [event.value for event in logged] == pytest.approx(losses)


def test_every_public_name_has_a_docstring_with_its_parameters():
    public = [getattr(boldkit, name) for name in boldkit.__all__]
    public += [getattr(boldkit.features, name) for name in boldkit.features.__all__]
    missing = [
        f"{value.__name__}({name})"
        for value in public
        if not (inspect.isclass(value) and issubclass(value, Exception))
        for name in inspect.signature(value).parameters
        if not re.search(rf"\b{name}\b", value.__doc__.partition("Args:")[2])
    ]
    assert missing == []


def test_misuse_is_told_in_the_callers_terms(study, tiny_manifest, cli, tmp_path):
    with pytest.raises(boldkit.InputError, match=r"^`folds` is 1"):
        boldkit.compare(study, "group", "tangent", folds=1)
    done = cli(
        "compare", tiny_manifest, "--target", "group", "--models", "tangent", "--folds", 1, "--out", tmp_path
    )
    assert "--folds is 1" in done.err
    with pytest.raises(boldkit.InputError, match="not fitted"):
        boldkit.predict(boldkit.make_model("tangent", "regression"), study)
    with pytest.raises(boldkit.InputError, match="needs a name"):
        boldkit.compare(study, "group", [boldkit.make_model("tangent", "regression")])
    assert in_callers_terms("my--out/a --out-takes.tsv") == "my--out/a --out-takes.tsv"


def test_no_message_keeps_a_flag_in_python():
    source, kept = Path(boldkit.__file__).parent, set()
    # Reports and the listing of `check` are read whichever way they were made.
    others = ("cli", "report", "terms.py", "findings.py", "__init__.py")
    for file in (file for file in source.rglob("*.py") if not set(file.parts[-3:]) & set(others)):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                kept |= set(re.findall(r"--[a-z-]+", in_callers_terms(node.value)))
    assert kept == {"--output-spaces"}  # which is fMRIPrep's


def test_a_block_that_fails_still_gives_its_warnings():
    with pytest.warns(boldkit.BoldkitWarning, match="why"), pytest.raises(KeyError), recorded_warnings():
        warn("why")
        raise KeyError
