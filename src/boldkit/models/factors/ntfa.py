"""Neural topographic factor analysis (Sennesh et al., 2020)."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from boldkit.core.summary import FactorSummary
from boldkit.factors.gaussian import Normal, laplace, weight_posterior
from boldkit.factors.ntfa_network import NTFANetwork, NTFAObjective, start_ntfa, stimulus_codes
from boldkit.factors.piece import Piece
from boldkit.factors.pooled import adapt, ridge_inverse
from boldkit.factors.preview import labelled_points
from boldkit.factors.refine import units_of
from boldkit.factors.scaled import ScaledScan, sequence_starts
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import NTFASettings
from boldkit.factors.spatial import LinearisedSpatial
from boldkit.factors.stimuli import stimulus_columns, stimulus_levels
from boldkit.files import write_table
from boldkit.models.factors.trained import TrainedFactorModel, sequence_length_for
from boldkit.parameters import Count
from boldkit.sampling.dependence import people_of
from boldkit.study import Study
from boldkit.training import load_weights, weights_of

_USUAL_COLUMNS = ("trial_type", "stimulus", "task")
REST = "(rest)"


class NTFA(TrainedFactorModel):
    """Embeddings of participants and stimuli, from which networks give the factors and their weights.

    It starts from HTFA and from principal components of how people and stimuli differ, and maximises the
    ELBO. A new scan gets its own factors and embedding under the frozen networks. A bundle holds
    `participant_embeddings_` and `stimulus_embeddings_` as tables too.

    Args:
        n_factors, scaling, noise, atlas: As for `TFA`.
        embedding_size: Of a participant, and of a stimulus: 2.
        stimulus: A column of the events or a label of the scans: the first present of trial_type, stimulus
            and task. Frames outside any event are rest.
        lag: Seconds from a stimulus to its frames: 0 in "paper". Without it a frame belongs to the stimulus
            whose response, timed as for `DMFA`, is strongest in it.
        epochs, learning_rate: About 300 steps in 20 to 100 epochs, at 0.003. In "paper", 1000 at 0.005.
        batch_size: Up to 10 sequences, of up to 75 frames.
        preset, random_state, device, devices, precision: As for every network.
    """

    embedding_size: Count = 2

    @property
    def participant_embeddings_(self) -> pd.DataFrame:
        return _embedding_table("participant_id", *self.embeddings_["participants"])

    @property
    def stimulus_embeddings_(self) -> pd.DataFrame:
        return _embedding_table("stimulus", *self.embeddings_["stimuli"])

    def _preset(self, study: Study) -> NTFASettings:
        present, length = stimulus_columns(study), sequence_length_for(study)
        column = self.stimulus or next((name for name in _USUAL_COLUMNS if name in present), None)
        batch_size = max(1, min(10, 640 // length, 2**26 // (length * self.space_.n_locations)))
        n_sequences = sum(len(sequence_starts(scan, length)) for scan in study)
        steps = max(1, math.ceil(n_sequences / (self.batch_size or batch_size)))
        preset = NTFASettings(
            sequence_length=length,
            epochs=min(100, max(20, 300 // steps)),
            batch_size=batch_size,
            learning_rate=0.003,
            stimulus=column,
            stimuli=stimulus_levels(study, column),
        )
        return (
            replace(preset, noise=0.1, epochs=1000, learning_rate=0.005) if self.preset == "paper" else preset
        )

    @property
    def _settings(self) -> NTFASettings:
        return NTFASettings.of(self.settings_)

    def _learn(self, study: Study, settings: NTFASettings) -> None:
        sequences = Sequences(study, self._kernel, settings.scaling, settings.sequence_length)
        scans = np.array([index for index, _ in sequences.places])
        owners = pd.factorize(people_of(study)[scans])[0]
        people = study.participant_ids[scans[np.unique(owners, return_index=True)[1]]]
        task = NTFAObjective(start_ntfa(sequences, owners, settings), sequences, owners, settings)
        self.history_["NTFA"], self.shapes_ = task.fit(self._runtime(), self.random_state)
        self.network_, self.noise_ = weights_of(task.module.network), task.module.network.noise.item()
        shown = np.unique(np.concatenate([stimulus_codes(scan, settings).unique() for scan in study]))
        self.embeddings_ = {
            "participants": (np.array(people, dtype=str), task.module.participants.means.numpy().copy()),
            "stimuli": (np.array([REST, *settings.stimuli])[shown], self.network_["stimulus_mean"][shown]),
        }

    def _network(self) -> NTFANetwork:
        with torch.random.fork_rng(devices=[]):
            network = NTFANetwork(self._settings)
        load_weights(network, self.network_)
        return network.double().requires_grad_(False)

    def _infer(self, scaled: ScaledScan) -> list[Piece]:
        network, codes = self._network(), stimulus_codes(scaled.scan, self._settings)
        spatial = LinearisedSpatial(network, network.spatial, self._settings.embedding_size)
        shapes = adapt(self._kernel, scaled.chunks, spatial.prior, self.noise_).shapes
        projections, gram, _ = scaled.products(shapes)
        inverse = ridge_inverse(gram)
        fitted, error = projections @ inverse, self.noise_**2 * inverse.diagonal()
        offsets = (shapes - network.template) / units_of(network.template)

        def cost(embedding: Tensor) -> Tensor:
            prior = network.weights(embedding, network.stimulus_mean)
            of_fitted = Normal(prior.mean[codes], 0.5 * (prior.std.square() + error).log()[codes])
            evidence = (
                of_fitted.log_density(fitted).sum() + network.spatial(embedding).log_density(offsets).sum()
            )
            return 0.5 * embedding.square().sum() - evidence

        participant = laplace(cost, spatial.latent(shapes).mean)
        prior = network.weights(participant.mean, network.stimulus_mean[codes])
        weights = weight_posterior(projections, gram, prior, self.noise_).mean
        latents = {"participant": participant, "codes": codes, "network": network}
        return [Piece(0, scaled.scan.n_frames, shapes, weights, latents)]

    def _frame_latents(self, piece: Piece) -> dict[str, Tensor]:
        return {
            "participant_embeddings": piece.latents["participant"].mean.expand(len(piece.weights), -1),
            "stimulus_embeddings": piece.latents["network"].stimulus_mean[piece.latents["codes"]],
        }

    def _draw_shapes(self, piece: Piece) -> Tensor:
        network = piece.latents["network"]
        return network.in_millimetres(network.spatial(piece.latents["participant"].sample()).sample())

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        network, participant = piece.latents["network"], piece.latents["participant"]
        people = torch.stack([participant.sample() for _ in range(n_draws)])[:, None]
        stimuli = torch.stack([network.stimuli.sample() for _ in range(n_draws)])[:, piece.latents["codes"]]
        return {"log_likelihood": network.weights(people, stimuli)}

    def _factor_summary(self) -> FactorSummary:
        return replace(super()._factor_summary(), stimulus_embeddings=self.stimulus_embeddings_)

    def _preview(self, scaled: ScaledScan, pieces: list[Piece], study: Study) -> dict[str, Any]:
        people, embeddings = self.embeddings_["participants"]
        scan_of = {scan.participant_id: scan for scan in study}
        points = labelled_points(embeddings[:, :2], [scan_of[person] for person in people])
        return super()._preview(scaled, pieces, study) | {"participants": points}

    def forget_people(self) -> None:
        """For an export: also drop the participants' embeddings."""
        super().forget_people()
        size = self._settings.embedding_size  # the parameter may be a list that was searched
        self.embeddings_["participants"] = np.array([], dtype=str), np.zeros((0, size))

    def write_tables(self, folder: Path) -> None:
        super().write_tables(folder)
        if len(people := self.participant_embeddings_):
            write_table(folder / "participant_embeddings.tsv", people)
        write_table(folder / "stimulus_embeddings.tsv", self.stimulus_embeddings_)


def _embedding_table(key: str, names: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({key: names} | {f"z{axis}": column for axis, column in enumerate(values.T)})
