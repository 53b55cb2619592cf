"""TFF's classifier and regressor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from boldkit.core.summary import FitSummary
from boldkit.errors import InputError
from boldkit.geometry import Attribution
from boldkit.models.tff.base import TFFBase
from boldkit.models.tff.notes import network_notes
from boldkit.models.tff.self_supervised import TFF
from boldkit.models.tff.settings import geometry_of, resolve
from boldkit.models.tff.transfer import carried_over
from boldkit.models.tff.windowed import WindowedModel
from boldkit.nn.supervised import Labels
from boldkit.nn.tff.attribution import importance, on_the_brain, usual_anatomy
from boldkit.nn.tff.examples import Examples
from boldkit.nn.tff.finetuning import Finetuning
from boldkit.nn.tff.head_start import FOCUSES, HeadStart
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.maps import MapModel
from boldkit.nn.tff.network import Backbone
from boldkit.nn.tff.settings import TFFSettings
from boldkit.nn.tff.stages import schedule_of
from boldkit.parameters import Natural, NonNegative, Positive, Share
from boldkit.sampling.cutting import unlabelled
from boldkit.sampling.holdout import hold_out
from boldkit.sampling.targets import loss
from boldkit.study import Study
from boldkit.training import Runtime, load_weights, seeded, train, weights_of

_RATE_FOR_TRAITS = 0.1
_USEFUL_LOSS, _SAMPLES_FOR_FULL_RATE = 0.95, 200


class TFFSupervised(TFFBase, WindowedModel):
    """A backbone that is pre-trained here or taken from `init`, a head in closed form, and fine-tuning."""

    pretrain: bool = True
    epochs: Natural | None = None
    learning_rate: Positive | None = None
    dropout: Share | None = None
    readout: Literal["positions", "mean", "products", "summary"] | None = None
    focus: NonNegative | None = None

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        return replace(super().summary(), notes=network_notes(self._settings))

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        runtime, seed, examples = Runtime.of(self), self.random_state, self._examples(study, targets)
        settings, weights = self._starting_point(study, runtime)
        with seeded(seed):
            network = Predictor(settings, self.masker_.shape, self._n_outputs)
        load_weights(network.backbone, weights)
        split = hold_out(study, examples.targets, settings.validation_share, seed)
        if settings.readout != "summary":
            network, settings = self._with_head(network.backbone, settings, examples, split[0], runtime)
        labels = Labels(study, examples.targets, split, settings.loss)  # type: ignore[arg-type]
        objective = Finetuning(network, self.masker_, settings, labels)
        schedule = schedule_of(settings, settings.epochs, settings.learning_rate)
        self.history_[objective.name] = train(objective, schedule, runtime, seed)
        self.finetuned_ = settings.epochs > 0
        self.usual_anatomy_ = usual_anatomy(self.masker_, study) if settings.reads_anatomy else None
        self._keep(network, settings)

    def _starting_point(self, study: Study, runtime: Runtime) -> tuple[TFFSettings, dict[str, np.ndarray]]:
        """Set the masker, and return the settings and the backbone's weights."""
        if (start := self.starting_model()) is None:
            geometry = geometry_of(study, self._given_atlas())
            settings = resolve(self, study, geometry, pretrain=self.pretrain)
            network = self._pretrain(study, unlabelled(study), geometry, settings, runtime)
            return settings, weights_of(network.backbone)
        if not self.pretrain:
            raise InputError("tff-vanilla starts from nothing, so it takes no --init. Fit tff instead.")
        self.masker_, self.slices_ = carried_over(start, study, self._given_atlas()), start.slices_
        self.trained_on_ += start.trained_on_
        self.history_ = {stage: rows for stage, rows in start.history_.items() if stage != Finetuning.name}
        settings, weights = (
            resolve(self, study, self.masker_.space, start._settings),
            start._backbone_weights(),
        )
        weights["transformer.positions"] = weights["transformer.positions"][: settings.window + 1]
        if settings.norm == "pre":
            weights["transformer.whitening"] = weights["transformer.whitening"][
                : settings.window, : settings.window
            ]
        return settings, weights

    def _with_head(
        self,
        backbone: Backbone,
        settings: TFFSettings,
        examples: Examples,
        rows: np.ndarray,
        runtime: Runtime,
    ) -> tuple[Predictor, TFFSettings]:
        """Choose what the head reads, and fit it in closed form to the examples at `rows`."""
        start = HeadStart(backbone, self.masker_, examples.at(rows), runtime.device, self.random_state)
        readouts = [settings.readout]
        if self.readout is None and settings.readout == "mean" and settings.window > 1:
            readouts.append("positions")
        settings = start.choose(settings, readouts, FOCUSES if self.focus is None else [self.focus])
        with seeded(self.random_state):
            network = Predictor(settings, self.masker_.shape, self._n_outputs)
        network.backbone = backbone
        held_out = start.fit(network, settings)
        if self.learning_rate is None and settings.preset == "default":
            factor = _caution(held_out, examples.targets[rows], settings.readout)
            settings = replace(settings, learning_rate=float(f"{factor * settings.learning_rate:.2g}"))
        self._held_out = held_out if len(rows) == len(examples.scans) else None
        return network, settings

    def _build(self) -> Predictor:
        return Predictor(self._settings, self.masker_.shape, self._n_outputs)

    def _window_outputs(self, study: Study) -> list[np.ndarray]:
        if self._settings.events and (whole := [scan for scan in study if scan.onset is None]):
            raise InputError(
                f"The model learned from events, and {whole[0].name} is a whole scan. "
                "Use boldkit.predict, which cuts scans into their events."
            )
        network = self._network()
        return list(map(self._in_units, self._read(study, network, network.read_out)))

    def _explain(self, study: Study, maps: Sequence[MapModel] = ()) -> Attribution:
        masker, window = self._masker_for(study), self._settings.span
        values = importance(
            self._network(), maps, masker, study, window, self._runtime(), self.usual_anatomy_
        )
        return on_the_brain(values, masker, study, self._mean_outputs(study))


