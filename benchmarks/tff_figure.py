"""python -m benchmarks.tff_figure: draw docs/tff-inputs.png, from a simulated scan."""

import tempfile

import numpy as np
from matplotlib.figure import Figure

import boldkit
from boldkit.nn.tff.inputs import intensity_thresholds

with tempfile.TemporaryDirectory() as folder:
    study = boldkit.load_study(boldkit.simulate_study(folder, n_people=1, n_frames=60, voxel_size=3.0))
    model = boldkit.TFF(preset="paper")
    model._learn_box(study, linear=False)
    packed = model.masker_.read([(study[0], 20, 40)])
window = model.masker_.unpack(packed)
panels = [
    ("global channel", window.global_channel(), {"cmap": "gray"}),
    ("voxel channel", window.voxel, {"cmap": "RdBu_r", "vmin": -3, "vmax": 3}),
    ("intensity mask", window.voxel.abs() >= intensity_thresholds(packed), {"cmap": "cividis"}),
]
figure = Figure(figsize=(7.5, 3), layout="constrained")
level = model.masker_.shape[2] // 2
for axes, (title, volumes, style) in zip(figure.subplots(1, 3), panels, strict=True):
    shown = np.where(model.masker_.mask, volumes[0, 0].float(), np.nan)[:, :, level]
    axes.imshow(shown.T, origin="lower", **style)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("docs/tff-inputs.png", dpi=90)
