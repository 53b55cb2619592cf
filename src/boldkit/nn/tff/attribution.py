"""Where a prediction comes from: integrated gradients, from a still and average brain to the scan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from boldkit.geometry import Attribution
from boldkit.nn.sampling import fixed_batches
from boldkit.nn.tff.heads import LinearProbe, Predictor
from boldkit.nn.tff.inputs import Windows
from boldkit.nn.tff.maps import MapModel
from boldkit.nn.tff.network import Masker
from boldkit.progress import track
from boldkit.study import Scan, Study, one_per_run
from boldkit.study.scaling import standardised
from boldkit.training import Runtime

STEPS = 8
# Each sample costs a map for every class, so of very many a random part is explained.
_MOST_MAPS, _FEWEST_SAMPLES = 4_000, 100


def importance(
    network: Predictor | LinearProbe,
    maps: Sequence[MapModel],
    masker: Masker,
    scans: Sequence[Scan],
    window: int,
    runtime: Runtime,
    trained_anatomy: np.ndarray | None,
) -> np.ndarray:
    """(voxels,) how far each voxel's contribution rises and falls with the prediction, over the samples.

    What a voxel adds to every sample alike tells no one apart. A lone sample gives its contributions' size.
    """
    contrasts = _contrasts(network.outputs)
    most = max(_FEWEST_SAMPLES, _MOST_MAPS // len(contrasts))
    if len(scans) > most:
        scans = [scans[place] for place in np.sort(np.random.default_rng(0).permutation(len(scans))[:most])]
    n_voxels = int(masker.mask.sum())
    usual = {"anatomy": np.zeros(n_voxels, np.float32), "amplitude": np.ones(n_voxels, np.float32)}
    usual["pattern"] = np.zeros(n_voxels, np.float32)
    if len({scan.folder for scan in scans}) > 1:
        usual["anatomy"] += usual_anatomy(masker, scans)
    elif trained_anatomy is not None:
        usual["anatomy"] += trained_anatomy
    network.to(runtime.device)
    sums, products = np.zeros((2, len(contrasts), n_voxels))
    for scan in track(scans, "Explaining", len(scans)):
        spans = [(start, stop) for ((_, start, stop),) in fixed_batches([scan], window, 1)]
        batches = (masker.unpack(masker.read([(scan, *span)]), runtime.device) for span in spans)
        parts = sum(
            contributions(network, masker, batch, usual["anatomy"], contrasts, runtime) for batch in batches
        ) / len(spans)
        for model in maps:
            parts += contrasts @ model.weights.T * (model.image(masker, scan) - usual[model.kind])
        sums += parts
        products += parts * np.sum(parts, axis=1, keepdims=True)
    if len(scans) == 1:
        return np.abs(sums).mean(axis=0)
    covariances = (products - sums * sums.sum(axis=1, keepdims=True) / len(scans)) / len(scans)
    spreads = np.sqrt(covariances.sum(axis=1, keepdims=True).clip(1e-30))
    return np.asarray(np.abs(covariances / spreads).mean(axis=0))


def on_the_brain(values: np.ndarray, masker: Masker, study: Study, outputs: np.ndarray) -> Attribution:
    """The map of that importance, with a signed one for each column of the (samples, outputs)."""
    signed = directed(values, masker, study, outputs)
    maps = {str(place): masker.to_brain(row, study) for place, row in enumerate(signed)}
    return replace(masker.to_brain(values, study), signed=maps)


def directed(
    importance: np.ndarray, masker: Masker, scans: Sequence[Scan], outputs: np.ndarray
) -> np.ndarray:
    """(outputs, voxels) importance, times the correlation of each output with the voxel over the samples.

    Of an event, that is the voxel's response. Of a whole scan, it is its mean, its amplitude or its coupling
    with the other important voxels, whichever correlates most where the importance lies.
    """
    if len(scans) < 3:
        return np.empty((0, len(importance)))
    contrasts = standardised(outputs - outputs.mean(axis=1, keepdims=True) * (outputs.shape[1] > 1))
    seeds = (importance / (importance.max() or 1.0)) ** 4
    sums, squares, products = 0.0, 0.0, 0.0
    for scan, contrast in zip(scans, contrasts, strict=True):
        measures = _measures(masker, scan, seeds).astype(float)
        sums, squares, products = (
            sums + measures,
            squares + measures**2,
            products + contrast[:, None, None] * measures,
        )
    spreads = np.sqrt(np.maximum(len(scans) * squares - np.square(sums), 0))
    found = np.divide(products, spreads, out=np.zeros_like(products), where=spreads > 1e-6)
    return importance * found[:, np.argmax(np.square(found).sum(axis=0) @ seeds)]


def _measures(masker: Masker, scan: Scan, seeds: np.ndarray) -> np.ndarray:
    if scan.whole().n_frames == 1:
        return masker.mean_image(scan)[None]
    scores = masker.scores(scan)
    if scan.onset is not None:
        return scores.mean(axis=0, keepdims=True)
    coupling = (scores @ seeds @ scores - seeds * np.square(scores).sum(axis=0)) / len(scores)
    return np.array([masker.mean_image(scan), masker.amplitude_image(scan), coupling])


def usual_anatomy(masker: Masker, scans: Sequence[Scan]) -> np.ndarray:
    stored = one_per_run(scans)
    return np.asarray(sum(masker.mean_image(scan) for scan in stored) / len(stored), np.float32)


def contributions(
    network: Predictor | LinearProbe,
    masker: Masker,
    batch: Windows,
    usual: np.ndarray,
    contrasts: np.ndarray,
    runtime: Runtime,
) -> np.ndarray:
    """(contrasts, voxels) for one window. They add up to its output less that of the still, usual brain."""
    from captum.attr import IntegratedGradients  # slow to import, and only this needs it

    directions = torch.from_numpy(contrasts).to(runtime.device)

    def forward(voxel: Tensor, mean: Tensor) -> Tensor:
        static = (item.expand(len(voxel), *item.shape[1:]) for item in batch[2:])
        with runtime.autocast():
            outputs = network(Windows(voxel, mean, *static))
        # The mean image is no input to the default network, and autograd wants every input used.
        return outputs @ directions.T + 0 * mean.sum()

    reference = np.zeros(masker.shape, np.float32)
    reference[masker.mask] = usual
    inputs = (batch.voxel.float(), batch.mean)
    starts = (torch.zeros_like(inputs[0]), torch.from_numpy(reference).to(runtime.device)[None, None])
    at_once = max(network.backbone.frames_per_pass(runtime.device) // batch.valid.shape[1], 1)
    maps = []
    for target in range(len(contrasts)):
        parts = IntegratedGradients(forward).attribute(
            inputs, starts, target, n_steps=STEPS, internal_batch_size=at_once
        )
        maps.append(torch.cat(parts, dim=1).sum(dim=(0, 1)).detach().cpu().numpy()[masker.mask])
    return np.array(maps)


def _contrasts(outputs: int) -> np.ndarray:
    """(contrasts, outputs): a regression's output, or each class against the mean of all."""
    if outputs == 1:
        return np.ones((1, 1), np.float32)
    return (np.eye(outputs, dtype=np.float32) - 1 / outputs)[outputs == 2 :]
