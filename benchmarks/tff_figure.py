"""python -m benchmarks.tff_figure: draw docs/tff-inputs.png, from a simulated scan."""

import tempfile

import numpy as np
from matplotlib.figure import Figure

import boldkit
from boldkit.geometry import learn_geometry
from boldkit.models.tff.settings import PAPER
from boldkit.nn.tff.inputs import intensity_thresholds
from boldkit.nn.tff.network import learn_masker

with tempfile.TemporaryDirectory() as folder:
    study = boldkit.load_study(boldkit.simulate_study(folder, n_people=1, n_frames=60, voxel_size=3.0))
    masker = learn_masker(study, learn_geometry(study), PAPER)
    packed = masker.read([(study[0], 20, 40)])
window = masker.unpack(packed)
panels = [
    ("global channel", window.global_channel(), {"cmap": "gray"}),
    ("voxel channel", window.voxel, {"cmap": "RdBu_r", "vmin": -3, "vmax": 3}),
    ("intensity mask", window.voxel.abs() >= intensity_thresholds(packed), {"cmap": "cividis"}),
]
figure = Figure(figsize=(7.5, 3), layout="constrained")
level = masker.shape[2] // 2
for axes, (title, volumes, style) in zip(figure.subplots(1, 3), panels, strict=True):
    shown = np.where(masker.mask, volumes[0, 0].float(), np.nan)[:, :, level]
    axes.imshow(shown.T, origin="lower", **style)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("docs/tff-inputs.png", dpi=90)
