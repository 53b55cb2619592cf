"""Every public name, parameter and flag, in a form that JSON holds."""

import inspect

from typer.main import get_command

import boldkit
from boldkit.cli import app


def public_surface(models):
    """Maps a path such as `compare(folds)` or `boldkit fit --out` to its position and default."""
    surface = {}
    for name in boldkit.__all__:
        value = getattr(boldkit, name)
        surface |= _described(name, value)
        if inspect.isclass(value) and not issubclass(value, Exception):
            surface |= _members(name, value)
    for name in models:
        for task in (None, "classification", "regression"):
            try:
                model = boldkit.make_model(name, task)
            except boldkit.InputError:
                continue
            surface |= {f"{name}/{task}({key})": repr(value) for key, value in model.get_params().items()}
            surface |= _members(f"{name}/{task}", model)
    for name, command in get_command(app).commands.items():
        arguments = [option for option in command.params if option.param_type_name == "argument"]
        surface[f"boldkit {name}"] = " ".join(argument.name for argument in arguments)
        for option in command.params:
            flags = [flag for flag in option.opts + option.secondary_opts if flag.startswith("-")]
            default = "required" if option.required else repr(option.default).replace("Posix", "")
            surface |= {f"boldkit {name} {flag}": default for flag in flags}
    return surface


def _members(path, value):
    found = {}
    for name in dir(value):
        # scikit-learn makes these from a method's arguments, and its own releases change them.
        if name.startswith("_") or name.endswith("_request") or name == "get_metadata_routing":
            continue
        if isinstance(inspect.getattr_static(value, name), property):
            found[f"{path}.{name}"] = ""
        elif callable(member := getattr(value, name, None)):
            found |= _described(f"{path}.{name}", member)
    return found


def _described(path, value):
    found = {path: ""}
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return found
    for place, parameter in enumerate(inspect.signature(value).parameters.values()):
        position = f"at {place}, " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        found[f"{path}({parameter.name})"] = position + default
    return found
