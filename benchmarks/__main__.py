"""python -m benchmarks NAME [--json]: time the product against a plain baseline, paired in one run."""

import argparse
import json
from importlib import import_module

from boldkit.allocator import keep_freed_memory

# Each name's function takes the parsed arguments, and returns a flat dict with a `ratio`.
BENCHMARKS = {
    "tff-stage1": "tff_speed:stage1",
    "tff-stage2": "tff_speed:stage2",
    "tff-finetune": "tff_speed:finetune",
    "tff-predict": "tff_speed:predict",
    "data": "window_speed:run",
    "dmfa": "dmfa:run",
    "tfa": "tfa:run",
    "trials": "trials:run",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    keep_freed_memory()  # for both sides, since they share the process
    module, function = BENCHMARKS[arguments.name].split(":")
    result = {"name": arguments.name, **getattr(import_module(f"benchmarks.{module}"), function)(arguments)}
    if arguments.json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        print(f"{name:28}{value:.4g}" if isinstance(value, float) else f"{name:28}{value}")


if __name__ == "__main__":
    main()
