"""Deep Markov factor analysis (Farnoosh and Ostadabbas, 2021)."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from boldkit.errors import InputError
from boldkit.files import write_table
from boldkit.models.factors.base import Piece
from boldkit.models.factors.dmfa_inference import FrozenDMFA
from boldkit.models.factors.dmfa_network import SPATIAL_SIZE, DMFANetwork, DMFAObjective
from boldkit.models.factors.dmfa_start import start_dmfa
from boldkit.models.factors.filtering import States
from boldkit.models.factors.forecast import Forecast, forecast_frames, forecast_scan
from boldkit.models.factors.gaussian import Normal
from boldkit.models.factors.preview import labelled_points
from boldkit.models.factors.scaled import ScaledScan, check_lengths, in_space_order, sequence_starts
from boldkit.models.factors.sequences import Sequences
from boldkit.models.factors.stimuli import check_stimuli, event_labels, stimulus_levels
from boldkit.models.factors.variational import VariationalModel
from boldkit.parameters import Count, Natural
from boldkit.study import Study
from boldkit.training import load_weights, seeded, weights_of

PAPER = {
    "n_clusters": 2,
    "sequence_length": 75,
    "state_size": 2,
    "transition_width": 5,
    "emission_width": 15,
    "noise": 0.07,
    "epochs": 100,
    "anneal_epochs": 20,
    "batch_size": 20,
    "learning_rate": 0.01,
}


class DMFA(VariationalModel):
    """Factors whose weights follow a Markov chain of latent states, which starts from one of some clusters.

    Scans are cut into sequences of `sequence_length` frames. Each has its own factors around a template,
    unless `shared_factors`. `stimulus` names a column of the events that drives the transitions.

    Args:
        n_factors: How many factors. None, here and below, leaves the value to the preset.
        scaling: "voxel" z-scores each voxel, and "scan" the scan as a whole.
        noise: The noise's standard deviation, in scaled units.
        n_clusters: Clusters of a sequence's first state.
        sequence_length, shared_factors, stimulus: As above.
        state_size, transition_width, emission_width: The sizes of the state, and of the two networks.
        epochs, batch_size, learning_rate: Of training.
        anneal_epochs: Epochs over which the KL terms grow to their full weight.
        preset, random_state, device, devices, precision: As for every network.
    """

    n_clusters: Count | None = None
    sequence_length: Count | None = None
    shared_factors: bool = False
    state_size: Count | None = None
    transition_width: Count | None = None
    emission_width: Count | None = None
    anneal_epochs: Natural | None = None

    _PREVIEW_FRAMES = 150

    @property
    def clusters_(self) -> pd.DataFrame:
        """What `clusters` gives for the training scans."""
        return pd.DataFrame(self.sequences_)

    def clusters(self, X: Any) -> pd.DataFrame:
        """One row for each whole sequence: participant_id, scan, start (a frame), cluster, probability."""
        study = self._applicable(X)
        check_lengths(study, self.settings_["sequence_length"])
        return self._clusters(study)[0]

    def forecast(self, X: Any, images: bool = False) -> Forecast:
        """Forecast each frame from those before it, beside the trivial forecasts and the authors'."""
        study = self._applicable(X)
        for scan in study:
            if scan.n_frames < 2:
                raise InputError(f"{scan.name} has one frame, so there is nothing to forecast. Leave it out.")
            scan.uncleaned(0, 1)  # refuses, before any work, cleaning that cannot be undone
        frozen = self._frozen()
        parts = [forecast_scan(frozen, scaled, pieces, images) for scaled, pieces in self._inferred(study)]
        return Forecast.joined(parts)

    def sample(
        self, n_frames: int | None = None, cluster: int | None = None, seed: int = 0
    ) -> nib.Nifti1Image:
        """A sequence from the generative model, in scaled units and with no stimulus."""
        check_is_fitted(self)
        n_frames = self.settings_["sequence_length"] if n_frames is None else n_frames
        n_clusters = self.settings_["n_clusters"]
        if n_frames < 1 or cluster not in (None, *range(n_clusters)):
            raise InputError(f"Ask for 1 or more frames, and for a cluster from 0 to {n_clusters - 1}.")
        frozen = self._frozen()
        network, rest = frozen.network, torch.zeros(len(self.settings_["stimuli"]), dtype=torch.float64)
        with seeded(seed):
            states = [
                network.clusters.sample()[int(torch.randint(n_clusters, ())) if cluster is None else cluster]
            ]
            for _ in range(n_frames):
                states.append(network.transition(states[-1], rest).sample())
            shapes = frozen.template
            if not self.settings_["shared_factors"]:
                shapes = self._kernel.confine(frozen.draw_shapes(torch.randn(SPATIAL_SIZE).double()))
            frames = network.emission(torch.stack(states[1:])).sample().float() @ self._kernel.maps(
                shapes.float()
            )
            frames += self.noise_ * torch.randn_like(frames)
        return self.space_.image(in_space_order(self._kernel, frames))

    def _preset(self, study: Study) -> dict[str, Any]:
        preset: dict[str, Any] = PAPER
        if self.preset != "paper":
            preset = self._training_preset(study, self.sequence_length)
            n_sequences = sum(len(sequence_starts(scan, preset["sequence_length"])) for scan in study)
            preset |= dict.fromkeys(["state_size", "transition_width", "emission_width"])
            # The start already has dynamics, and annealing would let the states lose them.
            preset |= {"n_clusters": min(2, n_sequences), "anneal_epochs": 0}
        return preset | {
            "shared_factors": False,
            "stimulus": None,
            "stimuli": stimulus_levels(study, self.stimulus),
        }

    def _task(self, study: Study) -> DMFAObjective:
        settings, length = self.settings_, self.settings_["sequence_length"]
        check_lengths(study, max(length, 2))
        if length < 2:
            raise InputError("sequence_length is 1, and a sequence needs 2 or more frames. Raise it.")
        n_sequences = sum(len(sequence_starts(scan, length)) for scan in study)
        if settings["n_clusters"] > n_sequences:
            raise InputError(
                f"n_clusters is {settings['n_clusters']}, but the scans hold only {n_sequences} sequences of "
                f"{length} frames. Lower n_clusters or sequence_length."
            )
        sequences = Sequences(study, self._kernel, settings["scaling"], length)
        owners = np.zeros(n_sequences, dtype=int) if self.shared_factors else np.arange(n_sequences)
        return DMFAObjective(start_dmfa(sequences, settings, self.random_state), sequences, owners, settings)

    def _learn(self, study: Study) -> None:
        task = self._task(study)
        self.history_ = {"DMFA": self._train(task)}
        network = task.module.network
        self.network_, self.noise_ = weights_of(network), network.noise.item()
        template = network.in_millimetres(task.module.shapes.means.mean(0))
        self.shapes_ = self._kernel.confine(template.double()).numpy()
        table, self.initial_states_ = self._clusters(study)
        self.sequences_ = {name: column.to_numpy() for name, column in table.items()}

    def _frozen(self) -> FrozenDMFA:
        with torch.random.fork_rng(devices=[]):
            network = DMFANetwork(self.settings_, len(self.settings_["stimuli"]))
        load_weights(network, self.network_)
        return FrozenDMFA(network.double().requires_grad_(False), self._template, self.noise_, self.settings_)

    def _applicable(self, X: Any) -> Study:
        study = super()._applicable(X)
        if self.sequence_length is not None or self.preset == "paper":
            check_lengths(study, self.settings_["sequence_length"])
        check_stimuli(study, self.settings_["stimulus"], self.settings_["stimuli"])
        return study

    def _clusters(self, study: Study) -> tuple[pd.DataFrame, np.ndarray]:
        frozen, length = self._frozen(), self.settings_["sequence_length"]
        tables, firsts = [], []
        for scan in study:
            scaled, starts = self._scaled(scan), sequence_starts(scan, length)
            probabilities, first = frozen.clusters(scaled, [(start, start + length) for start in starts])
            probability, cluster = (part.numpy() for part in probabilities.max(1))
            tables.append(
                self._keys(scaled, start=scan.frame_numbers[starts], cluster=cluster, probability=probability)
            )
            firsts.append(first.float().numpy())
        return pd.concat(tables, ignore_index=True), np.concatenate(firsts)

    def _infer(self, scaled: ScaledScan) -> list[Piece]:
        return self._frozen().infer(scaled)

    def _frame_latents(self, piece: Piece) -> dict[str, Tensor]:
        return {"states": piece.latents["states"].mean[1:]}

    def _for_scoring(self, scaled: ScaledScan, pieces: list[Piece]) -> list[Piece]:
        frozen = self._frozen()
        projections, gram, _ = scaled.products(frozen.template)
        filtered, steps = frozen.follow(scaled.scan, projections, gram)
        scored = []
        for piece in pieces:
            before, smoothed = steps[piece.start : piece.stop], piece.latents["states"]
            previous = {
                "log_likelihood": States(
                    filtered.states.mean[0, before], filtered.states.covariance[0, before]
                ),
                "log_likelihood_smoothed": States(smoothed.mean[:-1], smoothed.covariance[:-1]),
            }
            scored.append(replace(piece, latents=piece.latents | {"model": frozen, "previous": previous}))
        return scored

    def _draw_shapes(self, piece: Piece) -> Tensor | None:
        frozen = piece.latents["model"]
        if self.settings_["shared_factors"]:
            return None
        return frozen.draw_shapes(frozen.spatial.latent(piece.shapes).sample())

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        return {
            name: piece.latents["model"].expected_weights(states, piece.latents["stimuli"], n_draws)
            for name, states in piece.latents["previous"].items()
        }

    def _preview(self, scaled: ScaledScan, pieces: list[Piece], study: Study) -> dict[str, Any]:
        length = self.settings_["sequence_length"]
        owners = [
            replace(scan, labels={**scan.labels, **event_labels(scan, start)})
            for scan in study
            for start in sequence_starts(scan, length)
        ]
        preview = super()._preview(scaled, pieces, study) | {
            "initial_states": labelled_points(
                self.initial_states_[:, :2], owners, cluster=self.sequences_["cluster"]
            ),
            "states": torch.cat([self._frame_latents(piece)["states"][:, :4] for piece in pieces])
            .float()
            .numpy(),
            "starts": [piece.start for piece in pieces],
        }
        with suppress(InputError):  # cleaning that cannot be undone leaves no causal forecast to show
            preview["forecast"] = self._forecast_preview(scaled, pieces)
        return preview

    def _forecast_preview(self, scaled: ScaledScan, pieces: list[Piece]) -> dict[str, np.ndarray]:
        """(frames, 3) series at the centres of the three leading factors."""
        distances = np.linalg.norm(self.space_.coordinates[:, None] - self.centers_[:3], axis=-1)
        voxels = distances.argmin(0)
        chunks = [
            {name: values[:, voxels] for name, values in {"truth": truth, **forecasts}.items()}
            for truth, forecasts in forecast_frames(self._frozen(), scaled, pieces)
        ]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _write_tables(self, folder: Path) -> None:
        super()._write_tables(folder)
        write_table(folder / "clusters.tsv", self.clusters_)
