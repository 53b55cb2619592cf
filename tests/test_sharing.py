"""Exports, bundles on the hub, transfer between studies, and the BIDS App."""

import hashlib
import json
import shutil
import threading
from contextlib import nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import ModelCard, constants, file_download, utils

import boldkit
from boldkit.core.influence import leverage
from boldkit.geometry import Atlas
from boldkit.loading import as_study
from boldkit.loading.request import Request
from boldkit.sampling import labelled
from boldkit.study import Study
from boldkit.workflows.redraw import redraw_report
from tests.quick_settings import QUICK
from tests.specimens import STORED
from tests.traces import traces

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
COMMIT = "c" * 40
PRETRAINING = {key: value for key, value in QUICK["tff"].items() if key != "epochs"}


@pytest.fixture(scope="module")
def study(tiny_manifest):
    return boldkit.load_study(tiny_manifest)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, study):
    folder = tmp_path_factory.mktemp("bundle")
    boldkit.fit("tangent", study[:10], folder, target="group", parameters={"n_regions": 6})
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory, bundle):
    folder = tmp_path_factory.mktemp("exported")
    boldkit.export(bundle, folder, licence="CC-BY-4.0")
    return folder


def relabelled(study, **columns):
    rows = pd.DataFrame(columns).to_dict("records")
    return Study(replace(scan, labels={**scan.labels, **row}) for scan, row in zip(study, rows, strict=True))


def test_an_export_knows_its_training_scans_under_other_names(exported, study):
    assert sorted(file.name for file in exported.glob("[!.]*")) == [
        "README.md",
        "atlas.nii.gz",
        "model.json",
        "regions.tsv",
        "weights.safetensors",
    ]
    assert traces(exported, study[:10]) == []
    renamed = Study(replace(scan, participant_id=f"p{n}", origin="elsewhere") for n, scan in enumerate(study))
    with pytest.raises(boldkit.InputError, match="trained on 10 of these people"):
        boldkit.evaluate(exported, renamed)
    with pytest.warns(boldkit.BoldkitWarning, match="trained on 10 of these 12 samples"):
        boldkit.predict(exported, renamed)


def test_the_card_gives_scores_beside_controls_and_a_licence(bundle, study, tmp_path, cli):
    found = boldkit.compare(study, "group", ["tangent"], tmp_path / "cv", folds=2, jobs=1)
    done = cli(
        "export", bundle, "--out", tmp_path / "x", "--scores", tmp_path / "cv", "--license", "Ask: <us>"
    )
    assert done.status == 0 and "salted hash" in done.out
    card = ModelCard.load(tmp_path / "x" / "README.md")
    auc = found.scores.query("model == 'tangent' and metric == 'auc'")["value"].item()
    assert card.data.license == "other" and "Ask: \\<us\\>" in card.text
    assert f"| {auc:.2f} (" in card.text and "| constant |" in card.text and "10 people" in card.text
    assert traces(tmp_path / "x", study[:10]) == []
    adjusted = boldkit.make_model("tangent", "classification", adjust="age").fit(study, study.labels["group"])
    with pytest.raises(boldkit.InputError, match="another adjustment"):
        boldkit.export(adjusted, tmp_path / "y", scores=tmp_path / "cv")
    other = boldkit.make_model("tangent", "regression").fit(study, labelled(study, "age").y)
    other.target_ = {"column": "age"}
    with pytest.raises(boldkit.InputError, match="scores group, and this model predicts age"):
        boldkit.export(other, tmp_path / "y", scores=tmp_path / "cv")


def test_an_export_never_lands_among_other_files(bundle, exported, tmp_path):
    with pytest.raises(boldkit.InputError, match="bundle itself"):
        boldkit.export(bundle, bundle, overwrite=True)
    with pytest.raises(boldkit.InputError, match=r"cohort\.tsv.*shared too"):
        boldkit.export(exported, shutil.copytree(bundle, tmp_path / "a"), overwrite=True)
    again = shutil.copytree(exported, tmp_path / "b")
    with pytest.raises(boldkit.InputError, match="overwrite"):
        boldkit.export(bundle, again, licence="mit")
    boldkit.export(bundle, again, licence="mit", overwrite=True)
    assert ModelCard.load(again / "README.md").data.license == "mit"


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("roi-svm", {"kernel": "rbf"}, "RBF kernel.*kernel=linear"),
        ("tangent", {"adjust": "hand"}, "rarest value of hand is one person"),
        ("covariates", {"columns": "hand"}, "rarest value of hand is one person"),
    ],
)
def test_what_rests_on_one_participant_is_refused(name, parameters, cause, study, tmp_path):
    study = relabelled(study, hand=["left", *["right"] * 11])
    model = boldkit.make_model(name, "classification", **parameters).fit(study, labelled(study, "group").y)
    with pytest.raises(boldkit.InputError, match=cause):
        boldkit.export(model, tmp_path / "x")
    assert not (tmp_path / "x").exists()


