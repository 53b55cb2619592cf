"""The examples of the README and the docs run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
from matplotlib.image import imread
from typer.main import get_command

import boldkit
from boldkit.cli.app import app

pytestmark = pytest.mark.finished_pictures
ROOT = Path(__file__).parents[1]
every_page = pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    """Each block's code, after as many empty lines as make an error name its line on the page."""
    text = page.read_text(encoding="utf-8")
    found = (block for block in _FENCED.finditer(text) if block[1] in languages)
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    boldkit.simulate_study(folder, n_people=12, n_frames=40, voxel_size=16)
    return folder


@every_page
@pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
def test_python_examples_run(page, study, tmp_path, monkeypatch):
    """Blocks marked `python` run in order. Those marked `py` need data or hardware, and are only compiled."""
    shutil.copytree(study, tmp_path / "study")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec"), names)
    for code in blocks(page, "py"):
        compile(code, str(page), "exec")
    for picture in re.findall(r"!\[.*\]\((.*)\)", prose(page)) if page.parent.name == "gallery" else ():
        assert imread(picture)[..., :3].std() > 0.05


def as_commands(code):
    """The BIDS App's calling convention names no command, and has its own spelling."""
    code = code.replace("--participant_label", "--participant-label")
    return re.sub(r"boldkit (?=\S+ \S+ (participant|group) )", "boldkit bids ", code.replace("\\\n", " "))


@every_page
def test_commands_have_the_flags_that_the_examples_use(page):
    commands = get_command(app).commands
    for code in blocks(page, "sh", "bash", "console", ""):
        for name, rest in re.findall(r"(?:^|\s|bin/)boldkit ([a-z]+) (.*)", as_commands(code)):
            flags = {flag for option in commands[name].params for flag in option.opts + option.secondary_opts}
            assert set(re.findall(r"\s(--[a-z_-]+)", re.split("[#|&;]", rest)[0])) <= {*flags, "--help"}


@every_page
def test_relative_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_names_every_command_and_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in get_command(app).commands if f"`boldkit {name}" not in reference] == []
    assert [name for name in boldkit.__all__ if not re.search(rf"`{name}\b", reference)] == []
    assert all(callable(getattr(boldkit, name)) for name in boldkit.__all__)
