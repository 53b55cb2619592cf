"""What the four factor models have in common, once each can infer a scan's factors and weights."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from boldkit.core.estimator import Estimator, WithAtlas
from boldkit.core.summary import Embedding, FactorSummary, FitSummary
from boldkit.errors import InputError
from boldkit.factors.gaussian import Normal, explained_energy, log_likelihood
from boldkit.factors.kernel import FixedKernel, Kernel, fwhm_of, kernel_of
from boldkit.factors.piece import Piece
from boldkit.factors.preview import preview_carpets, preview_slices
from boldkit.factors.reference import free_loadings, pca_errors
from boldkit.factors.scaled import ScaledScan, in_space_order
from boldkit.factors.settings import FactorSettings, Scaling
from boldkit.files import write_table
from boldkit.geometry import Parcels, Volume, learn_geometry
from boldkit.geometry.frames import spread_over
from boldkit.geometry.map_files import write_map
from boldkit.parameters import Count, Positive
from boldkit.progress import track
from boldkit.readers.limits import MAX_FACTORS
from boldkit.study import Study
from boldkit.training import seeded

# The bound's 100 samples: 10 draws of the factors, which are costly, each with 10 draws of the rest.
_SHAPE_DRAWS, _WEIGHT_DRAWS = 10, 10


class FactorModel(WithAtlas, Estimator):
    """Frames as weighted sums of radial-basis factors. A parameter left at None comes from the preset."""

    n_factors: Count | None = None
    scaling: Scaling | None = None
    noise: Positive | None = None

    _PREVIEW_FRAMES = 40

    def _fit(self, study: Study, y: Any) -> None:
        settings = self._begin(study)
        with seeded(self.random_state):
            self._learn(study, settings)
        self.settings_ = asdict(settings)
        first = replace(study[0], stop=min(study[0].stop, study[0].start + self._PREVIEW_FRAMES))
        with torch.no_grad():
            scaled = self._scaled(first)
            self.preview_ = self._preview(scaled, self._infer(scaled), study)

    def forget_people(self) -> None:
        """For an export: also drop what the report shows of the first training scan."""
        super().forget_people()
        self.preview_ = {}

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what a report draws of the factors."""
        return replace(super().summary(), factors=self._factor_summary())

    def _factor_summary(self) -> FactorSummary:
        return FactorSummary(
            self.centers_, self.widths_, self.loadings_, self.space_.coordinates, self.noise_, self.preview_
        )

    def _held_out_loss(self, study: Study, y: Any) -> float:
        return -self.score(study)

    @property
    def centers_(self) -> np.ndarray:
        """(factors, 3) in millimetres. Where people or sequences have their own factors, the template's."""
        return self._placed(self._template)[:, :3]

    @property
    def widths_(self) -> np.ndarray:
        """(factors,) full widths at half maximum, in millimetres."""
        return self._placed(self._template)[:, 3]

    @property
    def components_img_(self) -> Any:
        """An image with one map for each factor. For region series, a table of their loadings."""
        return self.space_.image(self.components_)

    @property
    def components_(self) -> np.ndarray:
        """(factors, locations): the same maps, as an array."""
        return in_space_order(self._kernel, self._kernel.maps(self._template.float()))

    def _placed(self, shapes: Tensor) -> np.ndarray:
        """(factors, 4) centres in the brain and full widths. Free loadings have neither."""
        if self.loadings_ is not None:
            return np.full(shapes.shape, np.nan)
        centres, space = shapes[:, :3].numpy(), self.space_
        if space.positions is not space.coordinates:
            centres = space.coordinates[KDTree(space.positions).query(centres)[1]]
        return np.column_stack([centres, fwhm_of(shapes[:, 3]).numpy()])

    def transform(self, X: Any) -> list[np.ndarray]:
        """For each scan its (frames, factors) weights, which depend on no other scan."""
        return [_joined([piece.weights for piece in pieces]) for _, pieces in self._inferred(X)]

    def fit_transform(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """`fit`, and then `transform` of the same scans."""
        return self.fit(X).transform(X)

    def embed(self, X: Any) -> Embedding:
        """The weights of all scans with one row for each frame, and the model's latents beside them."""
        keys, arrays = [], []
        for scaled, pieces in self._inferred(X):
            keys.append(self._keys(scaled, frame=scaled.scan.frame_numbers))
            arrays += [{"weights": piece.weights, **self._frame_latents(piece)} for piece in pieces]
        joined = {name: _joined([part[name] for part in arrays]) for name in arrays[0]}
        return Embedding(joined.pop("weights"), pd.concat(keys, ignore_index=True), joined)

    def locate(self, X: Any) -> pd.DataFrame:
        """The factors of each scan, or each sequence: participant_id, scan, start, factor, x, y, z, fwhm."""
        tables = [
            self._keys(
                scaled, start=scaled.scan.frame_numbers[piece.start], **_columns(self._placed(piece.shapes))
            )
            for scaled, pieces in self._inferred(X)
            for piece in pieces
        ]
        return pd.concat(tables, ignore_index=True)

    def reconstruct(self, X: Any) -> list[Any]:
        """Each cleaned scan as the factors render it, in its own units."""
        return [
            self.space_.image(scaled.restore(torch.cat([self._render(piece) for piece in pieces])))
            for scaled, pieces in self._inferred(X)
        ]

    def evaluate(self, X: Any, noise: float = 1.0) -> pd.DataFrame:
        """One row for each scan, with scores that all four models share.

        `reconstruction_error` is the share of the scaled scan's sum of squares that is left over.
        `log_likelihood` is the predictive bound in nats for each voxel and frame, at the given `noise`.
        """
        if not 0 < noise < math.inf:
            raise InputError(f"noise is {noise!r}, but must be a number above 0.")
        rows = []
        for scaled, pieces in self._inferred(X):
            with seeded(self.random_state):
                pieces = self._for_scoring(scaled, pieces)
                errors = pd.DataFrame([self._squared_errors(scaled, piece) for piece in pieces]).sum()
            n_values = scaled.scan.n_frames * self._kernel.n_voxels
            scores = {"reconstruction_error": [errors.pop("reconstruction") / errors.pop("energy")]}
            for name, error in errors.items():
                scores[name] = [float(log_likelihood(torch.tensor(error / n_values), 1, torch.tensor(noise)))]
            scores |= {name: [value] for name, value in self._more_scores(scaled).items()}
            rows.append(self._keys(scaled, **scores))
        return pd.concat(rows, ignore_index=True)

    def pca_errors(self, training: Study, held_out: Study) -> list[float]:
        """Each held-out scan's `reconstruction_error` under as many principal components of `training`."""
        return pca_errors(map(self._scaled, training), map(self._scaled, held_out), len(self.shapes_))

    def score(self, X: Any, y: Any = None) -> float:
        """The predictive bound at a noise of 1, averaged within each person and then over people."""
        return float(self.evaluate(X).groupby("participant_id")["log_likelihood"].mean().mean())

    def _begin(self, study: Study) -> Any:
        """Learn the space, and return the settings."""
        atlas = self._given_atlas() or self.get_atlas()
        self.space_: Any = learn_geometry(study, atlas if study[0].regions else None)
        n_voxels, is_series = self.space_.n_locations, isinstance(self.space_, Parcels)
        preset = self._preset(study)
        if self.preset == "paper":
            preset = replace(preset, n_factors=100, scaling="scan")
        if is_series:
            self.space_.check(study)
            count = min(n_voxels, preset.n_factors or max(24, min(n_voxels // 2, 100)))
            preset = replace(preset, n_factors=count, scaling="voxel")
        settings = type(preset).of(self._resolve(asdict(preset)))
        if (n_factors := settings.n_factors) > min(n_voxels, MAX_FACTORS):
            limit = (
                f"the {n_voxels} {'regions' if is_series else 'voxels'} in the scans"
                if n_factors > n_voxels
                else f"{MAX_FACTORS}, the limit"
            )
            raise InputError(f"n_factors is {n_factors}: more factors than {limit}. Lower it with --set.")
        self.loadings_: np.ndarray | None = None
        if self.space_.positions is None:
            some = spread_over(study, min(50_000, 2**28 // n_voxels))
            parts = [part for scan in some for part in scan.parts(2**24 // n_voxels)]
            loadings = free_loadings(self.space_.series(parts), n_factors or min(50, n_voxels))
            self.loadings_ = np.ascontiguousarray(loadings)  # to round as a loaded bundle does
            settings.n_factors = len(self.loadings_)
        self.settings_ = asdict(settings)
        return settings

    def _preset(self, study: Study) -> FactorSettings:
        raise NotImplementedError

    def _learn(self, study: Study, settings: Any) -> None:
        """Set `shapes_`, `noise_` and whatever else the model keeps, and fill in the settings' sizes."""
        self.noise_: float
        raise NotImplementedError

    def _infer(self, scaled: ScaledScan) -> list[Piece]:
        """Pieces that hold every frame once, in order."""
        raise NotImplementedError

    def _for_scoring(self, scaled: ScaledScan, pieces: list[Piece]) -> list[Piece]:
        """The pieces, with any latents that only the draws need."""
        return pieces

    def _more_scores(self, scaled: ScaledScan) -> dict[str, float]:
        return {}

    def _draw_shapes(self, piece: Piece) -> Tensor | None:
        """One draw of the factors from the generative model, or None if they are fixed."""
        return None

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        """For each score, what the model expects of the weights, as (draws or 1, frames or 1, factors)."""
        raise NotImplementedError

    def _frame_latents(self, piece: Piece) -> dict[str, Tensor]:
        return {}

    def _preview(self, scaled: ScaledScan, pieces: list[Piece], study: Study) -> dict[str, Any]:
        """What the report draws, since it has no scans at hand."""
        # Even steps would show a block design at the same phase each time.
        frames = sorted({int(share * scaled.scan.n_frames) for share in (0.13, 0.38, 0.54, 0.87)})
        real = torch.cat([scaled.rows(frame, frame + 1) for frame in frames])
        rendered = [
            self._render(
                piece, [frame - piece.start for frame in frames if piece.start <= frame < piece.stop]
            )
            for piece in pieces
            if any(piece.start <= frame < piece.stop for frame in frames)
        ]
        if not isinstance(self.space_, Volume):
            return preview_carpets(self._kernel, scaled.rows(), torch.cat(list(map(self._render, pieces))))
        return {"frames": frames, **preview_slices(self._kernel, real, torch.cat(rendered))}

    def write_tables(self, folder: Path) -> None:
        write_table(folder / "factors.tsv", pd.DataFrame(_columns(self._placed(self._template))))
        write_map(
            folder / ("loadings" if isinstance(self.space_, Parcels) else "factors"), self.components_img_
        )

    @property
    def _kernel(self) -> Kernel:
        return kernel_of(self.space_) if self.loadings_ is None else FixedKernel(self.space_, self.loadings_)

    @property
    def _template(self) -> Tensor:
        return torch.tensor(self.shapes_)

    def _scaled(self, scan: Any) -> ScaledScan:
        return ScaledScan(scan, self._kernel, self.settings_["scaling"])

    def _applicable(self, X: Any) -> Study:
        study = self._new_scans(X)
        self.space_.check(study)
        return study

    def _inferred(self, X: Any) -> Iterator[tuple[ScaledScan, list[Piece]]]:
        study = self._applicable(X)
        for scan in track(study, "Inferring", len(study)):
            scaled = self._scaled(scan)
            with torch.no_grad():
                pieces = self._infer(scaled)
            yield scaled, pieces

    def _render(self, piece: Piece, frames: Any = slice(None)) -> Tensor:
        return piece.weights[frames].float() @ self._kernel.maps(piece.shapes.float())

    @torch.no_grad()
    def _squared_errors(self, scaled: ScaledScan, piece: Piece) -> dict[str, float]:
        projections, gram, energies = scaled.products(piece.shapes, piece.start, piece.stop)
        energy = float(energies.sum())
        left = max(energy - float(explained_energy(projections, gram, piece.weights).sum()), 0)
        draws = []
        for _ in range(_SHAPE_DRAWS):
            if (shapes := self._draw_shapes(piece)) is not None:
                projections, gram, _ = scaled.products(self._kernel.confine(shapes), piece.start, piece.stop)
            draws.append(
                {
                    name: energy
                    - float(explained_energy(projections, gram, mean, log_std.exp()).sum(-1).mean())
                    for name, (mean, log_std) in self._draw_weights(piece, _WEIGHT_DRAWS).items()
                }
            )
        return {"energy": energy, "reconstruction": left, **pd.DataFrame(draws).mean()}

    @staticmethod
    def _keys(scaled: ScaledScan, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"participant_id": scaled.scan.participant_id, "scan": scaled.scan.name, **columns}
        )


def _columns(placed: np.ndarray) -> dict[str, np.ndarray]:
    return {"factor": np.arange(len(placed)), **dict(zip(("x", "y", "z", "fwhm"), placed.T, strict=True))}


def _joined(parts: list[Tensor]) -> np.ndarray:
    return torch.cat(parts).float().numpy()
