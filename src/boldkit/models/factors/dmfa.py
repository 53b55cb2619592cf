"""Deep Markov factor analysis (Farnoosh and Ostadabbas, 2021)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from boldkit.core.influence import MOST_OF_ONE_PERSON
from boldkit.core.states import StateModel, state_influence
from boldkit.core.summary import FactorSummary, FitSummary
from boldkit.errors import InputError, warn
from boldkit.features.spectra import are_band_passed, is_band_passed
from boldkit.files import write_table
from boldkit.geometry import Parcels
from boldkit.models.factors.base import Piece
from boldkit.models.factors.dmfa_direct import DirectDMFA
from boldkit.models.factors.dmfa_inference import FrozenDMFA
from boldkit.models.factors.dmfa_network import DMFANetwork, DMFAObjective
from boldkit.models.factors.dmfa_predictions import (
    forecast_preview,
    forecasts,
    smoothed_frames,
    with_expectations,
)
from boldkit.models.factors.dmfa_start import start_dmfa
from boldkit.models.factors.dynamics import fit_dynamics
from boldkit.models.factors.forecast import (
    Forecast,
    forecast_scan,
)
from boldkit.models.factors.forecasters import (
    TrainingFrames,
    principal_basis,
    stimuli_of,
)
from boldkit.models.factors.gaussian import Normal
from boldkit.models.factors.openings import OPENING_FRAMES, InitialClusters
from boldkit.models.factors.pooled import fit_hierarchy
from boldkit.models.factors.preview import labelled_points
from boldkit.models.factors.scaled import ScaledScan, check_lengths, in_space_order, sequence_starts
from boldkit.models.factors.sequences import Sequences
from boldkit.models.factors.stimuli import check_stimuli, event_labels, stimulus_levels
from boldkit.models.factors.variational import VariationalModel
from boldkit.parameters import Count, Natural
from boldkit.study import Study
from boldkit.training import load_weights, seeded, weights_of
from boldkit.training.checkpoints import checkpointed

PAPER = {
    "n_clusters": 2,
    "sequence_length": 75,
    "state_size": 2,
    "transition_width": 5,
    "emission_width": 15,
    "noise": 0.07,
    "epochs": 100,
    "anneal_epochs": 0,
    "batch_size": 20,
    "learning_rate": 0.01,
}
DIRECT = {"n_states": 1, "memory": None, "epochs": 40, "batch_size": 12, "learning_rate": 0.008}
_NO_PAST = (
    "These scans are band-passed, so each frame holds some of the next. DMFA's transition network is "
    "therefore not trained, and its states are those of a hidden Markov model of the factors' weights. "
    "To train it anyway, set epochs."
)


class DMFA(VariationalModel, StateModel):
    """Factors whose weights follow a deep Markov chain, which may switch between discrete states.

    Scans are cut into sequences of `sequence_length` frames. Each has its own factors around a template,
    unless `shared_factors`. `stimulus` names a column of the events that drives the transitions.
    The `paper` preset, `emission_width` or `anneal_epochs` ask for the published, variational form.

    Args:
        n_factors: How many factors. None, here and below, leaves the value to the preset.
        scaling: "voxel" z-scores each voxel, and "scan" the scan as a whole.
        noise: The noise's standard deviation, in scaled units.
        atlas: For region series, the label image that places them. Without it, loadings are free.
        n_states: Discrete states that switch the dynamics.
        memory: How many earlier frames the transition network reads, up to 8.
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
    n_states: Count | None = None
    memory: Count | None = None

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
        """Forecast each frame from those before it, beside linear and trivial forecasts and the authors'."""
        study = self._applicable(X)
        for scan in study:
            if scan.n_frames < 2:
                raise InputError(f"{scan.name} has one frame, so there is nothing to forecast. Leave it out.")
            scan.uncleaned(0, 1)  # refuses, before any work, cleaning that cannot be undone
        if filtered := [scan.name for scan in study if is_band_passed(scan)]:
            warn(
                f"{len(filtered)} of {len(study)} scans seem to be band-passed or low-pass filtered, so each "
                "frame already holds some of the next. No predictor's score is then that of a true forecast."
            )
        frozen = self._frozen()
        parts = [
            forecast_scan(
                scaled, forecasts(self, frozen, scaled), smoothed_frames(frozen, scaled, pieces), images
            )
            for scaled, pieces in self._inferred(study)
        ]
        seen = study.keys["scan"][self.trained_on_[0].has_scans(study)]
        return replace(Forecast.joined(parts), no_test=frozenset([*filtered, *seen]))

    def sample(self, n_frames: int | None = None, cluster: int | None = None, seed: int = 0) -> Any:
        """A sequence from the generative model, in scaled units and with no stimulus."""
        check_is_fitted(self)
        n_frames = self.settings_["sequence_length"] if n_frames is None else n_frames
        n_clusters = self.settings_["n_clusters"]
        if n_frames < 1 or cluster not in (None, *range(n_clusters)):
            raise InputError(f"Ask for 1 or more frames, and for a cluster from 0 to {n_clusters - 1}.")
        frozen, kernel = self._frozen(), self._kernel
        with seeded(seed):
            weights = frozen.sample(
                n_frames, int(torch.randint(n_clusters, ())) if cluster is None else cluster
            )
            frames = weights.float() @ kernel.maps(kernel.confine(frozen.own_shapes(None)).float())
            frames += self.noise_ * torch.randn_like(frames)
        return self.space_.image(in_space_order(kernel, frames))

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        if (gain := self.settings_.get("training_gain")) is None:
            return super().summary()
        note = "Training did not improve on the linear start for held-out sequences, so the start is kept."
        if self.settings_.get("states_read_no_past"):
            note = _NO_PAST
        elif gain:
            note = f"Training raised the likelihood of held-out sequences by {gain:.2g} nats a frame."
        return replace(super().summary(), notes=[note])

    def _factor_summary(self) -> FactorSummary:
        sizes = self.clusters_["cluster"].value_counts().sort_index().rename("sequences").reset_index()
        return replace(super()._factor_summary(), cluster_sizes=sizes)

    @property
    def _is_variational(self) -> bool:
        return self.preset == "paper" or self.emission_width is not None or self.anneal_epochs is not None

    def _preset(self, study: Study) -> dict[str, Any]:
        if self._is_variational and ((self.n_states or 1) > 1 or self.memory):
            raise InputError(
                "n_states and memory are not part of the published form. Use the default preset alone."
            )
        preset: dict[str, Any] = PAPER
        if self.preset != "paper":
            preset = self._training_preset(study, self.sequence_length)
            n_sequences = sum(len(sequence_starts(scan, preset["sequence_length"])) for scan in study)
            preset |= {"state_size": None, "transition_width": None, "n_clusters": min(2, n_sequences)}
            preset |= {"emission_width": None, "anneal_epochs": 0} if self._is_variational else DIRECT
            if not self._is_variational:
                # A filter gives each frame away to those before it, which would decide the likelihood.
                blind = (
                    (self.n_states or 1) > 1 and not (self.memory or self.epochs) and are_band_passed(study)
                )
                preset |= {"states_read_no_past": blind} | ({"epochs": 0} if blind else {})
        stimuli = stimulus_levels(study, self.stimulus)
        return preset | {"shared_factors": False, "stimulus": None, "stimuli": stimuli}

    def _sequences(self, study: Study) -> Sequences:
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
        settings["shared_factors"] |= isinstance(self.space_, Parcels)  # regions are already a person's own
        return Sequences(study, self._kernel, settings["scaling"], length)

    def _task(self, study: Study) -> DMFAObjective:
        sequences, settings = self._sequences(study), self.settings_
        owners = np.arange(len(sequences)) * (not settings["shared_factors"])
        return DMFAObjective(start_dmfa(sequences, settings, self.random_state), sequences, owners, settings)

    def _learn(self, study: Study) -> None:
        settings, seed = self.settings_, self.random_state
        self.__dict__.pop("dynamics_", None)
        if self._is_variational:
            self._learn_variational(study)
        else:
            self._learn_factors(study)
        stimuli = stimuli_of(settings["stimulus"], settings["stimuli"])
        self.mixing_ = _orthonormal(self._kernel.maps(self._template.float()))
        frames = TrainingFrames.of(study, self._scaled, self._basis, stimuli, seed)
        rotation = np.linalg.eigh(frames.covariance)[1][:, ::-1]
        self.mixing_, frames = rotation.T @ self.mixing_, frames.turned(rotation)
        self.linear_ = frames.forecaster()
        principal = principal_basis(study, self._scaled, self.space_.n_locations)
        self.principal_ = principal.numpy()
        self.autoregression_ = TrainingFrames.of(study, self._scaled, principal, stimuli, seed).forecaster()
        if not self._is_variational:
            self.dynamics_, history = fit_dynamics(frames, self.linear_, settings, self._run, seed)
            self.history_ = {"DMFA": history}
            if settings["states_read_no_past"]:
                warn(_NO_PAST)
            self.openings_ = self._learn_openings(study)
            if settings["n_states"] > 1:
                frozen = self._frozen()
                probabilities = (frozen.follow(self._scaled(scan))[2].smoothed for scan in study)
                self.influences_.append(state_influence(study, probabilities, settings["n_states"]))
        table, self.initial_states_ = self._clusters(study)
        self.sequences_ = {name: column.to_numpy() for name, column in table.items()}

    def _learn_variational(self, study: Study) -> None:
        task = self._task(study)
        self.history_ = {"DMFA": self._train(task)}
        network = task.module.network
        self.network_, self.noise_ = weights_of(network), network.noise.item()
        template = network.in_millimetres(task.module.shapes.means.mean(0))
        self.shapes_ = self._kernel.confine(template.double()).numpy()

    def _learn_factors(self, study: Study) -> None:
        sequences, settings = self._sequences(study), self.settings_

        def pooled() -> dict[str, Any]:
            solution, moments = sequences.pooled(settings)
            return {"shapes": solution.shapes, "noise": moments.noise}

        def spread() -> dict[str, Any]:
            members = [partial(sequences.rows, [key]) for key in sequences.spread_out(6 * sequences.length)]
            return {"spread": fit_hierarchy(self._kernel, members, found["shapes"], found["noise"], 2).spread}

        found = checkpointed(pooled)
        self.shapes_, self.noise_ = found["shapes"].numpy(), settings["noise"] or found["noise"]
        settings["n_factors"] = len(self.shapes_)
        self.spread_ = None if settings["shared_factors"] else checkpointed(spread)["spread"].numpy()

    def _learn_openings(self, study: Study) -> InitialClusters:
        length, basis = self.settings_["sequence_length"], self._basis
        count = min(OPENING_FRAMES, length)
        openings = [
            (scaled.rows(start, start + count) @ basis.T).numpy()
            for scaled in map(self._scaled, study)
            for start in sequence_starts(scaled.scan, length)
        ]
        return InitialClusters.learn(np.array(openings), self.settings_["n_clusters"], self.random_state)

    @property
    def _basis(self) -> Tensor:
        """The template's factors, made orthonormal."""
        maps = self._kernel.maps(self._template.float())
        mixing = self.mixing_ if "mixing_" in vars(self) else _orthonormal(maps)  # format 1 has none
        return torch.from_numpy(mixing).float() @ maps

    def _frozen(self) -> Any:
        if "dynamics_" in vars(self):
            shapes = self._template, self.spread_, self.noise_
            return DirectDMFA(
                self.dynamics_, self.openings_, self._basis, self.mixing_, *shapes, self.settings_
            )
        with torch.random.fork_rng(devices=[]):
            network = DMFANetwork(self.settings_, len(self.settings_["stimuli"]))
        load_weights(network, self.network_)
        return FrozenDMFA(network.double().requires_grad_(False), self._template, self.noise_, self.settings_)

    def state_probabilities(self, study: Study) -> Iterator[np.ndarray]:
        if self.settings_.get("n_states", 1) < 2:
            raise InputError(
                "This dmfa has no brain states. Fit it with --set n_states=6, or another number."
            )
        frozen = self._frozen()
        return (frozen.follow(self._scaled(scan))[2].smoothed for scan in self._applicable(study))

    def _more_scores(self, scaled: ScaledScan) -> dict[str, float]:
        if "dynamics_" not in vars(self):
            return {}
        usable = sum(max(stop - start - self.dynamics_.depth, 0) for start, stop in scaled.scan.segments())
        return {"state_log_likelihood": self._frozen().follow(scaled)[2].log_likelihood / max(usable, 1)}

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
        return {"states": piece.latents["path"]}

    def _for_scoring(self, scaled: ScaledScan, pieces: list[Piece]) -> list[Piece]:
        return with_expectations(self, scaled, pieces)

    def _draw_shapes(self, piece: Piece) -> Tensor | None:
        return None if self.settings_["shared_factors"] else piece.latents["model"].own_shapes(piece)

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        drawn = {
            name: piece.latents["model"].expected_weights(states, piece.latents["stimuli"], n_draws)
            for name, states in piece.latents.get("previous", {}).items()
        }
        span = slice(piece.start, piece.stop)
        return drawn | {
            name: Normal(mean[:, span], std[:, span]) for name, (mean, std) in piece.latents["linear"].items()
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
            preview["forecast"] = forecast_preview(self, scaled)
        return preview

    def forget_people(self) -> None:
        super().forget_people()
        counts = pd.crosstab(self.clusters_["cluster"], self.clusters_["participant_id"])
        shares = counts.max(axis=1) / counts.sum(axis=1)
        if counts.shape[1] > 1 and len(personal := shares.index[shares > MOST_OF_ONE_PERSON]):
            if "openings_" in vars(self):
                warn(
                    "A cluster held mostly one person's sequences. The export moves it to the clusters' mean."
                )
                self.openings_ = self.openings_.without(personal)
            else:  # the variational form infers from its clusters, which therefore cannot be moved
                influence = float(shares.max()), f"Cluster {shares.idxmax()}"
                self.influences_ = [*self.influences_, influence]
        self.sequences_ = {name: column[:0] for name, column in self.sequences_.items()}
        self.initial_states_ = self.initial_states_[:0]

    def write_tables(self, folder: Path) -> None:
        super().write_tables(folder)
        if len(self.clusters_):
            write_table(folder / "clusters.tsv", self.clusters_)


def _orthonormal(maps: Tensor) -> np.ndarray:
    """What to multiply (factors, voxels) maps by. A direction that like factors hardly span is left short."""
    variances, directions = np.linalg.eigh((maps.double() @ maps.double().T).numpy())
    return np.asarray((directions / np.sqrt(variances.clip(0) + 1e-6 * variances[-1])).T)
