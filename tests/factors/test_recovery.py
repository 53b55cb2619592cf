import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.factor_data import (
    ellipsoid,
    grouped_study,
    noisy,
    plant,
    source_maps,
    study_of,
    within_a_voxel,
)
from boldkit.loading import load_study
from boldkit.models.factors import DMFA, HTFA, NTFA, TFA
from boldkit.simulate.sources import simulate_sources


@pytest.mark.parametrize("model", [TFA(), HTFA(), NTFA(epochs=20)], ids=repr)
def test_ten_planted_centres_are_found(model, turning):
    model.set_params(n_factors=10).fit(turning.study)
    assert within_a_voxel(model.centers_, turning.centres, turning.space) >= 9
    assert 13 < np.median(model.widths_) < 23


def test_by_default_there_are_as_many_factors_as_sources(turning):
    assert len(TFA().fit(turning.study).centers_) == 10


def test_dmfa_finds_them_too(dmfa, turning):
    assert within_a_voxel(dmfa.centers_, turning.centres, turning.space) >= 9
    assert dmfa.noise_ == pytest.approx(0.5**0.5, rel=0.1)


def test_htfa_finds_fifty_centres_and_each_persons_own(tmp_path):
    space, rng = ellipsoid(8000), np.random.default_rng(0)
    centres, widths = plant(space, 50, (7, 11), rng)
    shifts = rng.normal(0, 1, (4, 50, 3))
    maps = [source_maps(space.coordinates, centres + shift, widths) for shift in shifts]
    study = study_of(tmp_path, space, [noisy(rng.standard_normal((80, 50)) @ own, 1, rng) for own in maps])
    model = HTFA(n_factors=50).fit(study[:3])
    assert within_a_voxel(model.centers_, centres, space) >= 45
    own = model.locate(study[3:])[["x", "y", "z"]].to_numpy()
    assert np.median(np.linalg.norm(own[:, None] - (centres + shifts[3]), axis=2).min(0)) < 0.5


VARIATIONAL = {"preset": "paper", "scaling": "voxel", "noise": 0.05, "batch_size": 10, "learning_rate": 0.003}
VARIATIONAL |= {"state_size": 13, "transition_width": 13, "emission_width": 19}


@pytest.mark.parametrize("form", [{}, VARIATIONAL], ids=["default", "variational"])
def test_dmfa_clusters_the_synthetic_design(form, tmp_path):
    study = load_study(simulate_sources(tmp_path, n_people=2, voxel_size=12, seed=1))
    truth = pd.read_csv(tmp_path / "truth" / "sequences.tsv", sep="\t")
    model = DMFA(n_factors=30, n_clusters=3, sequence_length=5, epochs=20, precision="bf16", **form)
    model.fit(study[:1])
    # No squared error is below zero, as it can seem to be once two like factors are rounded to bf16.
    floor = len(model.space_.voxels) * np.log(0.9 * model.noise_ * np.sqrt(2 * np.pi))
    assert not form or min(row["reconstruction"] for row in model.history_["DMFA"]) > floor
    assert model.clusters_["start"].tolist() == truth["start"].tolist()
    assert adjusted_rand_score(truth["group"], model.clusters_["cluster"]) >= 0.9
    assert adjusted_rand_score(truth["group"], model.clusters(study[1:])["cluster"]) >= 0.9


def test_ntfa_separates_groups_of_people_and_of_stimuli(tmp_path):
    study, _, _ = grouped_study(tmp_path, ellipsoid(1000, 6.0), np.random.default_rng(0))
    model = NTFA(n_factors=10, epochs=20).fit(study[:6])
    people = KMeans(2, n_init=10, random_state=0).fit(model.participant_embeddings_[["z0", "z1"]].to_numpy())
    assert adjusted_rand_score([0, 1] * 3, people.labels_) == 1
    new = model.embed(study[6:]).extras["participant_embeddings"][[0, -1]]
    assert people.predict(new).tolist() == people.labels_[:2].tolist()
    stimuli = model.stimulus_embeddings_
    found = KMeans(2, n_init=10, random_state=0).fit_predict(stimuli[["z0", "z1"]])
    assert adjusted_rand_score(stimuli["stimulus"].str[0], found) == 1


def test_dmfa_predicts_planted_dynamics_better_than_tfa_and_htfa(dmfa, turning):
    scores = [model(n_factors=10).fit(turning.study[:3]).score(turning.study[3:]) for model in (TFA, HTFA)]
    assert dmfa.score(turning.study[3:]) > max(scores) + 0.1


def test_the_predictive_bound_is_what_sampling_from_the_model_gives(turning):
    model, rng = TFA(n_factors=10).fit(turning.study[:3]), np.random.default_rng(0)
    scan = turning.study[3]
    frames = scan.signal() - scan.mean
    maps = source_maps(turning.space.coordinates, model.centers_, model.widths_)
    mean, log_std = model.weight_prior_
    drawn = rng.normal(mean, np.exp(log_std), (30, len(frames), 10)) @ maps
    expected = -np.square(frames / frames.std() - drawn).mean() / 8 - np.log(2 * np.sqrt(2 * np.pi))
    scores = model.evaluate([scan], noise=2.0).iloc[0]
    assert scores["log_likelihood"] == pytest.approx(expected, abs=0.003)
    left = model.reconstruct([scan])[0].get_fdata().reshape(-1, len(frames))[scan.voxels].T - scan.signal()
    assert scores["reconstruction_error"] == pytest.approx(np.square(left).mean() / frames.var(), rel=1e-3)


@pytest.mark.parametrize("model", [TFA(), HTFA(rounds=2), NTFA(epochs=3), DMFA(epochs=3)], ids=repr)
def test_real_scans_are_reconstructed_inside_their_slice(model, real_data):
    study = load_study(real_data / "haxby" / "scans.tsv")
    scores = model.fit(study[:2]).evaluate(study[2:3])
    assert 0.2 < scores["reconstruction_error"].item() < 0.85
    assert np.isfinite(scores["log_likelihood"].item())
    assert np.ptp(np.linalg.solve(study[0].grid.affine[:3, :3], model.centers_.T)[2]) < 1e-3
