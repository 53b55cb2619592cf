"""Messages name flags and commands. Called from Python, they name arguments and functions instead."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)

_SWITCHES = "allow-seen|allow-single|explain|other-people|overwrite|skip-bad"
_OPTIONS = (
    "atlas|classes|confounds|covariates|derivative|detrend|devices|drop-frames|dvars-threshold|fd-threshold|"
    "folds|groups|held-out|high-pass|init|jobs|labels|lag|leave-out|low-pass|mask|models|n-people|out|"
    "participant-label|peak|positive|precision|preset|repeats|resample-tr|scheduler|seed|select|smoothing|target|"
    "adjust|mesh|space|surface|events|harmonize|figures|licence|permutations|subgroups|task|tensorboard|"
    "threads|tr|within|voxel-size|own-share|align-on|same-stimulus|also-train-on|reference"
)
# The words that follow a flag as its value, and not as the rest of a sentence.
_VALUES = (
    "volume|all|none|motion|simple|scrubbing|run|fp32|paper|slurm|classification|regression|predictions\\.tsv"
)
_FLAG = r"(?<![^\s(`])--"
_RULES = [
    (rf"{_FLAG}set MODEL\.key=value", 'settings={"MODEL": {"key": value}}'),
    (rf"{_FLAG}set (\w+)\.(\w+)=(\w+)", r'settings={"\1": {"\2": "\3"}}'),
    (rf"{_FLAG}set (\w+)=false", r"\1=False"),
    (rf"{_FLAG}set (?=\w+=)", ""),
    (rf"with {_FLAG}set\b", "in the model's parameters"),
    (rf"{_FLAG}select (\w+)=(\S*[^\s.,])", r'select={"\1": "\2"}'),
    (rf"{_FLAG}(missing|real) (\S+)=(\S*\d)", r'\1={"\2": [\3]}'),
    (rf"{_FLAG}(missing|real|\w+-column)(?![\w/-])", lambda found: f"`{found[1].replace('-', '_')}`"),
    (rf"{_FLAG}({_SWITCHES})(?![\w/-])", lambda found: f"{found[1].replace('-', '_')}=True"),
    (
        rf"{_FLAG}({_OPTIONS}) ({_VALUES})\b",
        lambda found: f'{found[1].replace("-", "_")}="{found[2]}"',
    ),
    (rf"{_FLAG}({_OPTIONS})(?![\w/-])", lambda found: f"`{found[1].replace('-', '_')}`"),
    (r"`boldkit pretrain`", '`boldkit.fit("tff", …)`'),
    (r"`boldkit fit (\w+)`", r'`boldkit.fit("\1", …)`'),
    (
        r"`boldkit (check|compare|embed|evaluate|explain|export|fit|forecast|prepare|states)(?: --json)?`",
        r"`boldkit.\1`",
    ),
]


@contextmanager
def speaking_of_flags(on: bool = True) -> Iterator[None]:
    token = ON_COMMAND_LINE.set(on)
    try:
        yield
    finally:
        ON_COMMAND_LINE.reset(token)


def in_callers_terms(message: str) -> str:
    if not ON_COMMAND_LINE.get():
        for pattern, replacement in _RULES:
            message = re.sub(pattern, replacement, message)  # type: ignore[call-overload]
    return message
