"""`tff-linear`: ridge regression on the frames' principal components, with no transformer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import clone

from boldkit.core.estimator import WithAtlas
from boldkit.core.summary import Embedding, FitSummary
from boldkit.errors import InputError
from boldkit.features.frame_components import FrameComponentFeatures, learn_components
from boldkit.geometry import Attribution
from boldkit.linear.focused import MOST_SAMPLES, FocusedRidge
from boldkit.linear.heads import Head
from boldkit.linear.templates import fit_ridge_or_templates
from boldkit.models.linear_model import LinearHead
from boldkit.models.tff.notes import linear_notes
from boldkit.models.tff.settings import geometry_of
from boldkit.models.tff.transfer import carried_over
from boldkit.models.tff.windowed import WindowedModel
from boldkit.nn.tff.attribution import importance, on_the_brain, usual_anatomy
from boldkit.nn.tff.examples import Examples
from boldkit.nn.tff.head_start import MOST_STEPS
from boldkit.nn.tff.heads import LinearProbe
from boldkit.nn.tff.inference import FittedEncoder
from boldkit.nn.tff.maps import MapFitter, MapModel, image_of
from boldkit.nn.tff.readouts import product_prior
from boldkit.parameters import Count
from boldkit.sampling.kinds import sample_kind
from boldkit.sampling.targets import loss
from boldkit.study import Study
from boldkit.training import Runtime


class _Pooled(NamedTuple):
    """What the pooled model computes without labels."""

    maps: MapFitter
    ridge: FocusedRidge
    means: np.ndarray


class TFFLinear(LinearHead, WithAtlas, WindowedModel):
    """Ridge regression on the frames' whitened principal components, rotated by varimax.

    It reads the components of an event or an image, and for whole scans the log variances and correlations of
    the leading 64. A ridge model of an event's mean pattern is added, and so are those of a scan's mean image
    and of its amplitudes where they cross-validate at z ≥ 4 in 10 or more people. Each is an average of nine,
    from plain ridge to ones that focus on a few features, and learns from at most 2,000 samples. Where the
    brain's bounding box has over 4,000 voxels, it is averaged into 16,000 or fewer small cubes.

    Args:
        width: How many components: by default 128, or 256 for events, whose components are half whitened.
        window, stride: In frames: by default 20, or the longest sample if shorter, and half of that.
        anatomy: For whole scans, "linear" offers the mean image as a map, and "none" does not.
        readout: For events, their frames' "mean", or all "positions" in order. By default the one that
            cross-validates better.
        same_stimulus: A label column, as for `TFF`. The components are then those that people share.
        init: A fitted TFF, or its bundle, whose frozen encoder takes the components' place.
        atlas: For region series, the label image that maps are drawn on.
    """

    width: Count | None = None
    window: Count | None = None
    stride: Count | None = None
    anatomy: Literal["linear", "none"] | None = None
    readout: Literal["mean", "positions"] | None = None
    same_stimulus: str | None = None

    has_paper_preset = False
    _keeps_pooled = False

    def transform(self, X: Any) -> np.ndarray:
        """(samples, values): the mean components, and for whole scans then their products."""
        study = self._new_scans(X)
        return self.features_.embeddings(study)

    def embed(self, X: Any) -> Embedding:
        """`transform`, with the participant and scan of each row."""
        study = self._new_scans(X)
        return Embedding(self.features_.embeddings(study), study.keys)

    def summary(self) -> FitSummary:
        """The resolved settings, and which maps take part."""
        return replace(
            super().summary(), notes=linear_notes(self.features_.maps, self.features_.in_time is not None)
        )

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        encoder, window = self._encoder(study), self.window or min(max(scan.n_frames for scan in study), 20)
        features = FrameComponentFeatures(
            encoder=encoder, window=window, stride=self.stride or max(window // 2, 1)
        )
        self.features_, examples = features.fit(study), self._examples(study, targets)
        self.settings_ = {"width": encoder.settings.width, "window": window, "stride": features.stride}
        self.usual_anatomy_: np.ndarray | None = None
        self._held_out, kinds = None, self._offered_maps(study)
        steps = min(int(np.median([scan.n_frames for scan in study])), MOST_STEPS)
        has_order = features.sample_kind_ == "events" and steps > 1
        if self.readout and not has_order and (self.readout == "positions" or features.pooling_ != "means"):
            raise InputError("readout is for events of several frames. Leave it unset.")
        if self.readout != "positions":
            self._fit_pooled(pooled := self._prepared(kinds, examples, study), examples)
            self.usual_anatomy_ = usual_anatomy(encoder.masker, study) if "anatomy" in features.maps else None
            if self._keeps_pooled:
                self._pooled = pooled
        if self.readout != "mean" and has_order:
            self._fit_in_order(steps, examples, study)
        # A copy of the masker has none of the training scans in its cache.
        self.features_.encoder = replace(encoder, masker=replace(encoder.masker))

    def _fit_in_order(self, steps: int, examples: Examples, study: Study) -> None:
        """It takes the pooled model's place if it predicts left-out people better."""
        features, values = replace(self.features_, maps=[]).fit(study).in_order(study, steps)
        tuned = fit_ridge_or_templates(values, examples.targets, examples.groups, self.random_state)
        held_out = tuned.decision_values
        if self._held_out is None or loss(held_out, examples.targets) < loss(
            self._held_out, examples.targets
        ):
            self.features_, self._held_out = features, held_out
            self.settings_ = {"width": self.settings_["width"], "steps": steps}
            self._keep_head(*tuned.head.as_layer())

    def _keep_head(self, weights: np.ndarray, intercept: np.ndarray) -> None:
        self.head_ = Head(
            centre=np.zeros(len(weights), np.float32),
            weights=self.target_scale_ * weights,
            intercept=self._in_units(intercept),
            inverse_temperature=1.0 if self.task == "classification" else None,
        )

    def held_out_refitter(
        self, train: Study, test: Study
    ) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """The components, the maps and their products need no labels, and so are computed once."""
        if self.choices() or (self.readout != "mean" and sample_kind(train) == "events"):
            return super().held_out_refitter(train, test)
        new: dict[str, np.ndarray] = {}
        model = clone(self)
        model._keeps_pooled = True

        def refit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if not new:
                scans, features = model.fit(train, y)._new_scans(test), model.features_
                new["components"] = np.array([rows.mean(axis=0) for rows, _ in features.by_window(scans)])
                for kind in model._pooled.maps.ridges:
                    new[kind] = np.array([image_of(kind, features.encoder.masker, scan) for scan in scans])
            model._fit_pooled(model._pooled, model._examples(train, model._targets(y)))
            values = np.hstack([new[name] for name in ("components", *model.features_.maps)])
            return values @ model.head_.weights + model.head_.intercept, model._in_units(model._held_out)

        return refit

    def _prepared(self, kinds: list[str], examples: Examples, study: Study) -> "_Pooled":
        features, used = self.features_, examples.thinned(MOST_SAMPLES)
        rows = features.training_rows(study)
        prior = 1.0 if features.pooling_ == "means" else product_prior(features.encoder.settings.width)
        return _Pooled(
            MapFitter(kinds, features.encoder.masker, examples),
            FocusedRidge([rows[place] for place in used], examples.groups[used], prior),
            np.array([frames.mean(axis=0) for frames in rows]),
        )

    def _fit_pooled(self, pooled: "_Pooled", examples: Examples) -> None:
        (maps, examples), used = pooled.maps.fit(examples), pooled.maps.used
        ridge = pooled.ridge.fit(examples.targets[used], examples.offsets[used])
        # Of very many samples, those that the head was not fitted to are held out as they are.
        held_out = pooled.means @ ridge.weights + ridge.intercept
        held_out[used] = ridge.held_out
        self._held_out = held_out + ridge.offset_factor * examples.offsets
        maps = [model.times(ridge.offset_factor) for model in maps if ridge.offset_factor]
        weights = np.vstack([ridge.weights, *(model.weights for model in maps)])
        self._keep_head(weights, ridge.intercept + sum(model.intercept for model in maps))
        self.features_.maps = [model.kind for model in maps]

    def _encoder(self, study: Study) -> FittedEncoder:
        if (start := self.starting_model()) is None:
            return learn_components(
                study,
                geometry_of(study, self._given_atlas()),
                self.width,
                self.random_state,
                self.same_stimulus,
            )
        encoder = replace(start.frame_encoder(), masker=carried_over(start, study, self._given_atlas()))
        if self.width not in (None, encoder.settings.width):
            raise InputError(f"width is {self.width}, but init has {encoder.settings.width}. Leave it unset.")
        if self.same_stimulus not in (None, start.settings_.get("same_stimulus")):
            raise InputError(
                "same_stimulus is for learning components, and init has its own. Leave it unset."
            )
        self.trained_on_ += start.trained_on_
        return encoder

    def _offered_maps(self, study: Study) -> list[str]:
        kind = self.features_.sample_kind_
        if kind == "whole scans":
            has_anatomy = self.anatomy == "linear" if self.anatomy else study[0].grid is not None
            return ["anatomy", "amplitude"] if has_anatomy else ["amplitude"]
        if self.anatomy == ("linear" if kind == "events" else "none"):
            raise InputError(f"anatomy is for whole scans, and these are {kind}. Leave it unset.")
        return ["pattern" if kind == "events" else "anatomy"]

    def _window_outputs(self, study: Study) -> list[np.ndarray]:
        outputs, weights = [], self.head_.weights.astype(float)
        for windows, maps in self.features_.by_window(study):
            count = windows.shape[1]
            outputs.append(windows @ weights[:count] + maps @ weights[count:] + self.head_.intercept)
        return outputs

    def _explain(self, study: Study) -> Attribution:
        outputs, features = self._mean_outputs(study), self.features_
        masker, weights = replace(features.encoder.masker), self.head_.weights / self.target_scale_
        firsts = len(weights) - int(masker.mask.sum()) * np.arange(len(features.maps), 0, -1)
        of_components, *of_maps = np.split(weights, firsts)
        maps = [MapModel(*pair, np.zeros(1)) for pair in zip(features.maps, of_maps, strict=True)]
        probe, cpu = (
            LinearProbe(features.encoder.module(), features.pool, of_components),
            Runtime.choose("cpu", "fp32"),
        )
        values = importance(probe, maps, masker, study, features.window, cpu, self.usual_anatomy_)
        return on_the_brain(values, masker, study, outputs)
