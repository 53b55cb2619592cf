"""TFF's pre-training, as an estimator."""

from typing import Any

from sklearn.base import TransformerMixin

from boldkit.errors import InputError
from boldkit.models.tff.base import TFFBase
from boldkit.models.tff.settings import geometry_of, resolve
from boldkit.nn.tff.head_start import settle_products
from boldkit.nn.tff.network import Embedder
from boldkit.sampling.cutting import unlabelled
from boldkit.study import Study
from boldkit.training import Runtime


class TFF(TransformerMixin, TFFBase, auto_wrap_output_keys=None):
    """TFF's two stages of pre-training, which need no labels. `transform` embeds scans.

    None leaves a parameter to the preset. The manual's page on TFF has each default.

    Args:
        preset: "default", which is made for small studies on a CPU, or "paper".
        window, stride: In frames.
        anatomy: Where the mean image goes: to the CLS "token", into the "network", or "none".
        atlas: For region series, the label image that maps are drawn on.
        width, n_layers, n_heads, feedforward: The transformer's sizes.
        stage1_epochs, stage2_epochs, pretrain_learning_rate, pretrain_dropout: Of pre-training.
        batch_size, weight_decay: Of every stage.
        validation_share, patience: The people set apart, and the epochs to wait for a better loss on them.
        context: In "default", the frames on each side of a window that stage 2 predicts.
        same_stimulus: In "default", a label column. Scans with one value of it met the same stimulus, frame
            for frame, and pre-training learns what their responses have in common.
        channels, blocks, voxel_channel: In "paper", the encoder's sizes, and whether it sees z-scores.
        l1_loss, intensity_loss, perceptual_loss: In "paper", the terms of reconstruction.
        perceptual_weights: In "paper", a hub name or a safetensors file, of VGG16 or ResNet-18.
        two_step: In "paper", False gives stage 1's epochs to stage 2.
        compile: In "paper", whether to `torch.compile` the encoder and decoder.
        random_state, device, devices, precision: The seed, and where it runs.
    """

    def _fit(self, study: Study, y: Any) -> None:
        runtime, geometry = Runtime.of(self), geometry_of(study, self._given_atlas())
        settings, scans = resolve(self, study, geometry), unlabelled(study)
        network = self._pretrain(study, scans, geometry, settings, runtime)
        if settings.readout == "products":
            network.to(runtime.device).eval()
            settle_products(
                network.readout, network.backbone, self.masker_, scans, runtime.device, self.random_state
            )
        self._keep(network, settings)

    def _held_out_loss(self, study: Study, y: Any) -> float:
        raise InputError(
            "Pre-training's losses change with its settings, so they cannot choose among a list. "
            "Give one value, or search the list with a --target."
        )

    def _build(self) -> Embedder:
        return Embedder(self._settings, self.masker_.shape)
