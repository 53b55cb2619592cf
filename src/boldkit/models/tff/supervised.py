"""TFF's classifier and regressor."""

import copy
from dataclasses import field, replace
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from boldkit.core.bundle import load
from boldkit.core.estimator import Estimator
from boldkit.core.holdout import hold_out, independent_units
from boldkit.core.supervised import Supervised
from boldkit.core.targets import balancing_weights
from boldkit.errors import InputError
from boldkit.models.tff.base import TFFBase
from boldkit.models.tff.examples import Examples
from boldkit.models.tff.finetuning import Finetuning
from boldkit.models.tff.maps import fit_maps
from boldkit.models.tff.probe import Probe
from boldkit.models.tff.self_supervised import TFF
from boldkit.models.tff.settings import ARCHITECTURE, PRETRAINING, SHARED, preset_values
from boldkit.nn.tff.attribution import importance
from boldkit.nn.tff.heads import Predictor
from boldkit.parameters import Natural, Positive, Share
from boldkit.study import Attribution, Study
from boldkit.training import Runtime, load_weights, seeded, train, weights_of


class _Supervised(TFFBase, Supervised):
    init: TFFBase | str | None = field(default=None, metadata={"stored": False})
    """A fitted TFF model, or its bundle, to start from. Without one, `fit` pre-trains first."""
    pretrain: bool = True
    epochs: Natural | None = None
    learning_rate: Positive | None = None
    dropout: Share | None = None
    frame_head: Literal["linear", "quadratic", "none"] | None = None

    def _train(self, study: Study, targets: np.ndarray, weights: np.ndarray, loss: str) -> None:
        runtime = Runtime.of(self)
        start = self._starting_point(study)
        self.slices_ = getattr(start, "slices_", {})
        if start is None:
            self._learn_box(study)
        else:
            self._inherit(start, study)
        settings = self.settings_
        # Activity has no preferred sign, except where it is locked to events or sits on top of anatomy.
        is_rest = all(scan.onset is None for scan in study)
        settings |= {
            "loss": loss,
            "events": not is_rest,
            "flip_sign": is_rest and settings["anatomy"] in ("linear", "none"),
        }

        offsets = np.zeros((len(study), self._n_outputs), np.float32)
        examples = Examples(study, targets, offsets, weights.astype(np.float32), independent_units(study))
        maps, examples = fit_maps(settings, self.box_, examples)
        with seeded(self.random_state):
            network = self._build()
        if start is not None:
            load_weights(network.backbone, _backbone_weights(start, settings["window"]))
        trust = self._finetune(network, examples, runtime)
        self.maps_ = [model.times(trust) for model in maps if trust]
        self.weights_ = weights_of(network)

    def _finetune(self, network: Predictor, examples: Examples, runtime: Runtime) -> float:
        """Start from the probe where there is a frame head, and return to it unless training does better.

        Returns the factor that the examples' offsets keep beside the network.
        """
        settings, seed = self.settings_, self.random_state
        kept, held = hold_out(examples.scans, examples.targets, settings["validation_share"], seed)
        probe = Probe(network, self.box_, settings, examples, runtime) if network.pool else None
        trust = probe.fit(network, kept) if probe else 1.0
        untrained = copy.deepcopy(network) if probe and len(held) else None
        trusted = replace(examples, offsets=trust * examples.offsets)
        task = Finetuning(network, self.box_, settings, trusted.at(kept), trusted.at(held))
        schedule = self._schedule(settings["epochs"], settings["learning_rate"])
        self.history_[task.name] = train(task, schedule, runtime, seed)
        self.finetuned_ = settings["epochs"] > 0 and (untrained is None or task.beats(untrained, runtime))
        if probe is None or self.finetuned_:
            return trust
        network.load_state_dict((untrained or network).state_dict())
        return probe.fit(network, np.arange(len(examples.scans)))

    def _explain(self, X: Any) -> Attribution:
        """A map of where the predictions for these samples come from, by integrated gradients."""
        study, runtime = self._scans_in_space(X), Runtime.choose(self.device, self.precision)
        values = importance(self._network(), self.maps_, self.box_, study, self.settings_["window"], runtime)
        return Attribution(self.box_.space.image(values))

    def _starting_point(self, study: Study) -> TFFBase | None:
        if self.init is None:
            names = (*SHARED, "preset", "random_state", "device", "devices", "precision")
            return TFF(**{name: getattr(self, name) for name in names}).fit(study) if self.pretrain else None
        start = self.init if isinstance(self.init, TFFBase) else load(self.init)
        if not isinstance(start, TFFBase) or not hasattr(start, "weights_"):
            raise InputError(f"init ({self.init}) is not a fitted TFF. Give what `boldkit pretrain` wrote.")
        if not self.pretrain:
            raise InputError("tff-vanilla starts from nothing, so it takes no --init. Fit tff instead.")
        start._scans_in_space(study)
        self.trained_on_ += start.trained_on_
        return start

    def _inherit(self, start: TFFBase, study: Study) -> None:
        """Take over the mask, crop and architecture, which the starting weights belong to."""
        theirs = start.settings_
        inherited = {name: theirs[name] for name in (*ARCHITECTURE, *PRETRAINING, "anatomy", "window")}
        if self.preset == "paper" and theirs["preset"] != "paper":
            raise InputError(
                "init was made with the default preset. Drop --preset paper, or pre-train with it."
            )
        self.settings_ = self._settings(preset_values(theirs["preset"], study, start.box_.size) | inherited)
        self.settings_["preset"] = theirs["preset"]
        for name in ARCHITECTURE:
            if not np.array_equal(self.settings_[name], theirs[name]):
                raise InputError(
                    f"{name} is {self.settings_[name]}, but init has {theirs[name]}. Leave it unset."
                )
        if self.settings_["window"] > theirs["window"]:
            raise InputError(f"init knows windows of up to {theirs['window']} frames. Set no longer window.")
        self.box_ = start.box_
        self.history_ = {stage: rows for stage, rows in start.history_.items() if stage != Finetuning.name}

    def _build(self) -> Predictor:
        return Predictor(self.settings_, self.box_.shape, self._n_outputs)

    def _window_outputs(self, X: Any) -> list[np.ndarray]:
        """For each sample, the (windows, outputs) of all its windows."""
        study, network = self._new_scans(X), self._network()
        if self.settings_["events"] and (whole := [scan for scan in study if scan.onset is None]):
            raise InputError(
                f"The model learned from events, and {whole[0].name} is a whole scan. "
                "Use boldkit.predict, which cuts scans into their events."
            )
        return [
            outputs.astype(float) + sum(model.outputs(self.box_, scan) for model in self.maps_)
            for scan, outputs in zip(study, self._read(study, network, network.read_out), strict=True)
        ]

    def predict_with_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities or values, and their standard deviation between each sample's windows."""
        outputs = self._settled()._window_outputs(X)
        if self.task == "regression":
            outputs = [values * self.target_scale_ + self.target_mean_ for values in outputs]
            return np.array([one.mean() for one in outputs]), np.array([one.std() for one in outputs])
        probabilities = softmax([logits.mean(axis=0) for logits in outputs], axis=1)
        chosen = zip(outputs, probabilities.argmax(axis=1), strict=True)
        return probabilities, np.array([softmax(logits, axis=1)[:, best].std() for logits, best in chosen])

    def _outputs_with_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.predict_with_spread(X)

    def _apply(self, study: Study) -> np.ndarray:
        return self.predict_with_spread(study)[0]

    def _start(self) -> Any:
        return self.init if self.init is None or isinstance(self.init, Estimator) else load(self.init)


class TFFClassifier(_Supervised):
    """Predicts one of two or more classes, which count equally however large they are."""

    task: Literal["classification"] = "classification"

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self._train(study, targets, balancing_weights(targets), "cross_entropy")


class TFFRegressor(_Supervised):
    """Predicts a number."""

    task: Literal["regression"] = "regression"
    loss: Literal["mse", "l1"] = "mse"

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.target_mean_, self.target_scale_ = float(targets.mean()), float(targets.std()) or 1.0
        standard = ((targets - self.target_mean_) / self.target_scale_).astype(np.float32)
        self._train(study, standard, np.ones(len(study)), self.loss)


def _backbone_weights(start: TFFBase, window: int) -> dict[str, np.ndarray]:
    weights = {
        name.removeprefix("backbone."): value
        for name, value in start.weights_.items()
        if name.startswith("backbone.")
    }
    return weights | {"transformer.positions": weights["transformer.positions"][: window + 1]}
