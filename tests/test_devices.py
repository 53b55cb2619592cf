"""The paths that a GPU takes, as far as a stand-in can show them. It says nothing of kernels or speed."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_every_network_fits_predicts_and_explains(device):
    command = [sys.executable, "-m", "tests.on_stand_in", device]  # the stand-in cannot be taken away again
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-3000:]
