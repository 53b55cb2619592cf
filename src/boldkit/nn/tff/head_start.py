"""Where fine-tuning starts: a head fitted in closed form to the backbone's tokens.

A small study cannot teach a head from zero before the backbone has memorised its people.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from boldkit.linear.focused import MOST_SAMPLES, fit_blocks
from boldkit.linear.ridge import fit_ridge
from boldkit.linear.screening import explained_shares
from boldkit.linear.tangent_space import shrunk, whitener
from boldkit.linear.templates import fit_ridge_or_templates
from boldkit.linear.tuning import choose, is_clearly_better
from boldkit.nn.tff.examples import Examples
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.inference import in_batches
from boldkit.nn.tff.leads import learn_lag_filter
from boldkit.nn.tff.maps import MapFitter, MapModel
from boldkit.nn.tff.network import Backbone, Embedder, Masker
from boldkit.nn.tff.pooled import Gain
from boldkit.nn.tff.principal import whiten_time
from boldkit.nn.tff.readouts import Readout
from boldkit.nn.tff.settings import TFFSettings
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.holdout import Split, groups_within, inner_splits
from boldkit.study import Scan, windows

FOCUSES = (0.0, 1.0, 2.0)
"""Powers of the share of a cell's variance that the target explains, to use as its gain."""
_SAMPLES_TO_CHOOSE = 1_000
_MOST_ROWS, _MOST_VALUES = 20_000, 2**28
MOST_STEPS = 12
_MOST_REGIONS, _SCANS_TO_WHITEN = 512, 200
_DAMPING = 3.0
# Pre-training's changes to a series serve its own objective, so they start small beside the connectome.
_TRANSFORMER_SHARE = 0.1
# CLS holds anatomy at this many times its log odds, so that the layers' own changes are small beside it.
_ANATOMY_SCALE = 8.0