def _caution(held_out: np.ndarray, targets: np.ndarray, readout: str) -> float:
    """The share of the rate to use. A few samples for each output would only shake a head that predicts."""
    if loss(held_out, targets) > _USEFUL_LOSS * loss(0 * held_out, targets):
        return 1.0
    if readout == "products" and targets.dtype.kind == "f":
        return _RATE_FOR_TRAITS  # squared error, unlike cross-entropy, goes on pulling at what already fits
    return min(len(targets) / held_out.shape[1] / _SAMPLES_FOR_FULL_RATE, 1.0)


_ARGUMENTS = """

    Args:
        init: A fitted TFF model, or its bundle, to start from. Without one, `fit` pre-trains first.
        pretrain: False leaves out the two stages of pre-training, as `tff-vanilla` does.
        epochs: Of fine-tuning: at most 10 / 30. With 0 the network keeps its closed-form head, which is
            fitted to at most 20,000 samples or 2,000 whole scans, and `finetuned_` is false.
        learning_rate: From 5e-4, growing with the root of the samples past 300, to 3e-3 / 1e-4. "default"
            lowers it where the closed-form head already predicts: for few samples, and for a numeric trait.
        dropout: 0.1 / 0.35.
        readout: What the head reads: all tokens ("positions"), their "mean", their "products" over time, or
            CLS alone ("summary"). By default it follows from the samples and from cross-validation.
        focus: How sharply the encoder starts out favouring the locations that respond to the target.
        adjust, harmonize: Label columns to remove from the scans: covariates, and a site.
        task: Fixed by the class.{}
        {}: As for `TFF`.
    """
_INHERITED = ", ".join(TFF().get_params())


class TFFClassifier(TFFSupervised):
    __doc__ = "Predicts one of two or more classes, which count equally." + _ARGUMENTS.format("", _INHERITED)

    task: Literal["classification"] = "classification"


class TFFRegressor(TFFSupervised):
    __doc__ = "Predicts a number." + _ARGUMENTS.format('\n        loss: "mse" or "l1".', _INHERITED)

    task: Literal["regression"] = "regression"
    loss: Literal["mse", "l1"] = "mse"