def noise(count=40, **columns):
    return relabelled(as_study(list(np.random.default_rng(0).normal(size=(count, 40, 5)))), **columns)


PLACES = np.arange(40)
AGES = 20 + PLACES * 7 % 40


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"age": AGES, "scanner_upgrade": 2 - (PLACES == 3)}, "rarest value of scanner_upgrade is one"),
        (
            {"dose": np.where(PLACES == 3, 900, AGES), "age": AGES[::-1]},
            "extreme or rare value of dose rests",
        ),
        ({"dose": np.select([PLACES == 3, PLACES == 4], [50, 5], 0)}, "value of dose rests on one person"),
        (
            {"age": AGES, "smokes": PLACES < 20, "drinks": PLACES < 21},
            "combination of smokes and drinks rests",
        ),
        ({"treated": (PLACES % 2) * (PLACES > 1)}, "combination of treated and the target rests"),
        ({"age": AGES, "smokes": PLACES < 20, "drinks": PLACES % 4 < 2, "twin": PLACES < 2}, None),
    ],
)
def test_covariates_that_single_out_a_person_stop_the_export(columns, cause, tmp_path):
    study = noise(**{name: values.astype(int).astype(str) for name, values in columns.items()})
    model = boldkit.make_model("tangent", "classification", adjust=list(columns)).fit(study, PLACES % 2)
    with pytest.raises(boldkit.InputError, match=cause) if cause else nullcontext():
        boldkit.export(model, tmp_path)
    assert (tmp_path / "model.json").exists() == (cause is None)


def test_an_extreme_target_stops_the_export(tmp_path):
    model = boldkit.make_model("tangent", "regression").fit(noise(age=AGES), np.where(PLACES, AGES, 400))
    with pytest.raises(boldkit.InputError, match="value of the target rests on one person"):
        boldkit.export(model, tmp_path)


def test_leverage_counts_a_persons_scans_together():
    people, few = np.repeat(np.arange(20), 5), np.arange(100)[:, None] < 6
    assert leverage({"few": few}, people)[0] == pytest.approx(5 / 6)
    assert leverage({"few": few}, np.arange(100))[0] == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("name", "task", "more"),
    [("hmm", None, {}), ("dmfa", None, {"n_factors": 4, "epochs": 0}), ("state-ridge", "classification", {})],
)
@pytest.mark.parametrize("visitors", [1, 12])
def test_a_brain_state_of_one_person_stops_the_export(name, task, more, visitors, tmp_path):
    series = np.random.default_rng(0).normal(size=(12, 80, 6))
    series[:visitors, 20:60] += 6 * np.random.default_rng(1).normal(size=(visitors, 40, 1))
    model = boldkit.make_model(name, task, n_states=2, **more).fit(list(series), np.arange(12) % 2)
    with pytest.raises(boldkit.InputError, match=r"state \d rests") if visitors == 1 else nullcontext():
        boldkit.export(model, tmp_path)
    assert (tmp_path / "model.json").exists() == (visitors > 1)


def test_a_stimulus_of_one_person_stops_the_export(tmp_path):
    model = boldkit.DMFA(n_factors=3, epochs=0, stimulus="film").fit(noise(6, film=list("abbbbb")))
    with pytest.raises(boldkit.InputError, match="The film 'a' rests on one person"):
        boldkit.export(model, tmp_path)


def test_a_released_bundle_whose_covariates_cannot_be_checked_is_not_exported(tmp_path):
    with pytest.raises(boldkit.InputError, match="too old to record whether medicated"):
        boldkit.export(STORED / "0.2.0/series/tangent-one-medicated", tmp_path)


def test_a_model_of_one_person_needs_consent_and_says_so(study, tmp_path):
    model = boldkit.TFA(n_factors=3).fit(study[:1])
    with pytest.raises(boldkit.InputError, match="training set is one person"):
        boldkit.export(model, tmp_path)
    boldkit.export(model, tmp_path, allow_single=True)
    assert "training set is one person" in (tmp_path / "README.md").read_text()
    assert "Reconstruction" not in redraw_report(tmp_path).read_text()


