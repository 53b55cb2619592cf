"""The paper preset's three training steps, each set up in the product and in plain PyTorch."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

import boldkit
from benchmarks.plain_tff import PlainTFF, plain_channels, random_vgg
from boldkit.geometry import learn_geometry
from boldkit.loading import as_study
from boldkit.models.tff.settings import PAPER_GRID, resolve
from boldkit.nn.supervised import Labels
from boldkit.nn.tff.finetuning import Finetuning
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.network import Autoencoder, learn_masker
from boldkit.nn.tff.perceptual import PerceptualLoss
from boldkit.nn.tff.pretraining import SLICE_SHARE, Pretraining
from boldkit.training import Objective, Runtime, on_device, weights_of


def noise_scan(n_frames: int, shape: tuple[int, ...] = PAPER_GRID) -> nib.Nifti1Image:
    """An ellipsoid of noise on random anatomy, which touches each face of the grid."""
    rng = np.random.default_rng(0)
    axes = np.meshgrid(*((np.arange(side) - (side - 1) / 2) / (side / 2) for side in shape), indexing="ij")
    brain = np.square(axes).sum(axis=0) <= 1
    volume = np.zeros((*shape, n_frames), np.float32)
    volume[brain] = rng.uniform(800, 1200, (brain.sum(), 1)) + rng.normal(0, 20, (brain.sum(), n_frames))
    image = nib.Nifti1Image(volume, np.diag([2.0, 2.0, 2.0, 1.0]))
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2.0
    return image


@dataclass
class Step:
    task: Objective
    keys: list[tuple[int, int, int]]
    plain: PlainTFF
    plain_losses: Callable[[], dict[str, Tensor]]
    network: torch.nn.Module

    def errors(self, runtime: Runtime) -> tuple[float, float]:
        """The product's largest relative error in a loss, and in the gradient of a part of the network."""
        self.task.module.to(runtime.device)
        with runtime.autocast():
            (batch,) = on_device(self.task.load, [self.keys], runtime.device)
            losses = self.task.step(batch, 0.5)
        expected = self.plain_losses()
        sum(expected.values()).backward()
        return (
            max(abs(losses[name].item() / value.item() - 1) for name, value in expected.items()),
            _largest_error(_gradients(self.network.named_parameters()), self._plain_gradients()),
        )

    def bf16_rounding(self) -> float:
        """After `errors`, the same error in the gradient for the plain version itself, run in bf16."""
        exact = self._plain_gradients()
        for weight in self.plain.weights.values():
            weight.grad = None
        with torch.autocast("cpu", torch.bfloat16):
            loss = sum(self.plain_losses().values())
        loss.backward()
        return _largest_error(self._plain_gradients(), exact)

    def _plain_gradients(self) -> dict[str, Tensor]:
        return _gradients(self.plain.weights.items())


def _gradients(weights: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {name: weight.grad.cpu() for name, weight in weights if weight.grad is not None}


def _largest_error(found: dict[str, Tensor], wanted: dict[str, Tensor]) -> float:
    parts = defaultdict(list)
    for name, exact in wanted.items():
        part = name.removeprefix("backbone.").split(".")[0]
        parts[part].append(torch.stack([found[name] - exact, exact]).flatten(1))
    sizes = [torch.cat(pairs, dim=1).norm(dim=1) for pairs in parts.values()]
    return max(float(error / size) for error, size in sizes)


class Bench:
    """One prepared scan, with the paper preset resolved for it. `changes` are parameters of TFF."""

    def __init__(self, n_frames: int, shape: tuple[int, ...] = PAPER_GRID, **changes: object) -> None:
        torch.manual_seed(0)
        self.study = as_study([noise_scan(n_frames, shape)])
        self.model = boldkit.TFFClassifier(preset="paper", **changes)
        geometry = learn_geometry(self.study)
        self.settings = resolve(self.model, self.study, geometry)
        self.masker = learn_masker(self.study, geometry, self.settings, PAPER_GRID)
        self.brain = torch.from_numpy(self.masker.mask)
        self.channels = plain_channels(torch.from_numpy(self.study[0].signal()), self.brain)
        # As stored, so that both sides see the same ties at the intensity threshold.
        self.channels[:, 1, self.brain] = torch.from_numpy(self.study[0].normalised())

    def predictor(self) -> Predictor:
        network = Predictor(self.settings, self.masker.shape, 2)
        torch.nn.init.normal_(network.head[-1].weight, std=0.1)  # at zero, no gradient would pass it
        return network

    def fitted(self, network: Predictor) -> boldkit.TFFClassifier:
        """The model as if training had ended with this network."""
        model = self.model
        model.preparation_, model.repetition_times_, model.search_ = dict(self.study[0].preparation), [], []
        model.classes_, model.weights_, model.masker_ = np.arange(2), weights_of(network), self.masker
        model.settings_, model.target_mean_, model.target_scale_ = asdict(self.settings), 0.0, 1.0
        model.reference_ = model.scan_adjustment_ = model.timing_ = model.alignment_ = None
        return model

    def step(self, stage: int, count: int, dropout: bool = True, device: torch.device | str = "cpu") -> Step:
        """A batch of `count` windows, which in stage 1 are single frames."""
        length = 1 if stage == 1 else self.settings.window
        keys = [(0, start, start + length) for start in range(count)]
        windows = torch.stack([self.channels[start:stop] for _, start, stop in keys]).to(device)
        brain = self.brain.to(device)
        network = self.predictor() if stage == 3 else Autoencoder(self.settings, self.masker.shape)
        rate = (self.settings.dropout if stage == 3 else self.settings.pretrain_dropout) * dropout
        plain = PlainTFF(network.train(dropout).to(device), self.settings, self.masker.shape, rate)
        if stage == 3:
            labels = Labels(self.study, np.ones(1, int), (np.arange(1), np.arange(0)), "cross_entropy")
            task = Finetuning(network, self.masker, self.settings, labels)
            ones = torch.ones(count, dtype=torch.long, device=device)
            return Step(
                task,
                keys,
                plain,
                lambda: {"cross_entropy": F.cross_entropy(plain.predict(windows), ones)},
                network,
            )
        vgg = {name: value.to(device) for name, value in random_vgg().items()}
        with tempfile.TemporaryDirectory() as folder:
            save_file(vgg, path := Path(folder, "vgg.safetensors"))
            task = Pretraining(
                stage, network, self.masker, self.settings, self.study, [], PerceptualLoss(str(path))
            )
        return Step(
            task,
            keys,
            plain,
            lambda: plain.reconstruction_losses(windows, brain, stage, vgg, SLICE_SHARE[stage]),
            network,
        )
