"""python -m benchmarks.permutations MANIFEST: 1,000 permutations of tangent, against one comparison."""

import sys
from functools import partial

import boldkit
from benchmarks.harness import seconds

if __name__ == "__main__":
    run = partial(boldkit.compare, boldkit.load_study(sys.argv[1]), "diagnosis", ["tangent"], jobs=1)
    run(folds=2)
    once, shuffled = seconds(run), seconds(partial(run, permutations=1000))
    print(f"{once:.1f} s, and with permutations {shuffled:.1f} s: {shuffled / once:.1f} times")