@dataclass
class HeadStart:
    """Chooses the readout by cross-validation, and sets the head to a ridge regression on it."""

    backbone: Backbone
    masker: Masker
    examples: Examples
    device: torch.device
    seed: int
    anatomy: MapModel | None = None
    _products: Embedder | None = None

    @torch.no_grad()
    def choose(self, settings: TFFSettings, readouts: Sequence[str], focuses: Sequence[float]) -> TFFSettings:
        """The readout, the focus and the use of anatomy that cross-validate best on the training samples."""
        self.backbone.to(self.device).eval()
        if list(readouts) == ["products"]:
            kinds = ["anatomy"] if settings.anatomy == "token" and not settings.events else []
            maps, self.examples = MapFitter(kinds, self.masker, self.examples).fit(self.examples)
            self.anatomy = next(iter(maps), None)
            return replace(self._for_products(settings), focus=0.0, reads_anatomy=bool(maps))
        if "positions" in readouts and max(scan.n_frames for scan in self.examples.scans) > settings.window:
            return self._for_long_events(settings, readouts, focuses)
        return self._for_patterns(settings, readouts, focuses)

    def _for_products(self, settings: TFFSettings) -> TFFSettings:
        is_row = isinstance(self.backbone.encoder, Gain)
        regions = self.masker.shape[2] if is_row and self.masker.shape[2] <= _MOST_REGIONS else 0
        rank = min(settings.width, _MOST_REGIONS // 2)
        settings = replace(settings, readout="products", rank=rank, n_regions=regions, damping=_DAMPING)
        self._products = network = self._network(settings)
        readout, some = network.readout, self.examples.at(self.examples.thinned(_SAMPLES_TO_CHOOSE))
        if regions:
            assert isinstance(self.backbone.projection, nn.Linear)
            weight = self.backbone.projection.weight.cpu()
            readout.decoding.copy_(_TRANSFORMER_SHARE * torch.linalg.pinv(weight, rtol=1e-3).T)

        def series(scan: Scan) -> tuple[Tensor, Tensor]:
            spans, parts = [(scan, *span) for span in windows(scan, settings.window, settings.window)], []
            for batch in in_batches(self.backbone, self.masker, spans, self.device):
                tokens = network.tokens(inputs := network.frame_vectors(batch), batch.valid)[0][:, 1:]
                values = readout.series(tokens, self.backbone.transformer, inputs)
                parts += [window[valid].cpu() for window, valid in zip(values, batch.valid, strict=True)]
            return torch.cat(parts), pad_sequence(parts, batch_first=True)

        few = [series(some.scans[place])[0] for place in some.thinned(_SCANS_TO_WHITEN)]
        centre = torch.cat(few).mean(dim=0)
        spread = torch.cat(few).std(dim=0).clamp(min=1e-3)[:, None]
        # As in tangent space. The arithmetic mean would leave much of what people differ in unwhitened.
        basis = (
            torch.from_numpy(whitener((shrunk(scan.numpy()) for scan in few), geometric=True)).float()
            / spread
        )
        basis = basis[:, : readout.rank] / ((torch.cat(few) - centre) @ basis).std().clamp(min=1e-6)
        readout.centre.copy_(centre)
        readout.basis.copy_(basis)
        if settings.window < 3:
            return settings
        whitened = (series(scan)[1] @ basis for scan in some.scans)
        return replace(
            settings,
            lag_filter=learn_lag_filter(whitened, some.targets, len(set(some.groups)), settings.window),
        )

    def _for_long_events(
        self, settings: TFFSettings, readouts: Sequence[str], focuses: Sequence[float]
    ) -> TFFSettings:
        """A frame's place means something only if the window is the whole event, so it is read in steps."""
        scans, before = self.examples.scans, copy.deepcopy(self.backbone.transformer.state_dict())
        steps = min(int(np.median([scan.n_frames for scan in scans])), settings.window, MOST_STEPS)
        stepped = replace(settings, steps=steps)
        if self.backbone.transformer.norms_first:
            whiten_time(self.backbone, self.masker, stepped, scans, self.device, self.seed)
        stepped = self._for_patterns(stepped, readouts, focuses)
        if stepped.readout == "positions":
            return stepped
        self.backbone.transformer.load_state_dict(before)
        return replace(stepped, steps=0)

    def _for_patterns(
        self, settings: TFFSettings, readouts: Sequence[str], focuses: Sequence[float]
    ) -> TFFSettings:
        network = self._network(settings)
        if not isinstance(self.backbone.encoder, Gain):
            focuses = [0.0]
        if len(readouts) * len(focuses) == 1:
            return replace(settings, readout=readouts[0], focus=focuses[0])
        some = self.examples.at(self.examples.thinned(_SAMPLES_TO_CHOOSE))
        splits = inner_splits(some.targets, tuning_units(some.scans), self.seed)
        responses = self._responses(some.scans)
        modules = [Readout(replace(settings, readout=kind)) for kind in readouts]
        outputs: dict[tuple[str, float], list[np.ndarray]] = {
            (kind, focus): [] for focus in focuses for kind in readouts
        }
        for focus in focuses:
            for train, held, groups, features in self._by_split(
                network, modules, some, responses, splits, settings, focus
            ):
                for kind, values in zip(readouts, features, strict=True):
                    head = fit_ridge(values[train], some.targets[train], groups).head
                    outputs[kind, focus].append(head.outputs(values[held]))
        (readout, focus), factor, focused = choose(outputs, splits, some.targets)
        # Focusing throws most of the brain away, and the best of several noisy scores is seldom the best.
        _, plain_factor, plain = choose({0: outputs[readout, focuses[0]]}, splits, some.targets)
        if not is_clearly_better((factor or 1) * focused, (plain_factor or 1) * plain, some.targets):
            focus = focuses[0]
        return replace(settings, readout=readout, focus=focus)

    def _by_split(
        self,
        network: Embedder,
        readouts: list[Readout],
        some: Examples,
        responses: np.ndarray,
        splits: Sequence[Split],
        settings: TFFSettings,
        focus: float,
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]]:
        """Each split, its training groups, and all features under gains that saw only its training labels."""
        groups, gain = tuning_units(some.scans), self._gain().clone()
        features: list[np.ndarray] = []
        for train, held in splits:
            if focus or not features:
                self._gain().mul_(self._focused(responses[train], some.targets[train], focus))
                features = self._features(network, readouts, some.scans, settings)
                self._gain().copy_(gain)
            yield train, held, groups_within(groups, train), features

    def _focused_held_out(
        self, network: Predictor, some: Examples, responses: np.ndarray, settings: TFFSettings
    ) -> tuple[float, np.ndarray]:
        """A head's own cross-validation flatters it, once the gains have seen the labels that it leaves out.

        Returns the factor that undoes its excess of confidence, and fair held-out outputs.
        """
        splits, outputs = inner_splits(some.targets, tuning_units(some.scans), self.seed), []
        for train, held, groups, (values,) in self._by_split(
            network, [network.readout], some, responses, splits, settings, settings.focus
        ):
            head = fit_ridge_or_templates(values[train], some.targets[train], groups, self.seed).head
            outputs.append(head.scale * head.outputs(values[held]))
        _, factor, held_out = choose({"focused": outputs}, splits, some.targets)
        return factor or 1.0, (factor or 1.0) * held_out

    @torch.no_grad()
    def fit(self, network: Predictor, settings: TFFSettings) -> np.ndarray:
        """Set the head of a network that has this backbone, and return its held-out outputs."""
        assert isinstance(network.head, nn.Linear)
        examples, readout = self.examples, network.readout.to(self.device)
        self.backbone.to(self.device).eval()
        if self._products:
            readout.load_state_dict(self._products.readout.state_dict())
        most = min(MOST_SAMPLES, _MOST_VALUES // readout.size) if self._products else _MOST_ROWS
        some = examples.at(used := examples.thinned(most))
        if settings.focus:
            responses = self._responses(some.scans)
            factor, fair = self._focused_held_out(network, some, responses, settings)
            self._gain().mul_(self._focused(responses, some.targets, settings.focus))
        (features,) = self._features(network, [readout], some.scans, settings)
        if self._products:
            ridge = fit_blocks(features, readout.blocks, some.targets, some.groups, some.offsets)
            weights, intercept, held_out = ridge.weights, ridge.intercept, ridge.held_out
            offsets = ridge.offset_factor * examples.offsets
        else:
            tuned = fit_ridge_or_templates(features, some.targets, tuning_units(some.scans), self.seed)
            weights, intercept = tuned.head.as_layer()
            held_out, offsets = tuned.decision_values, 0 * examples.offsets
            if settings.focus:
                weights, intercept, held_out = factor * weights, factor * intercept, fair
        outputs = np.zeros(examples.offsets.shape)
        outputs[used] = held_out
        rest = np.setdiff1d(np.arange(len(outputs)), used)
        for rows in np.split(rest, np.arange(most, len(rest), most)) if len(rest) else ():
            outputs[rows] = (
                self._features(network, [readout], examples.at(rows).scans, settings)[0] @ weights + intercept
            )
        network.cpu()
        network.head.weight[:, : readout.size] = torch.from_numpy(weights.T)
        network.head.bias[:] = torch.from_numpy(intercept)
        if self.anatomy is not None:
            self._route_anatomy(network, self.anatomy.times(ridge.offset_factor))
        return np.asarray(outputs + offsets)

    def _route_anatomy(self, network: Predictor, model: MapModel) -> None:
        """Make the mean image's way through CLS to the head start as its ridge regression."""
        assert network.anatomy is not None and isinstance(network.head, nn.Linear)
        count = network.anatomy.out_features
        back = np.linalg.svd(model.weights, full_matrices=count > min(model.weights.shape))[2][:count]
        inward = _ANATOMY_SCALE * model.weights @ back.T
        centre = np.mean([self.masker.mean_image(scan) for scan in self.examples.scans], axis=0)
        network.anatomy.weight[:, self.masker.mask.ravel()] = torch.from_numpy(inward.T)
        network.anatomy.bias[:] = torch.from_numpy(-centre @ inward)
        network.head.weight[:, -count:] = torch.from_numpy(back.T / _ANATOMY_SCALE)
        network.head.bias.add_(torch.from_numpy(model.intercept + centre @ model.weights))

    def _network(self, settings: TFFSettings) -> Embedder:
        network = Embedder(settings, self.masker.shape)
        network.backbone = self.backbone
        return network.to(self.device).eval()

    def _gain(self) -> torch.Tensor:
        encoder = self.backbone.encoder
        return encoder.gain if isinstance(encoder, Gain) else torch.ones(1, device=self.device)

    def _responses(self, scans: Sequence[Scan]) -> np.ndarray:
        if self.backbone.sees_anatomy:
            return np.array([self.masker.mean_image(scan) for scan in scans])
        return np.array([self.masker.scores(scan).mean(axis=0) for scan in scans])

    def _focused(self, responses: np.ndarray, targets: np.ndarray, focus: float) -> torch.Tensor | float:
        if not focus:
            return 1.0
        gains = (explained_shares(responses, targets) + 1e-6) ** focus
        return torch.from_numpy(gains / np.sqrt(np.mean(gains**2))).float().to(self.device)

    def _features(
        self, network: Embedder, readouts: list[Readout], scans: Sequence[Scan], settings: TFFSettings
    ) -> list[np.ndarray]:
        """For each readout, (samples, features) averaged over each sample's windows."""
        by_sample = [windows(scan, settings.span, settings.stride) for scan in scans]
        spans = [(scan, *span) for scan, of_scan in zip(scans, by_sample, strict=True) for span in of_scan]
        counts = torch.tensor(list(map(len, by_sample)))
        owners, done = torch.repeat_interleave(counts), 0
        sums = [torch.zeros(len(scans), readout.size) for readout in readouts]
        for batch in in_batches(self.backbone, self.masker, spans, self.device):
            tokens, valid = network.tokens(inputs := network.frame_vectors(batch), batch.valid)
            for readout, total in zip(readouts, sums, strict=True):
                values = readout(tokens[:, 1:], valid, self.backbone.transformer, inputs).cpu()
                total.index_add_(0, owners[done : done + len(tokens)], values)
            done += len(tokens)
        return [total.div_(counts[:, None]).numpy() for total in sums]
