"""TFF's classifier and regressor."""

from copy import copy
from dataclasses import asdict, field, replace
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from boldkit.core.bundle import load
from boldkit.core.estimator import Estimator
from boldkit.core.summary import FitSummary
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.models.tff.attribution import directed, importance, usual_anatomy
from boldkit.models.tff.base import TFFBase
from boldkit.models.tff.examples import Examples
from boldkit.models.tff.head_start import FOCUSES, HeadStart
from boldkit.models.tff.maps import MapModel, fit_maps, map_kinds
from boldkit.models.tff.notes import notes
from boldkit.models.tff.probe import fit_probe
from boldkit.models.tff.self_supervised import TFF
from boldkit.models.tff.settings import ARCHITECTURE, PRETRAINING, SHARED, preset_for
from boldkit.models.tff.transfer import geometry_for, warn_of_other_tr
from boldkit.nn.supervised import Labels
from boldkit.nn.tff.finetuning import Finetuning
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.inputs import extent_of
from boldkit.parameters import Natural, NonNegative, Positive, Share
from boldkit.sampling.dependence import people_or_runs
from boldkit.sampling.holdout import hold_out
from boldkit.study import Atlas, Attribution, Study, Volume
from boldkit.training import Runtime, load_weights, seeded, train, weights_of


