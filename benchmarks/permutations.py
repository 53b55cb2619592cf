"""python -m benchmarks.permutations MANIFEST [TARGET MODEL COUNT [LAG]]: their cost, in comparisons."""

import sys
from functools import partial

import boldkit
from benchmarks.harness import seconds

if __name__ == "__main__":
    target, model, count, *lag = sys.argv[2:] or ("diagnosis", "tangent", 1000)
    run = partial(
        boldkit.compare,
        boldkit.load_study(sys.argv[1]),
        target,
        [model],
        jobs=1,
        lag=float(lag[0]) if lag else None,
    )
    run(folds=2)
    once, shuffled = seconds(run), seconds(partial(run, permutations=int(count)))
    print(f"{once:.1f} s, and with permutations {shuffled:.1f} s: {shuffled / once:.1f} times")
