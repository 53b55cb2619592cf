"""python -m benchmarks.permutations MANIFEST [TARGET MODEL COUNT]: permutations, against one comparison."""

import sys
from functools import partial

import boldkit
from benchmarks.harness import seconds

if __name__ == "__main__":
    target, model, count = sys.argv[2:] or ("diagnosis", "tangent", 1000)
    run = partial(boldkit.compare, boldkit.load_study(sys.argv[1]), target, [model], jobs=1)
    run(folds=2)
    once, shuffled = seconds(run), seconds(partial(run, permutations=int(count)))
    print(f"{once:.1f} s, and with permutations {shuffled:.1f} s: {shuffled / once:.1f} times")