class TFFSupervised(TFFBase, Supervised):
    init: TFFBase | str | None = field(default=None, metadata={"stored": False})
    pretrain: bool = True
    epochs: Natural | None = None
    learning_rate: Positive | None = None
    dropout: Share | None = None
    readout: Literal["positions", "mean", "products", "summary"] | None = None
    focus: NonNegative | None = None
    frame_head: Literal["linear", "quadratic", "none"] | None = None

    def predict_with_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities or values, and their standard deviation between each sample's windows."""
        return self._with_spread(self._new_scans(X))

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        summary, settings = super().summary(), self._resolved
        name = "tff-linear" if settings.linear and not self.finetuned_ else summary.name
        return replace(summary, name=name, notes=notes(settings, self.finetuned_, self.maps_))

    def starting_model(self) -> Any:
        return self.init if self.init is None or isinstance(self.init, Estimator) else load(self.init)

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        Runtime.of(self)  # refuses, before any work, hardware that is not there
        if self.task == "regression":
            self.target_mean_, self.target_scale_ = float(targets.mean()), float(targets.std()) or 1.0
            targets = ((targets - self.target_mean_) / self.target_scale_).astype(np.float32)
        start = self._starting_point(study)
        offsets = np.zeros((len(study), self._n_outputs), np.float32)
        examples = Examples(study, targets, offsets, people_or_runs(study))
        self.maps_: list[MapModel] = []
        self.finetuned_ = self._resolved.epochs > 0
        network = self._started(start)
        if self._resolved.linear:
            maps, examples = fit_maps(map_kinds(self._resolved, examples), self.masker_, examples)
            factor, self._held_out = fit_probe(
                network, self.masker_, self._resolved, examples, self._runtime()
            )
            self.maps_ = [model.times(factor) for model in maps if factor]
        else:
            network = self._finetuned(network, examples)
        if self._resolved.reads_anatomy or any(part.kind == "anatomy" for part in self.maps_):
            self.usual_anatomy_ = usual_anatomy(self.masker_, study)  # to explain a lone scan against
        self.weights_, self.masker_ = weights_of(network), replace(self.masker_)

    def _started(self, start: TFFBase | None) -> Predictor:
        with seeded(self.random_state):
            network = self._build()
        if start is not None:
            load_weights(network.backbone, _backbone_weights(start, self._resolved.window))
        return network

    def _finetuned(self, network: Predictor, examples: Examples) -> Predictor:
        settings, seed = self._resolved, self.random_state
        split = hold_out(examples.scans, examples.targets, settings.validation_share, seed)
        if settings.readout != "summary":
            head_start = HeadStart(
                network.backbone, self.masker_, examples.at(split[0]), self._runtime().device, seed
            )
            readouts = [settings.readout]
            # A frame's place in a window means something only if the window is the whole event.
            is_whole = 1 < max(scan.n_frames for scan in examples.scans) <= settings.window
            if self.readout is None and settings.readout == "mean" and is_whole:
                readouts.append("positions")
            settings = head_start.choose(settings, readouts, FOCUSES if self.focus is None else [self.focus])
            self.settings_ = asdict(settings)
            network = self._started(None)
            network.backbone = head_start.backbone
            self._held_out = head_start.fit(network, settings)
        labels = Labels(examples.scans, examples.targets, split, settings.loss)  # type: ignore[arg-type]
        schedule = self._schedule(settings.epochs, settings.learning_rate)
        objective = Finetuning(network, self.masker_, settings, labels)
        self.history_[objective.name] = train(objective, schedule, Runtime.of(self), seed)
        return network

    def _starting_point(self, study: Study) -> TFFBase | None:
        """Set the settings and the box, and return the model whose backbone this one starts from."""
        start, linear = self.starting_model(), self._is_linear()
        if start is None:
            # Without fine-tuning there would be no network to speak of, but the linear model that it holds.
            linear |= self.linear is None and self.epochs == 0 and self.preset == "default"
            if not self.pretrain and (linear or self.preset == "paper"):
                self._learn_box(study, linear)
                self.slices_ = {}
                return None
            names = (*SHARED, "preset", "random_state", "device", "devices", "precision")
            parameters = {name: getattr(self, name) for name in names}
            if not self.pretrain:
                parameters |= {"stage1_epochs": 0, "stage2_epochs": 0}
            start = TFF(**parameters).set_params(linear=linear).fit(study)
        elif not isinstance(start, TFFBase) or "weights_" not in vars(start):
            raise InputError(f"init ({self.init}) is not a fitted TFF. Give what `boldkit pretrain` wrote.")
        elif not self.pretrain:
            raise InputError("tff-vanilla starts from nothing, so it takes no --init. Fit tff instead.")
        else:
            self.trained_on_ += start.trained_on_
            start = self._fitted_to(start, study)
        self._inherit(start, study, linear or (start._resolved.linear and self.linear is None))
        return start

    def _fitted_to(self, start: TFFBase, study: Study) -> TFFBase:
        """The pre-trained model, as it reads this study."""
        space = geometry_for(
            start.masker_.space, study, None if self.atlas is None else Atlas.read(self.atlas)
        )
        warn_of_other_tr(start.repetition_times_, study)
        start = copy(start)
        start.masker_ = replace(start.masker_, space=space)  # type: ignore[arg-type]
        if (usual := vars(start).get("usual_")) and not getattr(space, "source", None):
            usual.warn_of_misfits(study)
        return start

    def _inherit(self, start: TFFBase, study: Study, linear: bool) -> None:
        """Take over the mask, crop and architecture, which the starting weights belong to."""
        theirs, self.masker_, self.slices_ = asdict(start._resolved), start._box_for(study), start.slices_
        if self.preset == "paper" and theirs["preset"] != "paper" and not linear:
            raise InputError(
                "init was made with the default preset. Drop --preset paper, or pre-train with it."
            )
        extent = extent_of(self.masker_.space) if isinstance(self.masker_.space, Volume) else None
        given = self.get_params(deep=False) | {"encoder": theirs["encoder"]}
        preset = preset_for(theirs["preset"], linear, given, study, extent)
        inherited = {name: theirs[name] for name in (*ARCHITECTURE, *PRETRAINING)}
        inherited["window"] = min(theirs["window"], max(scan.n_frames for scan in study))
        if theirs["linear"] == linear or theirs["anatomy"] == "network":
            inherited["anatomy"] = theirs["anatomy"]
        if self.frame_head == "none" and not linear:
            inherited["readout"] = "summary"
        settings = self._settle(replace(preset, **inherited), extent is not None)
        for name in ARCHITECTURE:
            if not np.array_equal(self.settings_[name], theirs[name]):
                raise InputError(
                    f"{name} is {self.settings_[name]}, but init has {theirs[name]}. Leave it unset."
                )
        if settings.window > theirs["window"]:
            raise InputError(f"init knows windows of up to {theirs['window']} frames. Set no longer window.")
        if self.init is None and not self.pretrain:
            self.settings_ |= {"stage1_epochs": 0, "stage2_epochs": 0}
        self.history_ = {stage: rows for stage, rows in start.history_.items() if stage != Finetuning.name}

    def _build(self) -> Predictor:
        return Predictor(self._resolved, self.masker_.shape, self._n_outputs)

    def _evidence(self, study: Study) -> np.ndarray:
        """(samples, outputs) log odds, or values."""
        study = self.scan_adjustment_.apply(study) if self.scan_adjustment_ else study
        return self._in_units(np.array([outputs.mean(axis=0) for outputs in self._window_outputs(study)]))

    def _held_out_evidence(self) -> np.ndarray:
        """The same for the training samples, from closed-form heads that left each one's unit out."""
        return self._in_units(self._held_out.astype(float))

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.target_scale_ + self.target_mean_ if self.task == "regression" else outputs

    def _apply(self, study: Study) -> np.ndarray:
        return self._with_spread(study)[0]

    def _with_spread(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._window_outputs(study)
        if self.task == "regression":
            outputs = list(map(self._in_units, outputs))
            return np.array([one.mean() for one in outputs]), np.array([one.std() for one in outputs])
        probabilities = softmax([logits.mean(axis=0) for logits in outputs], axis=1)
        chosen = zip(outputs, probabilities.argmax(axis=1), strict=True)
        return probabilities, np.array([softmax(logits, axis=1)[:, best].std() for logits, best in chosen])

    def _window_outputs(self, study: Study) -> list[np.ndarray]:
        """For each sample, the (windows, outputs) of all its windows."""
        if self._resolved.events and (whole := [scan for scan in study if scan.onset is None]):
            raise InputError(
                f"The model learned from events, and {whole[0].name} is a whole scan. "
                "Use boldkit.predict, which cuts scans into their events."
            )
        network, masker = self._network(), replace(self.masker_)
        return [
            outputs.astype(float) + sum(model.outputs(masker, scan) for model in self.maps_)
            for scan, outputs in zip(study, self._read(study, network, network.read_out), strict=True)
        ]

    def _explain(self, study: Study) -> Attribution:
        masker, window, usual = self._box_for(study), self._resolved.window, vars(self).get("usual_anatomy_")
        values = importance(self._network(), self.maps_, masker, study, window, self._runtime(), usual)
        signed = directed(values, masker, study, self._evidence(study))
        maps = {str(place): masker.to_brain(own, study) for place, own in enumerate(signed)}
        return replace(masker.to_brain(values, study), signed=maps)


_ARGUMENTS = """

    Args:
        init: A fitted TFF model, or its bundle, to start from. Without one, `fit` pre-trains first.
        pretrain: False leaves out the two stages of pre-training, as `tff-vanilla` does.
        epochs, learning_rate, dropout: Of fine-tuning.
        readout: What the head reads: all tokens ("positions"), their "mean", their "products" over time, or
            CLS alone ("summary"). By default it follows from the samples and from cross-validation.
        focus: How sharply the encoder starts out favouring the locations that respond to the target.
        frame_head: "linear" or "quadratic" asks for `tff-linear`, with that head.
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


def _backbone_weights(start: TFFBase, window: int) -> dict[str, np.ndarray]:
    weights = {
        name.removeprefix("backbone."): value
        for name, value in start.weights_.items()
        if name.startswith("backbone.")
    }
    if "transformer.whitening" in weights:
        weights["transformer.whitening"] = weights["transformer.whitening"][:window, :window]
    return weights | {"transformer.positions": weights["transformer.positions"][: window + 1]}
