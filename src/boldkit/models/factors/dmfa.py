"""Deep Markov factor analysis (Farnoosh and Ostadabbas, 2021)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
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
from boldkit.factors.dmfa_base import FittedDMFA
from boldkit.factors.dmfa_switching import SwitchingDMFA
from boldkit.factors.dmfa_variational import VariationalDMFA
from boldkit.factors.forecast import (
    Forecast,
    forecast_scan,
)
from boldkit.factors.gaussian import Normal
from boldkit.factors.piece import Piece
from boldkit.factors.preview import labelled_points
from boldkit.factors.scaled import ScaledScan, check_lengths, in_space_order, sequence_starts
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import DMFASettings, SwitchingSettings, VariationalSettings
from boldkit.factors.stimuli import event_labels, stimulus_levels
from boldkit.features.spectra import are_band_passed, is_band_passed
from boldkit.files import write_table
from boldkit.geometry import Parcels
from boldkit.linear.autoregression import LONGEST
from boldkit.models.factors.trained import TrainedFactorModel, sequence_length_for
from boldkit.parameters import Count, Natural
from boldkit.study import Study
from boldkit.training import seeded

_FORMS: dict[str, type[FittedDMFA]] = {"default": SwitchingDMFA, "paper": VariationalDMFA}


class DMFA(TrainedFactorModel, StateModel):
    """Factors whose weights follow a deep Markov chain, which may switch between discrete states.

    The preset alone chooses the form, which is `chain_` once fitted: switching, or variational as published.
    Below, "a / b" are the values of "default" and "paper". A parameter of the other form is refused.
    "default" learns its dynamics from at most 150,000 frames. Training uses one device and one process, and
    new scans are inferred on the CPU.

    Args:
        n_factors, scaling, atlas: As for `TFA`.
        noise: The noise's standard deviation, in scaled units: learned / 0.07.
        n_states: In "default", discrete states that switch the dynamics: 1, and up to 64.
        memory: In "default", how many earlier frames the transition network reads: 4, and up to 8.
        n_clusters: Clusters of how sequences open: 2.
        sequence_length: Equal parts of the shortest scan, up to 75 frames / 75. No sequence spans a gap.
        shared_factors: True gives all sequences one set of factors, as region series always have. That is
            faster, and weights are comparable between people.
        stimulus: A column of the events, or a label of the scans, that drives the transitions.
        lag: Seconds by which to shift the stimuli: none / 0. Without it they are convolved with a response
            that peaks at 3, 5, 7 or 9 s, or left as they are, whichever explains the training scans best.
        state_size: One for each 100 frames, from 2 to 24 / 2.
        transition_width: Hidden units of the transition network: 48 / 5.
        epochs, batch_size, learning_rate: Up to 40, 12, 0.008 / 100, 20, 0.01.
        emission_width: In "paper", hidden units of the first emission layer, 15. The second has twice as
            many.
        anneal_epochs: In "paper", the epochs over which the KL terms' weight climbs from 0.01 to 1: 0.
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
        check_lengths(study, self._settings.sequence_length)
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
        parts = [
            forecast_scan(
                scaled, self.chain_.forecasts(scaled), self.chain_.smoothed_frames(scaled, pieces), images
            )
            for scaled, pieces in self._inferred(study)
        ]
        seen = study.keys["scan"][self.trained_on_[0].has_scans(study)]
        return replace(Forecast.joined(parts), no_test=frozenset([*filtered, *seen]))

    def sample(self, n_frames: int | None = None, cluster: int | None = None, seed: int = 0) -> Any:
        """A sequence from the generative model, in scaled units and with no stimulus."""
        check_is_fitted(self)
        n_frames = self._settings.sequence_length if n_frames is None else n_frames
        n_clusters = self._settings.n_clusters
        if n_frames < 1 or cluster not in (None, *range(n_clusters)):
            raise InputError(f"Ask for 1 or more frames, and for a cluster from 0 to {n_clusters - 1}.")
        chain, kernel = self.chain_, self._kernel
        with seeded(seed):
            weights = chain.sample(
                n_frames, int(torch.randint(n_clusters, ())) if cluster is None else cluster
            )
            frames = weights.float() @ kernel.maps(kernel.confine(chain.draw_shapes(None)).float())
            frames += self.noise_ * torch.randn_like(frames)
        return self.space_.image(in_space_order(kernel, frames))

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        return replace(super().summary(), notes=self.chain_.notes())

    def _factor_summary(self) -> FactorSummary:
        sizes = self.clusters_["cluster"].value_counts().sort_index().rename("sequences").reset_index()
        return replace(super()._factor_summary(), cluster_sizes=sizes)

    def state_probabilities(self, study: Study) -> Iterator[np.ndarray]:
        """For each of these prepared scans, (frames, states)."""
        chain = self.chain_
        if not isinstance(chain, SwitchingDMFA) or chain.settings.n_states < 2:
            raise InputError(
                "This dmfa has no brain states. Fit it with --set n_states=6, or another number."
            )
        return (chain.follow(self._scaled(scan))[2].smoothed for scan in self._applicable(study))

    def _preset(self, study: Study) -> DMFASettings:
        stimuli = stimulus_levels(study, self.stimulus)
        if self.preset == "paper":
            if (self.n_states or 1) > 1 or self.memory or self.lag:
                raise InputError(
                    "n_states, memory and lag are not part of the published form. Use the default preset."
                )
            return VariationalSettings(stimuli=stimuli)
        if self.emission_width or self.anneal_epochs is not None:
            raise InputError(
                "emission_width and anneal_epochs are of the published form. Give --preset paper."
            )
        if (self.memory or 0) > LONGEST:
            raise InputError(f"memory is {self.memory}. Give up to {LONGEST} frames.")
        length = self.sequence_length or sequence_length_for(study)
        n_sequences = sum(len(sequence_starts(scan, length)) for scan in study)
        preset = SwitchingSettings(sequence_length=length, n_clusters=min(2, n_sequences), stimuli=stimuli)
        # A filter gives each frame away to those before it, which would decide the likelihood.
        if (self.n_states or 1) > 1 and not (self.memory or self.epochs) and are_band_passed(study):
            return replace(preset, states_read_no_past=True, epochs=0)
        return preset

    @property
    def _settings(self) -> DMFASettings:
        return self.chain_.settings

    def _sequences(self, study: Study, settings: DMFASettings) -> Sequences:
        length = settings.sequence_length
        check_lengths(study, max(length, 2))
        if length < 2:
            raise InputError("sequence_length is 1, and a sequence needs 2 or more frames. Raise it.")
        n_sequences = sum(len(sequence_starts(scan, length)) for scan in study)
        if settings.n_clusters > n_sequences:
            raise InputError(
                f"n_clusters is {settings.n_clusters}, but the scans hold only {n_sequences} sequences of "
                f"{length} frames. Lower n_clusters or sequence_length."
            )
        settings.shared_factors |= isinstance(self.space_, Parcels)  # regions are already a person's own
        return Sequences(study, self._kernel, settings.scaling, length)

    def _learn(self, study: Study, settings: DMFASettings) -> None:
        sequences = self._sequences(study, settings)
        chain, self.history_["DMFA"] = _FORMS[self.preset].learn(
            sequences, settings, self._runtime(), self.random_state
        )
        self.chain_: FittedDMFA = chain
        self.shapes_, self.noise_ = chain.shapes, chain.noise
        if (n_states := self.n_states or 1) > 1:
            self.influences_.append(state_influence(study, self.state_probabilities(study), n_states))
        table, self.initial_states_ = self._clusters(study)
        self.sequences_ = {name: column.to_numpy() for name, column in table.items()}

    def _more_scores(self, scaled: ScaledScan) -> dict[str, float]:
        return self.chain_.scores(scaled)

    def _applicable(self, X: Any) -> Study:
        study = super()._applicable(X)
        if self.sequence_length is not None or self.preset == "paper":
            check_lengths(study, self._settings.sequence_length)
        return study

    def _clusters(self, study: Study) -> tuple[pd.DataFrame, np.ndarray]:
        length = self._settings.sequence_length
        tables, firsts = [], []
        for scan in study:
            scaled, starts = self._scaled(scan), sequence_starts(scan, length)
            probabilities, first = self.chain_.clusters(scaled, [(start, start + length) for start in starts])
            probability, cluster = (part.numpy() for part in probabilities.max(1))
            tables.append(
                self._keys(scaled, start=scan.frame_numbers[starts], cluster=cluster, probability=probability)
            )
            firsts.append(first.float().numpy())
        return pd.concat(tables, ignore_index=True), np.concatenate(firsts)

    def _infer(self, scaled: ScaledScan) -> list[Piece]:
        return self.chain_.infer(scaled)

    def _frame_latents(self, piece: Piece) -> dict[str, Tensor]:
        return {"states": piece.latents["path"]}

    def _for_scoring(self, scaled: ScaledScan, pieces: list[Piece]) -> list[Piece]:
        pairs = zip(pieces, self.chain_.expected_weights(scaled, pieces), strict=True)
        return [replace(piece, latents=piece.latents | {"draw": draw}) for piece, draw in pairs]

    def _draw_shapes(self, piece: Piece) -> Tensor | None:
        return None if self._settings.shared_factors else self.chain_.draw_shapes(piece)

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        return piece.latents["draw"](n_draws)

    def _preview(self, scaled: ScaledScan, pieces: list[Piece], study: Study) -> dict[str, Any]:
        length = self._settings.sequence_length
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
            preview["forecast"] = self._forecast_preview(scaled)
        return preview

    def _forecast_preview(self, scaled: ScaledScan) -> dict[str, np.ndarray]:
        """(frames, 3) series at the peaks of the three leading factors."""
        voxels = self.components_[:3].argmax(axis=1)
        chunks = [
            {name: values[:, voxels] for name, values in {"truth": truth, **forecasts}.items()}
            for truth, forecasts in self.chain_.forecasts(scaled)
        ]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def forget_people(self) -> None:
        """For an export: also drop the training sequences, and move any cluster that is one person's."""
        super().forget_people()
        counts = pd.crosstab(self.clusters_["cluster"], self.clusters_["participant_id"])
        shares = counts.max(axis=1) / counts.sum(axis=1)
        if counts.shape[1] > 1 and len(personal := shares.index[shares > MOST_OF_ONE_PERSON]):
            if moved := self.chain_.without(personal):
                warn(
                    "A cluster held mostly one person's sequences. The export moves it to the clusters' mean."
                )
                self.chain_ = moved
            else:
                self.influences_.append((float(shares.max()), f"Cluster {shares.idxmax()}"))
        self.sequences_ = {name: column[:0] for name, column in self.sequences_.items()}
        self.initial_states_ = self.initial_states_[:0]

    def write_tables(self, folder: Path) -> None:
        super().write_tables(folder)
        if len(self.clusters_):
            write_table(folder / "clusters.tsv", self.clusters_)
