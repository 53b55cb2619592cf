import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal, kl_divergence

from benchmarks.dmfa import objective_of
from benchmarks.factor_data import ellipsoid, study_of
from boldkit.factors.filtering import Observations, run_filter
from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.variational import Posteriors
from boldkit.training import seeded

seeds = st.integers(0, 2**31)


def draws(seed):
    rng = np.random.default_rng(seed)
    return lambda *shape: torch.tensor(rng.normal(size=shape))


@given(seeds)
def test_the_weights_posterior_solves_each_frames_own_system(seed):
    draw = draws(seed)
    factors, frames, prior = draw(7, 12), draw(5, 12), Normal(draw(5, 7), 0.5 * draw(5, 7))
    found = weight_posterior(frames @ factors.T, factors @ factors.T, prior, 0.7)
    precision = factors @ factors.T / 0.49 + torch.diag_embed(prior.std**-2)
    expected = torch.linalg.solve(precision, frames @ factors.T / 0.49 + prior.mean / prior.std**2)
    torch.testing.assert_close(found.mean, expected)
    torch.testing.assert_close(found.std, precision.diagonal(dim1=1, dim2=2) ** -0.5)


class LinearNetwork:
    def __init__(self, draw):
        self.step, self.loadings = 0.5 * draw(2, 2), draw(2, 3)

    def transition(self, states, stimuli):
        return Normal(states @ self.step + stimuli, torch.full_like(states, -0.5))

    def emission(self, states):
        return Normal(states @ self.loadings, torch.full_like(states @ self.loadings, -1.0))


@given(seeds)
def test_the_filter_and_smoother_are_exact_for_a_linear_model(seed):
    draw = draws(seed)
    network, factors, frames, stimuli = LinearNetwork(draw), draw(3, 9), draw(4, 9), draw(1, 4, 2)
    seen, first = torch.tensor([True, False, True, True]), draw(2)

    def cost(states):
        states = states.view(5, 2)
        scatter = factors.T @ factors * np.exp(-2) + 0.25 * torch.eye(9)
        of_frames = MultivariateNormal(states[1:] @ network.loadings @ factors, scatter).log_prob(frames)
        of_steps = network.transition(states[:-1], stimuli[0]).log_density(states[1:])
        return 0.5 * (states[0] - first).square().sum() - of_steps.sum() - of_frames[seen].sum()

    origin = torch.zeros(10, dtype=torch.float64)
    covariance = torch.autograd.functional.hessian(cost, origin).inverse()
    mean = -covariance @ torch.autograd.functional.jacobian(cost, origin)
    observed = Observations.of(
        (frames @ factors.T)[None], (factors @ factors.T)[None], 0.5, seen[None], stimuli
    )
    smoothed = run_filter(network, observed, first[None], torch.eye(2).double()[None]).smoothed()
    torch.testing.assert_close(smoothed.mean.flatten(), mean, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(smoothed.covariance[0, 2], covariance[4:6, 4:6], atol=1e-3, rtol=1e-3)


def test_rows_of_posteriors_follow_adam_and_the_others_stay():
    posteriors = Posteriors(Normal(torch.ones(3, 2), torch.zeros(3, 2)))
    plain = posteriors.values[1].clone().requires_grad_()
    adam = torch.optim.Adam([plain], 0.1, betas=(0.8, 0.99))
    for _ in range(5):
        posteriors.take(torch.tensor([1])).divergence().sum().backward()
        posteriors.update(0.1)
        adam.zero_grad()
        Normal(*plain).divergence().sum().backward()
        adam.step()
    torch.testing.assert_close(posteriors.values[1], plain.detach())
    assert (posteriors.means[[0, 2]] == 1).all()


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    space, rng = ellipsoid(150), np.random.default_rng(0)
    study = study_of(tmp_path_factory.mktemp("noise"), space, rng.normal(size=(2, 12, len(space.voxels))))
    with seeded(0):
        return objective_of(study, n_factors=3, sequence_length=6, shared_factors=True, noise=1.0)


@pytest.fixture
def no_sampling(monkeypatch):
    monkeypatch.setattr(Normal, "sample", lambda self: self.mean)


def test_minibatches_add_up_to_the_whole_elbo(task, no_sampling):
    whole = task.losses(task.load([0, 1, 2, 3]), 1.0)
    one, three = task.losses(task.load([2]), 1.0), task.losses(task.load([0, 1, 3]), 1.0)
    for name, value in whole.items():
        torch.testing.assert_close((one[name] + 3 * three[name]) / 4, value, rtol=1e-4, atol=1e-5)


def test_reconstruction_and_weight_terms_are_those_of_the_dense_model(task, no_sampling):
    batch, network = task.load([1]), task.module.network
    terms, prior = task.losses(batch, 1.0), task.priors(batch)[1]
    factors = task.kernel.maps(task.kernel.confine(network.in_millimetres(task.module.shapes.means[0])))
    frames = next(task.sequences.rows([1]))[None]
    found = weight_posterior(frames @ factors.T, factors @ factors.T, prior, network.noise)
    weights = torch.distributions.Normal(found.mean, found.std)
    with seeded(0):
        density = torch.distributions.Normal(weights.sample([2000]) @ factors, network.noise).log_prob(frames)
    assert terms["reconstruction"].item() == pytest.approx(-density.sum(-1).mean().item(), abs=0.05)
    divergence = kl_divergence(weights, torch.distributions.Normal(prior.mean, prior.std))
    assert terms["kl_weights"].item() == pytest.approx(divergence.sum(-1).mean().item(), rel=1e-2)
