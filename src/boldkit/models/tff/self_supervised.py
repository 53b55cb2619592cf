"""TFF's pre-training, as an estimator."""

from typing import Any

from sklearn.base import TransformerMixin

from boldkit.errors import InputError
from boldkit.models.tff.base import TFFBase
from boldkit.models.tff.settings import geometry_of, resolve
from boldkit.nn.tff.inference import settle_products
from boldkit.nn.tff.network import Embedder
from boldkit.sampling.cutting import unlabelled
from boldkit.study import Study
from boldkit.training import Runtime


class TFF(TransformerMixin, TFFBase, auto_wrap_output_keys=None):
    """TFF's two stages of pre-training, which need no labels. `transform` embeds scans.

    None leaves a parameter to the preset. Below, "a / b" are the values of "default" and "paper". A setting
    that cannot apply is refused. A model that starts from another takes over its preset, mask, crop and
    architecture. An embedding is what the head reads, averaged over windows, and for whole scans the mean
    token first. In "paper" it is CLS, or before fine-tuning the mean of the transformer's outputs.

    Args:
        preset: "default", which is made for small studies on a CPU, or "paper".
        window, stride: In frames: 20, or the longest sample if shorter, and half of that.
        anatomy: Where the mean image goes: to the CLS "token" / into the "network", as for 3D images. Or
            "none".
        atlas: For region series, the label image that places them, for maps and transfer.
        width, feedforward, n_heads: The transformer's sizes: 128, 256, 4 / 2640, 3072, 16.
        n_layers: 2. With 0 the transformer is bypassed.
        stage1_epochs, stage2_epochs: At most 1, 40 / 10, 5. With 0 the stage is skipped. An epoch of
            "default" has at most 400 steps, and one of "paper" reads every frame or window.
        pretrain_learning_rate: 2e-3 / 1e-3. "default" warms up, decays, clips gradients, and slows layers of
            over 200 inputs in proportion.
        pretrain_dropout: 0.1 of the locations / 0.2 in the blocks.
        batch_size: 64 / 4 windows, and four times as many frames in stage 1.
        weight_decay: 0.05 / 0.01.
        validation_share: The people set apart to stop fine-tuning by: 0 / 0.15. Pre-training takes half of
            what is given, or else 0.05 / 0.075. Validation reads up to 6 windows of a sample.
        patience: The epochs to wait for a better loss: 10. Where nothing is pre-trained, another value makes
            `validation_share` 0.15.
        context: In "default", the frames on each side of a window that stage 2 predicts: 32.
        same_stimulus: In "default", a label column. Scans with one value of it met the same stimulus, frame
            for frame, and pre-training learns what their responses have in common.
        channels, blocks: In "paper", the encoder's first channels, 4, and its blocks at each level, 1, 2, 2,
            4. Each level after the first halves the grid and doubles the channels.
        voxel_channel: In "paper", False leaves the encoder the global channel alone.
        l1_loss, intensity_loss, perceptual_loss: In "paper", the terms of reconstruction. All are on.
        perceptual_weights: In "paper", "timm/vgg16.tv_in1k" on Hugging Face, or "timm/resnet18.a1_in1k", or a
            safetensors file of either. ResNet-18 is tested with its real weights, and VGG16 on a file of its
            layout.
        two_step: In "paper", False gives stage 1's epochs to stage 2.
        compile: In "paper", whether to `torch.compile` the encoder and decoder.
        random_state, device, devices, precision: The seed, and where it runs. "default" infers in fp32.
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
