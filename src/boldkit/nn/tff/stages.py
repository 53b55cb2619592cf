"""Stages 1 and 2 in order, and the schedule that every stage follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from boldkit.nn.tff.agreement import Agreement
from boldkit.nn.tff.context import Context
from boldkit.nn.tff.footage import Footage, footage_of, project_on_shared
from boldkit.nn.tff.inputs import VolumeMasker
from boldkit.nn.tff.network import Autoencoder, Masker
from boldkit.nn.tff.perceptual import PerceptualLoss
from boldkit.nn.tff.pretraining import Pretraining, target_of
from boldkit.nn.tff.principal import start_in_closed_form, whiten_time
from boldkit.nn.tff.settings import TFFSettings
from boldkit.sampling.holdout import hold_out
from boldkit.study import Scan, Study, windows
from boldkit.training import History, Objective, Runtime, Schedule, seeded, train

# Stage 1 starts at its optimum where there is a closed-form start, and a full rate would only shake it.
_STAGE1_RATE = 0.05
# Steps fit the training people's noise in the footage that they see. A small gain does not repay that.
_CLEAR_GAIN = 0.1


@dataclass(frozen=True)
class Pretrained:
    """What `pretrain` returns."""

    network: Autoencoder
    history: dict[str, History]
    slices: dict[str, np.ndarray]
    """(frames, height, width) real and reconstructed frames, where the encoder reads volumes."""


def pretrain(masker: Masker, settings: TFFSettings, scans: Study, runtime: Runtime, seed: int) -> Pretrained:
    if settings.same_stimulus:
        return _across_people(masker, settings, scans, runtime, seed)
    is_paper, stages = settings.preset == "paper", settings.stages
    perceptual = PerceptualLoss(settings.perceptual_weights) if settings.perceptual_loss else None
    share = settings.pretrain_validation_share if stages else 0
    kept, held = (scans[part] for part in hold_out(scans, None, share, seed))
    with seeded(seed):
        network = Autoencoder(settings, masker.shape)
    if not is_paper:
        start_in_closed_form(network, masker, settings, scans, runtime, seed)
    history, slices = {}, {}
    for stage, epochs in stages.items():
        rate = settings.pretrain_learning_rate
        if stage == 2 and settings.context:
            encoding = for_inference(runtime, settings)
            objective: Objective = Context(network.backbone, masker, settings, kept, held, encoding)
        else:
            objective = Pretraining(stage, network, masker, settings, kept, held, perceptual)
            rate *= 1 if is_paper else _STAGE1_RATE
        history[objective.name] = train(objective, schedule_of(settings, epochs, rate), runtime, seed + stage)
    if stages and isinstance(masker, VolumeMasker):
        slices = _slices(network, masker, settings, held[0] if held else kept[0], runtime.device)
    return Pretrained(network, history, slices)


def _across_people(
    masker: Masker, settings: TFFSettings, scans: Study, runtime: Runtime, seed: int
) -> Pretrained:
    """A trial on the first part of the footage finds how many epochs help on the rest. Then all is used."""
    stimuli = footage_of(scans, str(settings.same_stimulus))

    def started(kept: Sequence[Footage]) -> Autoencoder:
        with seeded(seed):
            network = Autoencoder(settings, masker.shape)
        project_on_shared(network.backbone.to(runtime.device).eval(), masker, kept, runtime.device, seed)
        whiten_time(network.backbone, masker, settings, scans, runtime.device, seed)
        return network

    def trained(objective: Agreement, epochs: int) -> History:
        schedule = schedule_of(settings, epochs, settings.pretrain_learning_rate)
        return train(objective, replace(schedule, warmup=0.0, final_rate=1.0), runtime, seed + 2)

    epochs, history = settings.stages.get(2, 0), {}
    if epochs:
        early, late = zip(*(footage.split() for footage in stimuli), strict=True)
        trial = Agreement(started(early).backbone, masker, settings, early, late, runtime.device)
        rows = history["Trial of stage 2"] = trained(trial, epochs)
        losses = [row.get("validation_loss", np.inf) for row in rows]
        epochs = int(np.argmin([(1 - _CLEAR_GAIN) * trial.start_loss, *losses]))
    network = started(stimuli)
    if epochs:
        objective = Agreement(network.backbone, masker, settings, stimuli, [], runtime.device)
        history[objective.name] = trained(objective, epochs)
    return Pretrained(network, history, {})


def schedule_of(settings: TFFSettings, epochs: int, learning_rate: float) -> Schedule:
    annealed = settings.preset == "default"
    return Schedule(
        epochs=epochs,
        learning_rate=learning_rate,
        weight_decay=settings.weight_decay,
        patience=settings.patience,
        warmup=0.1 if annealed else 0.0,
        final_rate=0.05 if annealed else 1.0,
        clip_norm=1.0 if annealed else None,
    )


def for_inference(runtime: Runtime, settings: TFFSettings) -> Runtime:
    """Whitening time takes small differences, which bf16 would round away."""
    return replace(runtime, bf16=runtime.bf16 and settings.norm != "pre", devices=1)


@torch.no_grad()
def _slices(
    network: Autoencoder, masker: VolumeMasker, settings: TFFSettings, scan: Scan, device: torch.device
) -> dict[str, np.ndarray]:
    """Middle slices of three frames, for the report: (frames, height, width), NaN outside the brain."""
    batch = masker.unpack(masker.read([(scan, *windows(scan, settings.window, 1)[0])]), device)
    shown = np.unique(np.linspace(0, batch.valid.shape[1] - 1, 3).astype(int))
    codes = network.to(device).eval().codes(batch, 2 in settings.stages)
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
