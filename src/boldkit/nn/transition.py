"""DMFA's transition: linear regimes, a gated network that corrects them, and their exact likelihood."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.linear.markov import Decoded, decode
from boldkit.linear.regimes import Regimes, Regression
from boldkit.training import Objective, Schedule, Terms

_WINDOW = 24
# Both priors fade with the square root of the frames. They are given for this many.
_FRAMES, _SPARSITY, _DECAY = 2500, 0.002, 1.0


class Gated(nn.Module):
    """A proposal times a gate, so that two inputs can multiply."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.both = nn.Linear(inputs, 2 * width)

    def forward(self, values: Tensor) -> Tensor:
        proposal, gate = self.both(values).chunk(2, -1)
        return proposal * gate.tanh()


class SwitchingTransition(nn.Module):
    """Starts as `regimes`, which read the first of its inputs. It speaks in units of their errors."""

    weights: Tensor
    whitening: Tensor
    colouring: Tensor
    start: Tensor
    reads: Tensor
    gains: Tensor

    def __init__(self, regimes: Regimes, reads: np.ndarray, mends: np.ndarray, width: int) -> None:
        """`reads` and `mends` give each input, and each output, a gain. The network ignores those of 0."""
        super().__init__()
        n_states, _, size = regimes.weights.shape
        gains, output_gains = reads[reads > 0], mends[mends > 0]
        reads, mends = np.flatnonzero(reads), np.flatnonzero(mends)
        roots = np.linalg.inv(regimes.whitening)
        errors = np.einsum("s,sij,sik->jk", regimes.start, roots, roots)[np.ix_(mends, mends)]
        pooled, n_inputs = (
            output_gains[:, None] * np.linalg.cholesky(errors).T @ np.eye(size)[mends],
            len(reads),
        )
        self.register_buffer("reads", torch.tensor(reads), persistent=False)
        fixed = {
            "weights": regimes.weights,
            "whitening": regimes.whitening,
            "colouring": pooled,
            "gains": gains,
            "start": regimes.start,
        }
        for name, values in fixed.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.first, self.second = Gated(n_inputs, width), Gated(n_inputs + width, width)
        self.shared, self.own = (
            nn.Linear(2 * width, len(mends)),
            nn.Linear(2 * width + n_inputs, n_states * len(mends)),
        )
        for parameter in (*self.shared.parameters(), *self.own.parameters()):
            nn.init.zeros_(parameter)
        self.rescaling = nn.Parameter(torch.zeros(n_states, size))
        self.logits = nn.Parameter(torch.tensor(np.log(regimes.transitions), dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        """(frames, inputs) to each state's expected (frames, states, size)."""
        linear = torch.einsum("ti,sio->tso", inputs[:, : self.weights.shape[1] - 1], self.weights[:, :-1])
        # A scan may stray far beyond the training scans, where a network's products would run away.
        inputs = inputs[:, self.reads].clamp(-5, 5) * self.gains
        first = self.first(inputs)
        hidden = torch.cat([first, self.second(torch.cat([inputs, first], 1))], 1)
        by_state = self.own(torch.cat([hidden, inputs], 1)).unflatten(1, (len(self.start), -1)) / len(
            self.start
        )
        return linear + self.weights[:, -1] + (self.shared(hidden)[:, None] + by_state) @ self.colouring

    def connections(self) -> Tensor:
        """The summed lengths of each input's and output's weights, which as a penalty leave few above 0."""
        count = len(self.reads)
        inward = torch.cat([self.first.both.weight, self.second.both.weight[:, :count]])
        return (
            inward.norm(dim=0).sum()
            + self.shared.weight.norm(dim=1).sum()
            + self.own.weight.norm(dim=1).sum()
        )

    @property
    def whitened(self) -> Tensor:
        return self.whitening * self.rescaling.exp()[:, None]

    def log_densities(self, wanted: Tensor, means: Tensor) -> Tensor:
        whitening = self.whitened
        squares = torch.einsum("tsi,sio->tso", wanted[:, None] - means, whitening).square().sum(-1)
        volumes = whitening.diagonal(dim1=1, dim2=2).log().sum(1)
        return volumes - (squares + wanted.shape[1] * math.log(2 * math.pi)) / 2

    def decode(self, log_densities: Tensor, lengths: np.ndarray) -> Decoded:
        chain = (part.detach().cpu().double().numpy() for part in (self.start, self.logits.softmax(1)))
        return decode(log_densities.detach().cpu().numpy(), lengths, *chain)

    @torch.no_grad()
    def follow(self, data: Regression) -> tuple[np.ndarray, Decoded]:
        """Each state's expected (frames, states, size), and the states' probabilities."""
        inputs, wanted, usable = (
            torch.tensor(part, device=self.start.device) for part in (data.inputs, data.wanted, data.usable)
        )
        means = torch.cat([self(part) for part in inputs.float().split(4096)])
        return means.cpu().numpy(), self.decode(
            self.log_densities(wanted.float(), means) * usable[:, None], data.lengths
        )


class TransitionObjective(Objective):
    """The negative log likelihood in nats for each frame, with the states summed out."""

    name = "DMFA"
    mixed_precision = False
    module: SwitchingTransition

    def __init__(
        self, module: SwitchingTransition, train: Regression, held: Regression, batch_size: int
    ) -> None:
        self.module, self.train, self.held, self.batch_size = module, train, held, batch_size
        self.prior_strength = min(_FRAMES / len(train.wanted), 4) ** 0.5
        self.steps = int(np.clip(len(train.wanted) / (_WINDOW * batch_size), 25, 80))
        self.window = int(min(_WINDOW, np.median(train.lengths)))
        places = np.concatenate([np.arange(length)[::-1] for length in train.lengths])
        self.firsts = np.flatnonzero(places >= self.window - 1)

    def plan(self, rng: np.random.Generator) -> list[list[int]]:
        return list(rng.choice(self.firsts, (self.steps, self.batch_size)).tolist())

    def load(self, keys: Sequence[int]) -> list[Tensor]:
        rows = (np.array(keys)[:, None] + np.arange(self.window)).ravel()
        return [
            torch.from_numpy(part[rows]).float()
            for part in (self.train.inputs, self.train.wanted, self.train.usable)
        ]

    def losses(self, batch: Sequence[Tensor], progress: float) -> Terms:
        inputs, wanted, usable = batch
        logs = self.module.log_densities(wanted, self.module(inputs)) * usable[:, None]
        # It sets in slowly, or it would silence a network that has not begun to speak.
        prior = {
            "sparsity": _SPARSITY * self.prior_strength * min(10 * progress, 1) * self.module.connections()
        }
        if logs.shape[1] == 1:
            return {"prediction": -logs.mean()} | prior
        # With the states' posterior held fixed, the gradient is still that of the likelihood.
        decoded = self.module.decode(logs, np.full(len(logs) // self.window, self.window))
        shares, switches = (torch.from_numpy(part).to(logs) for part in (decoded.smoothed, decoded.switches))
        return {
            "prediction": -(shares * logs).sum() / len(logs),
            "switching": -(switches * self.module.logits.log_softmax(1)).sum() / len(logs),
        } | prior

    def validate(self, device: torch.device) -> dict[str, float]:
        likelihood = self.module.follow(self.held)[1].log_likelihood
        return {"validation_loss": -likelihood / max(int(self.held.usable.sum()), 1)}

    def optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        free = [self.module.logits, self.module.rescaling]
        others = [
            parameter
            for parameter in self.module.parameters()
            if all(parameter is not other for other in free)
        ]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": free, "weight_decay": 0.0}]
        return torch.optim.AdamW(
            groups, schedule.learning_rate, weight_decay=_DECAY * self.prior_strength, fused=True
        )
