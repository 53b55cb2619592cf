"""A DMFA epoch at trained widths, against the same epoch with dense factors in plain fp32 PyTorch."""

import copy
import tempfile
from functools import partial

import numpy as np
import torch

from benchmarks.factor_data import dense_products, ellipsoid, noisy, oscillating, plant, source_maps, study_of
from benchmarks.harness import paired
from boldkit.factors.dmfa_network import DMFAObjective
from boldkit.factors.dmfa_variational import dmfa_objective
from boldkit.factors.kernel import fwhm_of
from boldkit.models.factors import DMFA
from boldkit.training import Runtime, seeded
from boldkit.training.batches import on_device
from boldkit.training.loop import Loop
from boldkit.training.ranks import make_fabric

N_FACTORS, N_VOXELS, N_FRAMES, N_SCANS = 100, 70_000, 150, 4
# 100 factors that are spread evenly over this mask lie 27 mm apart, so these overlap and cover all of it.
FWHM_MM = (25, 40)
SIZES = {"state_size": 32, "transition_width": 32, "emission_width": 56, "batch_size": 8, "noise": 0.7}


class DenseTask(DMFAObjective):
    """The same model and loss, with every factor built on every voxel."""

    def __init__(self, task, formula):
        super().__init__(copy.deepcopy(task.module), task.sequences, task.owners, task.settings)
        self.coordinates = torch.tensor(self.kernel.space.coordinates[self.kernel.order]).float()
        self.formula = formula

    def products(self, frames, shapes):
        return self.formula(self.coordinates.to(shapes), frames.values * frames.gain[:, None], shapes)


def expanded_products(coordinates, frames, shapes):
    """The dense formula tuned by hand: all exponents come from one matrix product."""
    centres, sharpness = shapes[..., :3], (-shapes[..., 3:]).exp()
    terms = sharpness * torch.cat(
        [2 * centres, -torch.ones_like(sharpness), -centres.square().sum(-1, True)], -1
    )
    squares = coordinates.square().sum(1, True)
    factors = torch.exp(terms @ torch.cat([coordinates, squares, torch.ones_like(squares)], 1).T)
    return frames @ factors.mT, factors @ factors.mT


def epoch_of(task, runtime):
    """A function that runs one more epoch of the training loop's own steps."""
    task.use(runtime)
    loop, rng = Loop(make_fabric(runtime), task, task.schedule, runtime, seed=0), np.random.default_rng(0)
    return lambda: [loop.step(batch, 0.5) for batch in on_device(task.load, task.plan(rng), runtime.device)]


def simulated_study(folder, n_people, n_voxels=N_VOXELS, n_sources=N_FACTORS, n_frames=N_FRAMES):
    space, rng = ellipsoid(n_voxels), np.random.default_rng(0)
    maps = source_maps(space.coordinates, *plant(space, n_sources, FWHM_MM, rng)).astype(np.float32)
    weights = map(np.float32, (oscillating(n_frames, n_sources, rng) for _ in range(n_people)))
    return study_of(
        folder, space, map(partial(noisy, signal_to_noise=1, rng=rng), (w @ maps for w in weights))
    )


def objective_of(study, **parameters):
    """What the published form trains, at its start."""
    model = DMFA(preset="paper", scaling="voxel", **parameters)
    settings = model._begin(study)
    return dmfa_objective(model._sequences(study, settings), settings, seed=0)


def run(arguments):
    runtime = Runtime.choose(arguments.device, arguments.precision)
    with tempfile.TemporaryDirectory() as folder, seeded(0):
        task = objective_of(simulated_study(folder, N_SCANS), n_factors=N_FACTORS, **SIZES)
        ours, fp32 = epoch_of(task, runtime), Runtime(runtime.device)
        result, tuned = (
            paired(
                ours,
                epoch_of(DenseTask(task, formula), fp32),
                repeats=arguments.repeats,
                flops=_arithmetic(task),
                runtime=runtime,
            )
            for formula in (dense_products, expanded_products)
        )
        widths = fwhm_of(task.module.network.in_millimetres(task.module.shapes.means)[..., 3])
    return result | {
        "precision": "bf16" if runtime.bf16 else "fp32",
        "median_fwhm_mm": widths.median().item(),
        "ratio_to_tuned_dense": tuned["ratio"],
    }


def _arithmetic(task):
    """Of the matrix products that the tiles really do in an epoch, forward and backward."""
    kernel, shapes = task.kernel, task.module.network.template[None]
    counts = np.array([len(chosen) for chosen in kernel.reaching(shapes, task.cutoff, task.bf16)])
    sizes = np.array([tile.stop - tile.start for tile in kernel.tiles])
    return 4.0 * len(task.sequences) * (sizes * counts * (task.sequences.length + counts + 5)).sum()
