"""TFF's pre-training, as an estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import TransformerMixin
from torch import Tensor, nn

from boldkit.errors import InputError
from boldkit.models.tff.base import TFFBase
from boldkit.models.tff.head_start import settle_products
from boldkit.nn.tff.context import Context
from boldkit.nn.tff.inputs import VolumeMasker
from boldkit.nn.tff.network import Autoencoder
from boldkit.nn.tff.perceptual import PerceptualLoss
from boldkit.nn.tff.pretraining import Pretraining, target_of
from boldkit.nn.tff.principal import start_in_closed_form
from boldkit.nn.tff.readouts import frame_means
from boldkit.sampling.cutting import unlabelled
from boldkit.sampling.holdout import hold_out
from boldkit.study import Scan, Study, windows
from boldkit.training import Objective, Runtime, seeded, train, weights_of

_HELD_SHARE = 0.05
# Stage 1 starts at its optimum where there is a closed-form start, and a full rate would only shake it.
_STAGE1_RATE = 0.05


class TFF(TransformerMixin, TFFBase, auto_wrap_output_keys=None):
    """TFF's two stages of pre-training, which need no labels. `transform` embeds scans.

    None leaves a parameter to the preset. The manual's page on TFF has each default.

    Args:
        preset: "default", which is made for small studies on a CPU, or "paper".
        linear: Whether to make `tff-linear`'s components in place of the network.
        window, stride: In frames.
        anatomy: Where the mean image goes: "token", "network", "none", or `tff-linear`'s "linear" or "both".
        voxel_channel: Whether an encoder of volumes sees each voxel's z-scores.
        atlas: For region series, the label image that maps are drawn on.
        encoder: "linear", "patches" or "convolutional".
        patch, channels, blocks: The sizes of the last two.
        width, n_layers, n_heads, feedforward: The transformer's sizes.
        principal_start: Whether the encoder starts from principal components.
        reconstruct: The channel that is reconstructed: "global" or "voxel".
        context: Frames on each side of a window that stage 2 predicts. With 0 it reconstructs the window.
        masked_share: The frames that are hidden from it then.
        l1_loss, intensity_loss, perceptual_loss: The terms of reconstruction.
        perceptual_weights: A hub name or a safetensors file, of VGG16 or ResNet-18.
        two_step: False gives stage 1's epochs to stage 2.
        stage1_epochs, stage2_epochs, pretrain_learning_rate, pretrain_dropout: Of pre-training.
        batch_size, weight_decay: Of every stage.
        validation_share, patience: The people set apart, and the epochs to wait for a better loss on them.
        compile: Whether to `torch.compile` an encoder of volumes and its decoder.
        random_state, device, devices, precision: The seed, and where it runs.
    """

    def _fit(self, study: Study, y: Any) -> None:
        runtime, seed = Runtime.of(self), self.random_state
        self._learn_box(study, self._is_linear())
        masker, settings, stages = self.masker_, self._resolved, self._stages()
        perceptual = PerceptualLoss(settings.perceptual_weights) if settings.perceptual_loss else None
        scans = study if settings.linear else unlabelled(study)
        share = settings.validation_share / 2 or (_HELD_SHARE if self.validation_share is None else 0)
        kept, held = (scans[part] for part in hold_out(scans, None, share if stages else 0, seed))
        with seeded(seed):
            network = self._build()
        if settings.principal_start:
            start_in_closed_form(network, masker, settings, scans, self._runtime(), seed)
        for stage, epochs in stages.items():
            rate = settings.pretrain_learning_rate
            if stage == 2 and settings.context:
                objective: Objective = Context(
                    network.backbone, masker, settings, kept, held, self._runtime()
                )
            else:
                objective = Pretraining(stage, network, masker, settings, kept, held, perceptual)
                rate *= _STAGE1_RATE if settings.principal_start and not settings.linear else 1
            self.history_[objective.name] = train(
                objective, self._schedule(epochs, rate), runtime, seed + stage
            )
            if stage == 1 or not settings.context:
                self.slices_ = self._example(network, held[0] if held else kept[0], stage)
        self.slices_ = vars(self).get("slices_", {})
        if settings.readout == "products":
            network.to(runtime.device).eval()
            settle_products(network.readout, network.backbone, masker, scans, runtime.device, seed)
        self.weights_, self.masker_ = weights_of(network), replace(masker)

    def _held_out_loss(self, study: Study, y: Any) -> float:
        raise InputError(
            "Pre-training's losses change with its settings, so they cannot choose among a list. "
            "Give one value, or search the list with a --target."
        )

    def _stages(self) -> dict[int, int]:
        settings = self._resolved
        first, second = settings.stage1_epochs, settings.stage2_epochs
        if settings.window == 1:
            second = 0
        elif not settings.two_step:
            first, second = 0, first + second
        return {stage: epochs for stage, epochs in ((1, first), (2, second)) if epochs}

    def _build(self) -> Autoencoder:
        return Autoencoder(self._resolved, self.masker_.shape)

    def _summary(self, transformer: nn.Module, vectors: Tensor, valid: Tensor) -> Tensor:
        # CLS has no part in pre-training, so it would mean nothing.
        return frame_means(transformer(vectors, valid)[:, 1:] if 2 in self._stages() else vectors, valid)

    @torch.no_grad()
    def _example(self, network: Autoencoder, scan: Scan, stage: int) -> dict[str, np.ndarray]:
        """Middle slices of three frames, for the report: (frames, height, width), NaN outside the brain."""
        masker, settings, device = self.masker_, self._resolved, self._runtime().device
        if not isinstance(masker, VolumeMasker):
            return {}
        batch = masker.unpack(masker.read([(scan, *windows(scan, settings.window, 1)[0])]), device)
        shown = np.unique(np.linspace(0, batch.valid.shape[1] - 1, 3).astype(int))
        codes = network.to(device).eval().codes(batch, stage == 2)
        volumes = {
            "real": target_of(batch, settings)[0, shown],
            "reconstructed": network.decoder(codes[0, shown]),
        }
        network.cpu()
        middle = masker.shape[masker.slice_axis] // 2
        return {
            name: np.where(masker.mask, volume.cpu().numpy(), np.nan).take(middle, axis=1 + masker.slice_axis)
            for name, volume in volumes.items()
        }
