"""TFF's pre-training, as an estimator."""

from typing import Any

import numpy as np
import torch
from sklearn.base import TransformerMixin
from torch import Tensor

from boldkit.core.holdout import hold_out
from boldkit.models.tff.base import TFFBase
from boldkit.nn.tff.heads import frame_means
from boldkit.nn.tff.network import Autoencoder, Backbone
from boldkit.nn.tff.perceptual import PerceptualLoss
from boldkit.nn.tff.pretraining import Pretraining, target_of
from boldkit.nn.tff.principal import start_from_principal_components
from boldkit.study import Scan, Study, windows
from boldkit.training import Runtime, seeded, train, weights_of


class TFF(TransformerMixin, TFFBase, auto_wrap_output_keys=None):
    """Learns to reconstruct frames and then windows, without labels. `transform` embeds scans."""

    def _fit(self, study: Study, y: Any) -> None:
        runtime = Runtime.of(self)
        self._learn_box(study)
        settings = self.settings_
        perceptual = PerceptualLoss(settings["perceptual_weights"]) if settings["perceptual_loss"] else None
        kept, held = hold_out(study, None, settings["validation_share"] / 2, self.random_state)
        with seeded(self.random_state):
            network = self._build()
        if settings["principal_start"]:
            start_from_principal_components(network, self.box_, study[kept], runtime, self.random_state)
        for stage, epochs in self._stages().items():
            task = Pretraining(stage, network, self.box_, settings, study[kept], study[held], perceptual)
            schedule = self._schedule(epochs, settings["pretrain_learning_rate"])
            self.history_[task.name] = train(task, schedule, runtime, self.random_state + stage)
        self.weights_ = weights_of(network)
        self.slices_ = self._example(network.eval(), study[int(held[0]) if len(held) else 0], runtime)

    def _stages(self) -> dict[int, int]:
        first, second = self.settings_["stage1_epochs"], self.settings_["stage2_epochs"]
        if self.settings_["window"] == 1:
            second = 0
        elif not self.settings_["two_step"]:
            first, second = 0, first + second
        return {stage: epochs for stage, epochs in ((1, first), (2, second)) if epochs}

    def _build(self) -> Autoencoder:
        return Autoencoder(self.settings_, self.box_.shape)

    def _summary(self, backbone: Backbone, vectors: Tensor, valid: Tensor) -> Tensor:
        # CLS has no part in pre-training, so it would mean nothing.
        if 2 in self._stages():
            vectors = backbone.transformer(vectors, valid)[:, 1:]
        return frame_means(vectors, valid)

    @torch.no_grad()
    def _example(self, network: Autoencoder, scan: Scan, runtime: Runtime) -> dict[str, np.ndarray]:
        """Middle slices of three frames, for the report: (frames, height, width), NaN outside the brain."""
        box = self.box_
        batch = box.unpack(box.read([(scan, *windows(scan, self.settings_["window"], 1)[0])]), runtime.device)
        shown = np.unique(np.linspace(0, batch.valid.shape[1] - 1, 3).astype(int))
        codes = network.to(runtime.device).codes(batch, 2 in self._stages())
        volumes = {
            "real": target_of(batch, self.settings_)[0, shown],
            "reconstructed": network.decoder(codes[0, shown]),
        }
        middle = box.shape[box.slice_axis] // 2
        return {
            name: np.where(box.mask, volume.cpu().numpy(), np.nan).take(middle, axis=1 + box.slice_axis)
            for name, volume in volumes.items()
        }
