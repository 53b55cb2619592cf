"""Pre-training by reconstruction: of single frames in stage 1, and as published of windows in stage 2."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.errors import InputError
from boldkit.nn.sampling import Key, draw_batches, every_window, fixed_batches
from boldkit.nn.tff.inputs import Packed, VolumeMasker, Windows, intensity_thresholds
from boldkit.nn.tff.network import Autoencoder, Masker
from boldkit.nn.tff.objective import TFFObjective
from boldkit.nn.tff.perceptual import PerceptualLoss
from boldkit.nn.tff.settings import TFFSettings
from boldkit.study import Scan
from boldkit.training import Terms, backward

SLICE_SHARE = {1: 0.25, 2: 0.10}
_FRAMES_PER_WINDOW_OF_BATCH = 4


class Pretraining(TFFObjective):
    def __init__(
        self,
        stage: int,
        network: Autoencoder,
        masker: Masker,
        settings: TFFSettings,
        scans: Sequence[Scan],
        held_out: Sequence[Scan],
        perceptual: PerceptualLoss | None,
    ) -> None:
        self.name, self.stage = f"Stage {stage}", stage
        self.network, self.masker, self.settings, self.perceptual = network, masker, settings, perceptual
        self.scans, self.held_out = scans, held_out
        self.length = 1 if stage == 1 else settings.window
        self.batch_size = settings.batch_size * (_FRAMES_PER_WINDOW_OF_BATCH if stage == 1 else 1)
        trained = [network.backbone.encoder, network.backbone.projection, network.expansion, network.decoder]
        transformer = [network.backbone.transformer] if stage == 2 else []
        self.module = nn.ModuleList([*trained, *transformer, *([perceptual] if perceptual else [])])
        # A 3D image has no time axis, so nothing in it stands out.
        self.intensity = settings.intensity_loss and scans[0].whole().n_frames > 1
        if not (settings.l1_loss or self.intensity or perceptual):
            raise InputError("Every pre-training loss is switched off. Set l1_loss=true, or use tff-vanilla.")

    def plan(self, rng: np.random.Generator) -> list[list[Key]]:
        if self.settings.preset == "paper":
            stride = 1 if self.stage == 1 else self.settings.stride
            return every_window(self.scans, range(len(self.scans)), self.length, stride, self.batch_size, rng)
        return draw_batches(self.scans, self.length, self.batch_size, rng)

    def load(self, keys: Sequence[Key]) -> tuple[Packed, Tensor]:
        return self._load(self.scans, keys)

    def step(self, batch: tuple[Packed, Tensor], progress: float) -> Terms:
        return self._reconstruct(self.masker.unpack(batch[0]), batch[1], backward)

    def validate(self, device: torch.device) -> dict[str, float]:
        batches = fixed_batches(self.held_out, self.length, self.batch_size, most=4 if self.stage == 1 else 1)
        total = torch.zeros((), device=device)
        for keys in batches:
            windows, thresholds = self._load(self.held_out, keys)
            total += len(keys) * sum(
                self._reconstruct(self.masker.unpack(windows, device), thresholds.to(device), None).values()
            )
        return {"validation_loss": total.item() / sum(map(len, batches))} if batches else {}

    def _load(self, scans: Sequence[Scan], keys: Sequence[Key]) -> tuple[Packed, Tensor]:
        windows = self.masker.read([(scans[position], start, stop) for position, start, stop in keys])
        return windows, intensity_thresholds(windows) if self.intensity else torch.zeros(len(keys))

    def _reconstruct(self, batch: Windows, thresholds: Tensor, learn: Callable[..., None] | None) -> Terms:
        """The mean loss of the windows. Frames are decoded and back-propagated a few at a time."""
        totals: Counter = Counter()
        backbone = self.network.backbone
        for some in backbone.micro_batches(batch):
            windows, limits = batch.part(some), thresholds[some, None, None, None, None]
            codes = self.network.codes(windows, self.stage == 2)
            detached = codes.detach().requires_grad_(learn is not None)
            frame_weights = windows.valid / (windows.valid.sum(dim=1, keepdim=True) * len(batch.valid))
            intense = windows.voxel.abs() >= limits if self.intensity else None
            if intense is not None:
                intense_weights = 1 / (
                    intense.flatten(1).count_nonzero(dim=1).clamp(min=1) * len(batch.valid)
                )
            for where in backbone.passes(windows):
                target = self.target(windows.part(*where))
                output = self.network.decoder(detached[where].flatten(0, 1)).view(target.shape)
                error, terms = (output - target).abs(), {}
                if self.settings.l1_loss:
                    terms["l1"] = (error.flatten(2).mean(dim=2) * frame_weights[where]).sum()
                if intense is not None:
                    per_window = (error * intense[where]).flatten(1).sum(dim=1)
                    terms["intensity"] = (per_window * intense_weights[where[0]]).sum()
                if self.perceptual is not None:
                    terms["perceptual"] = (self._perceive(output, target) * frame_weights[where]).sum()
                if learn:
                    learn(sum(terms.values()))
                totals.update({name: term.detach() for name, term in terms.items()})
            if learn:
                learn(codes, detached.grad, last=some.stop >= len(batch.valid))
        return dict(totals)

    def target(self, windows: Windows) -> Tensor:
        return target_of(windows, self.settings)

    def _perceive(self, output: Tensor, target: Tensor) -> Tensor:
        """(windows, frames) perceptual loss, on a random share of the slices."""
        assert self.perceptual is not None and isinstance(self.masker, VolumeMasker)
        axis = 2 + self.masker.slice_axis
        count = max(round(SLICE_SHARE[self.stage] * target.shape[axis]), 1)
        chosen = torch.randperm(target.shape[axis], device=target.device)[:count]
        slices = [
            volume.index_select(axis, chosen).movedim(axis, 2).flatten(0, 2) for volume in (output, target)
        ]
        return self.perceptual(*slices).view(*target.shape[:2], count).mean(dim=2)


def target_of(windows: Windows, settings: TFFSettings) -> Tensor:
    """(windows, frames, x, y, z): what pre-training reconstructs."""
    return windows.global_channel() if settings.reconstruct == "global" else windows.voxel.float()
