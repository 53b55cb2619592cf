"""Vector autoregression, whose order and penalty are tuned on held-out stretches of frames.

Each component first follows its own past. Ridge regression on the past of all then mends what that leaves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boldkit.storable import storable

LONGEST = 8
_ORDERS = (1, 2, 3, 4, 6, 8)
_PENALTIES = (np.inf, *np.logspace(1, -6, 15))  # in units of an input's mean variance
_MOST_INPUTS = 900
_WORTH_A_LAG = 1e-3  # of the variance


@dataclass(frozen=True)
class Stretch:
    """Frames with no gap between them."""

    values: np.ndarray
    """(frames, components)."""
    stimuli: np.ndarray
    """(frames, stimuli): what was on at the frame before each."""

    def __len__(self) -> int:
        return len(self.values)

    def cut(self, start: int, stop: int) -> "Stretch":
        return Stretch(self.values[start:stop], self.stimuli[start:stop])


@dataclass(frozen=True)
class Lagged:
    """What is known before each of some frames."""

    lags: np.ndarray
    """(frames, lags, components), the latest first."""
    depth: np.ndarray
    """(frames,) how many of the lags follow without a gap."""
    stimuli: np.ndarray

    @classmethod
    def of(cls, stretches: Sequence[Stretch], count: int) -> "Lagged":
        values = np.concatenate([stretch.values for stretch in stretches])
        depth = np.minimum(np.concatenate([np.arange(len(stretch)) for stretch in stretches]), count)
        lags = values[(np.arange(len(values))[:, None] - np.arange(1, count + 1)).clip(0)]
        lags[np.arange(count) >= depth[:, None]] = 0
        return cls(lags, depth, np.concatenate([stretch.stimuli for stretch in stretches]))


@storable
@dataclass(frozen=True, eq=False)
class Autoregression:
    own: np.ndarray
    """(order + 1, order, components): each component's coefficients, for each depth of the past."""
    cross: np.ndarray
    """(lags × components + stimuli + 1, components)."""
    innovation: np.ndarray
    """(components, components) covariance of the errors."""

    @property
    def order(self) -> int:
        return self.own.shape[1]

    def predict(self, past: Lagged) -> np.ndarray:
        depth, lags = np.minimum(past.depth, self.order), past.lags[:, : self.order]
        count = (len(self.cross) - past.stimuli.shape[1] - 1) // lags.shape[2]
        inputs = np.hstack(
            [lags[:, :count].reshape(len(lags), -1), past.stimuli, np.ones((len(lags), 1), "f")]
        )
        return np.einsum("tlk,tlk->tk", lags, self.own[depth]) + (depth == self.order)[:, None] * (
            inputs @ self.cross
        )

    @classmethod
    def fit(cls, train: Sequence[Stretch], held: Sequence[Stretch]) -> "Autoregression":
        """Tuned on `held`, and then fitted to both."""
        size, n_stimuli = train[0].values.shape[1], train[0].stimuli.shape[1]
        longest = max(1, min(LONGEST, int(np.median([len(candidate) for candidate in train])) // 3))
        known, new = (_Moments.of(part, longest, size, n_stimuli) for part in (train, held))
        new = new if new.count else known
        errors, basis = {}, np.zeros((0, 0))
        for tried in [candidate for candidate in _ORDERS if candidate <= longest]:
            self_weights = known.own(tried)
            inputs, wanted, total = new.left(self_weights)
            known_inputs, known_wanted, _ = known.left(self_weights)
            if len(basis) < len(inputs):  # past _MOST_INPUTS, longer orders have the same ones
                variances, basis = np.linalg.eigh(known_inputs)
                turned = basis.T @ inputs @ basis
            fitted = basis.T @ known_wanted
            # The error is a quadratic form in each direction's gain, so a penalty costs no matrix product.
            square = turned * (fitted @ fitted.T)
            linear = np.sum(fitted * (basis.T @ wanted), axis=1)
            for penalty in _PENALTIES if new is not known else _PENALTIES[:4]:
                gains = 1 / (variances + penalty * (variances.mean() or 1))
                errors[tried, penalty] = np.trace(total) + gains @ (square @ gains - 2 * linear)
        enough = min(errors.values()) + _WORTH_A_LAG * np.trace(new.products[:size, :size])
        order = min(tried for (tried, _), error in errors.items() if error <= enough)
        penalty = min((key for key in errors if key[0] == order), key=errors.__getitem__)[1]
        both = (
            known
            if new is known
            else _Moments(known.products + new.products, known.count + new.count, size, n_stimuli)
        )
        self_weights = np.array(
            [np.pad(both.own(depth), ((0, order - depth), (0, 0))) for depth in range(order + 1)]
        )
        inputs, wanted, total = both.left(self_weights[-1])
        cross = np.zeros_like(wanted)
        if np.isfinite(penalty):
            cross = np.linalg.solve(
                inputs + penalty * (inputs.diagonal().mean() or 1) * np.eye(len(inputs)), wanted
            )
        innovation = total - cross.T @ wanted - wanted.T @ cross + cross.T @ inputs @ cross
        return cls(self_weights.astype("f"), cross.astype("f"), (innovation / max(both.count, 1)).astype("f"))


@dataclass(frozen=True)
class _Moments:
    products: np.ndarray
    """Sums over frames, for a frame, its lags, the stimuli and a 1."""
    count: int
    size: int
    n_stimuli: int

    @classmethod
    def of(cls, stretches: Sequence[Stretch], lags: int, size: int, n_stimuli: int) -> "_Moments":
        width = (lags + 1) * size + n_stimuli + 1
        products, count = np.zeros((width, width)), 0
        usable = [stretch for stretch in stretches if len(stretch) > lags]
        for first in range(0, len(usable), 32):
            rows = np.vstack(
                [
                    np.hstack(
                        [
                            *(stretch.values[lags - lag : len(stretch) - lag] for lag in range(lags + 1)),
                            stretch.stimuli[lags:],
                            np.ones((len(stretch) - lags, 1), "f"),
                        ]
                    )
                    for stretch in usable[first : first + 32]
                ]
            )
            products, count = products + rows.T @ rows, count + len(rows)
        return cls(products, count, size, n_stimuli)

    def own(self, order: int) -> np.ndarray:
        """(order, components)."""
        places = np.arange(self.size)[:, None] + self.size * np.arange(order + 1)
        blocks = self.products[places[:, :, None], places[:, None]]
        steady = (1e-6 * blocks[:, :1, :1] + 1e-12) * np.eye(order)
        return np.asarray(np.linalg.solve(blocks[:, 1:, 1:] + steady, blocks[:, 1:, :1])[..., 0].T)

    def left(self, self_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The products of the inputs, of those with what `own` leaves, and of what it leaves."""
        size, width = self.size, len(self.products)
        factors = np.vstack([np.ones(size), -self_weights])
        with_left = np.einsum(
            "ilk,lk->ik", self.products[:, : factors.size].reshape(width, -1, size), factors
        )
        total = np.einsum("lij,li->ij", with_left[: factors.size].reshape(-1, size, size), factors)
        lags = min(len(self_weights), max(_MOST_INPUTS // size, 1))
        inputs = np.r_[size : (lags + 1) * size, width - self.n_stimuli - 1 : width]
        return self.products[np.ix_(inputs, inputs)], with_left[inputs], total
