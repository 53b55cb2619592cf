import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from boldkit.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    if "BOLDKIT_TEST_DATA" not in os.environ:
        pytest.skip("BOLDKIT_TEST_DATA does not name a folder of real scans")
    return Path(os.environ["BOLDKIT_TEST_DATA"]).resolve()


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
