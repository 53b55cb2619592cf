import gc
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure

from boldkit.cli import main
from boldkit.simulate import simulate_study

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(50_000)  # as the command line does


@pytest.fixture(scope="module", autouse=True)
def draft_pictures(request):
    """Every figure is drawn once, small and without ticks. Marked modules draw it in full, and as SVG."""
    save = Figure.savefig

    def draft(figure, file, **options):
        figure = Figure() if options.get("format") == "svg" else figure
        figure.set_layout_engine("none")
        for axes in figure.axes:
            axes.set_axis_off()
        save(figure, file, **options | {"bbox_inches": None, "dpi": 40})

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("finished_pictures"):
            patch.setattr(Figure, "savefig", draft)
            patch.setattr("boldkit.report.page._laid_out", lambda figure: figure.bbox_inches)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut would show the difference."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="module")
def short_epochs():
    """For tests of what reaches a network, and not of what it learns: a few steps show that as many do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boldkit.nn.sampling.MIN_STEPS_PER_EPOCH", 1)
        patch.setattr("boldkit.nn.supervised.MIN_STEPS_IN_EPOCH", 1)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "BOLDKIT_TEST_DATA" not in os.environ:
        pytest.skip("BOLDKIT_TEST_DATA does not name a folder of real scans")
    return Path(os.environ["BOLDKIT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny_manifest(tmp_path_factory):
    """Of a simulated study that every model fits in moments. Tests share it, and leave it as it is."""
    return simulate_study(tmp_path_factory.mktemp("tiny"), n_people=12, n_frames=24, voxel_size=24)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a command in this process, which saves importing torch again."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run