def test_a_cluster_of_one_person_is_not_exported(tmp_path):
    series = np.random.default_rng(0).normal(size=(6, 30, 8))
    series[0, :5] += 30
    model = boldkit.DMFA(n_factors=4, epochs=0).fit(list(series))
    assert model.clusters_["cluster"].tolist() == [0, 1, 1, 1, 1, 1]
    centres = boldkit.export(model, tmp_path).chain_.initial_clusters.centres
    np.testing.assert_array_equal(centres, model.chain_.initial_clusters.centres[[1, 1]])


@pytest.mark.parametrize("name", ["tff", "dmfa", "ntfa", "best"])
def test_a_released_bundle_can_be_exported(name, tmp_path):
    old = min(STORED.glob(f"*/*/{name}*/model.json")).parent
    boldkit.export(old, tmp_path, allow_single=True)
    text = (tmp_path / "model.json").read_text()
    assert "sub-0" not in text and "slices_." not in text and "preview_." not in text


def forget_sessions():
    """Before 1.0, the hub's client reads HF_HUB_OFFLINE once for each session."""
    getattr(utils, "reset_sessions", lambda: None)()


@pytest.fixture
def hub(exported, tmp_path, monkeypatch):
    """A stand-in that serves lab/model. Yields its files, which a test may alter."""
    files = {file.name: file.read_bytes() for file in exported.glob("[!.]*")}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, owner, name, _, revision, file = self.path.split("/")
            faults = {
                "RepoNotFound": (owner, name) != ("lab", "model"),
                "RevisionNotFound": revision not in ("main", "v1", COMMIT),
                "EntryNotFound": file not in files,
            }
            fault = next((code for code, holds in faults.items() if holds), None)
            content = b"" if fault else files[file]
            self.send_response(404 if fault else 200)
            headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
            for key, value in ({"X-Error-Code": fault} if fault else headers).items():
                self.send_header(key, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # older releases copy it on import
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert file_download.hf_hub_url("lab/model", "model.json").startswith(address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        forget_sessions()
        yield files
        server.shutdown()


def test_a_bundle_on_the_hub_is_cached_and_then_works_offline(
    hub, bundle, study, tiny_manifest, tmp_path, cli, monkeypatch
):
    expected = boldkit.predict(bundle, study)
    pd.testing.assert_frame_equal(boldkit.predict("hf:lab/model@v1", study), expected)
    hub.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    forget_sessions()
    assert cli("predict", "hf:lab/model@v1", tiny_manifest, "--out", tmp_path / "p.tsv").status == 0
    assert pd.read_csv(tmp_path / "p.tsv", sep="\t")["predicted"].tolist() == expected["predicted"].tolist()
    assert cli("report", "hf:lab/model@v1", "--out", tmp_path / "page").status == 0
    assert "tangent" in (tmp_path / "page" / "report.html").read_text()
    with pytest.raises(boldkit.InputError, match="not in the cache, and HF_HUB_OFFLINE is set"):
        boldkit.load("hf:lab/other")


@pytest.mark.parametrize(
    ("name", "file", "change", "cause"),
    [
        ("lab/modle", None, None, "not on the hub, or is private"),
        ("lab/model@v2", None, None, "no revision 'v2'"),
        ("lab/a/b", None, None, "hf:owner/name"),
        ("lab/model", "weights.safetensors", None, "has no weights.safetensors"),
        ("lab/model", "weights.safetensors", lambda content: content[:-9], "cut short"),
        ("lab/model", "model.json", lambda content: content[:-9], "cut short"),
        ("lab/model", "model.json", lambda content: content.replace(b"patient", b"Patient"), "altered"),
        ("lab/model", "model.json", lambda content: content.replace(b'version": 3', b'version": 9'), "newer"),
    ],
)
def test_a_bad_bundle_on_the_hub_names_its_cause(hub, name, file, change, cause):
    if file and (content := hub.pop(file)) and change:
        hub[file] = change(content)
    with pytest.raises(boldkit.InputError, match=cause):
        boldkit.load(f"hf:{name}")


def slabs(edges, shift=0):
    """An atlas whose regions are slabs between those edges."""
    labels = np.searchsorted(edges, np.arange(24), side="right").astype(np.int16)
    affine = np.eye(4)
    affine[0, 3] = shift
    return Atlas.read(nib.Nifti1Image(np.tile(labels[:, None, None], (1, 2, 2)), affine))


@pytest.fixture(scope="module")
def fine():
    """Series of 12 regions, each pair of which is one of the 6 that the model is pre-trained on."""
    series = np.random.default_rng(0).normal(size=(16, 24, 12))
    coarse = series.reshape(16, 24, 6, 2).mean(axis=3)
    start = boldkit.TFF(**PRETRAINING, atlas=slabs(range(0, 24, 4))).fit(list(coarse[:8]))
    return start, list(series[8:]), list(coarse[8:]), np.arange(8) % 2


def test_series_of_another_atlas_are_read_through_the_overlap(fine, tmp_path):
    start, series, coarse, y = fine
    with pytest.warns(boldkit.BoldkitWarning, match="12 regions are not the 6.*overlap"):
        mapped = boldkit.TFFClassifier(init=start, epochs=1, atlas=slabs(range(0, 24, 2))).fit(series, y)
    mapped.save(tmp_path)
    expected = boldkit.TFFClassifier(init=start, epochs=1).fit(coarse, y).transform(coarse)
    found = boldkit.load(tmp_path).transform(series)
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99
    assert len(mapped.explain(series).regions) == 6


def test_an_atlas_with_as_many_regions_in_another_order_is_not_taken_for_the_same(fine):
    start, _, coarse, y = fine
    turned = replace(start.get_atlas(), volume=7 - start.get_atlas().volume)
    study = as_study([one[:, ::-1] for one in coarse])
    space = boldkit.TFFClassifier(init=start, epochs=1, atlas=turned).fit(study, y).masker_.space
    np.testing.assert_allclose(space.signal(study[0]), study[0].signal()[:, ::-1], rtol=1e-5)


def test_what_cannot_be_mapped_says_why(fine, study):
    start, series, coarse, y = fine
    unplaced = boldkit.TFF(**PRETRAINING).fit(coarse)
    for init, atlas, cause in [
        (start, None, "give the `atlas` that has the series' labels"),
        (start, slabs(range(0, 24, 2), shift=20), "reaches only 1"),
        (unplaced, slabs(range(0, 24, 2)), "does not know where its own lie"),
        (boldkit.TFF(**PRETRAINING).fit(study[:4]), None, "pre-trained on whole images"),
    ]:
        with pytest.raises(boldkit.InputError, match=cause):
            boldkit.TFFClassifier(init=init, atlas=atlas).fit(series, y)


def test_an_exported_model_is_fine_tuned_at_another_tr_and_grid(study, tmp_path):
    boldkit.export(start := boldkit.TFF(**PRETRAINING).fit(study), tmp_path / "start")
    other = boldkit.load_study(
        boldkit.simulate_study(tmp_path / "b", n_people=6, n_frames=24, voxel_size=20, seed=1)
    )
    other = Study(replace(scan, tr=0.7) for scan in other)
    with pytest.warns(boldkit.BoldkitWarning) as caught:
        parameters = {"init": str(tmp_path / "start"), "epochs": 1}
        model = boldkit.fit("tff", other, tmp_path / "tuned", target="group", parameters=parameters)
    said = " ".join(str(one.message) for one in caught)
    assert "these scans have 0.7 s" in said and "interpolated onto the model's grid" in said
    assert model.masker_.space.grid == start.masker_.space.grid and model.repetition_times_ == [0.7]
    assert model.predict_proba(other).std(axis=0).min() > 0


def test_the_bids_app_prepares_each_participant_once_and_compares_the_group(
    tiny_manifest, study, tmp_path, cli, monkeypatch
):
    data, out, searches, survey = tiny_manifest.parent, tmp_path / "out", [], Request.survey
    monkeypatch.setattr(Request, "survey", lambda self: searches.append(self) or survey(self))
    first, second = (person.removeprefix("sub-") for person in study.participant_ids[:2])
    done = cli(
        data, out, "participant", "--participant_label", first, second, "--n_cpus", 1, "--skip_bids_validator"
    )
    assert done.status == 0 and [one.name for one in sorted(out.glob("sub-*"))] == list(
        study.participant_ids[:2]
    )
    assert len(searches) == 1
    assert json.loads((out / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    assert (
        cli(data, out, "group", "--target", "group", "--models", "tangent", "--folds", 2, "--jobs", 1).status
        == 0
    )
    (frames,) = out.glob(f"sub-{first}/scans/*/frames.npy")
    assert frames.samefile(out / "group" / "study" / "scans" / frames.parent.name / "frames.npy")
    expected = boldkit.compare(data, "group", ["tangent"], folds=2, jobs=1).scores["value"]
    np.testing.assert_allclose(
        boldkit.load_comparison(out / "group" / "comparison").scores["value"], expected, atol=1e-5
    )
    ignored = [path for line in (out / ".bidsignore").read_text().split() for path in out.glob(line[1:])]
    assert {*out.glob("sub-*/[!.]*"), out / "group"} == set(ignored)
    refused = cli("bids", out, data, "group")
    assert refused.status == 2 and "another data set" in refused.err
