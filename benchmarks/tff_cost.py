"""python -m benchmarks.tff_cost: CPU time and memory of default TFF on the whole film study. Linux only."""

import time
from functools import partial

import boldkit
from benchmarks.harness import peak_private_memory, process_megabytes
from benchmarks.tff_cases import real
from boldkit.allocator import keep_freed_memory

keep_freed_memory()
study = boldkit.load_study(real("qtab_movie") / "scans.tsv")
samples, base = boldkit.samples(study, "moment"), boldkit.TFF()
steps = {
    "Pre-training": partial(base.fit, study),
    "Fine-tuning": partial(boldkit.TFFClassifier(init=base).fit, samples.X, samples.y),
}
for name, work in steps.items():
    start = time.process_time()
    private = peak_private_memory(work)
    print(
        f"{name}: {time.process_time() - start:.0f} CPU seconds, {private:.0f} MB private, "
        f"{process_megabytes('VmHWM'):.0f} MB resident at most so far",
        flush=True,
    )
