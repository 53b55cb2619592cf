"""Fit BrainIAK's TFA to a saved problem. Runs in its own environment, so it imports nothing of ours."""

import resource
import sys
import time

import numpy as np
import psutil
from brainiak.factoranalysis.tfa import TFA

problem = np.load(sys.argv[1])
frames = problem["frames"].astype(float)
# A tenth of the frames in each round, as its HTFA samples. All of them would take many times longer.
model = TFA(K=int(problem["n_factors"]), max_num_voxel=5000, max_num_tr=len(frames) // 10)
before = psutil.Process().memory_info().rss
start = time.perf_counter()
model.fit(frames.T, problem["indices"].astype(float))
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
centres = model.get_centers(model.local_posterior_)
np.savez(
    sys.argv[2],
    seconds=seconds,
    megabytes=(peak - before) / 1e6,
    centres=centres,
    weights=model.W_.T,
    maps=model.F_.T,
)
