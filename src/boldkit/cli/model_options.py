"""The flags that set up a model, shared by the commands that train or apply one."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from boldkit.errors import InputError

Bundle = Annotated[
    Path,
    typer.Argument(metavar="BUNDLE", help="A folder written by fit, pretrain or export, or hf:owner/name."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace finished output that was made with other settings.")
]


def _option(help: str, panel: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar)


@dataclass(frozen=True)
class DeviceOptions:
    device: Annotated[str, _option("auto, cpu, cuda, cuda:N or mps.", "Hardware")] = "auto"
    devices: Annotated[int, _option("Train on this many devices at once.", "Hardware")] = 1
    precision: Annotated[str, _option("auto, bf16 or fp32.", "Hardware")] = "auto"


@dataclass(frozen=True)
class ModelOptions:
    preset: Annotated[str, _option("default (sized from the data) or paper.", "Model")] = "default"
    seed: Annotated[int, _option("Seed of every random draw.", "Model")] = 0
    config: Annotated[Path | None, _option("Parameters, as for --set.", "Model", metavar="FILE.toml")] = None
    assignments: Annotated[
        list[str] | None, _option("One of the model's parameters.", "Model", "--set", metavar="KEY=VALUE")
    ] = None

    def settings(self) -> dict[str, Any]:
        """The config file's values under `--set`'s. A table `[model]` gives keys `model.key`."""
        settings: dict[str, Any] = {}
        if self.config:
            try:
                settings = _flatten(tomllib.loads(self.config.read_text(encoding="utf-8-sig")))
            except ValueError as error:
                raise InputError(f"{self.config} is not valid TOML ({error}). Mend it.") from error
        for assignment in self.assignments or []:
            key, equals, text = assignment.partition("=")
            if not equals:
                raise InputError(f"--set {assignment} has no value. Write it as --set key=value.")
            settings[key.strip()] = _value(text.strip())
        return settings


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _value(text: str) -> Any:
    """What the user typed, as a number, a truth value, a list or text. `none` is text: a choice."""
    words = {"true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    if "," in text or text.startswith("["):
        return [_value(item.strip()) for item in text.strip("[]()").split(",") if item.strip()]
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    return text.strip("'\"")
