"""python -m benchmarks.alignment: 17 simulated people of 50,000 voxels and 1,000 frames, against fmralign.

Both learn a template and every person's map, piece by piece. fmralign, which must be installed, gets a
twentieth of the pieces, and its time is multiplied by 20: it would hold 3.4 GB of scans and as much of maps.
"""

import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from fmralign import GroupAlignment

import boldkit
from benchmarks.harness import peak_private_memory
from boldkit.geometry.alignment import Alignment
from boldkit.sampling.alignment_scans import with_alignment_scans

PEOPLE, SHAPE, FRAMES, SHARE = 17, (40, 50, 25), 1_000, 20


def simulated(folder: Path) -> boldkit.Study:
    rng, rows = np.random.default_rng(0), []
    film = rng.standard_normal((20, FRAMES), "f")
    for person in range(PEOPLE):
        values = 0.1 * rng.standard_normal((*SHAPE, 20), "f") @ film + rng.standard_normal(
            (*SHAPE, FRAMES), "f"
        )
        for run, frames in enumerate((values + 100, 100 + rng.standard_normal((*SHAPE, 10), "f")), start=1):
            nib.Nifti1Image(frames, np.diag([3.0, 3, 3, 1])).to_filename(
                path := folder / f"{person}-{run}.nii"
            )
            rows.append({"participant_id": person, "run": run, "path": path, "tr": 1.5})
    return with_alignment_scans(boldkit.load_study(pd.DataFrame(rows), out=folder / "study"), "run=1")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        study, learned = simulated(Path(folder)), []

        def align() -> None:
            learned.append(Alignment.learn(study, None))
            learned[0].apply(study)

        started = time.process_time()
        megabytes, ours = peak_private_memory(align), time.process_time() - started
        pieces = learned[0].pieces
        used = np.flatnonzero(pieces < (pieces.max() + 1) // SHARE)
        arrays = {scan.participant_id: scan.alignment[0].normalised()[:, used] for scan in study}
        started = time.process_time()
        GroupAlignment("procrustes", labels=pieces[used] + 1).fit(arrays, y="template")
        theirs = (time.process_time() - started) * len(pieces) / len(used)
    print(
        f"boldkit {ours:.0f} CPU s and {megabytes:.0f} MB, fmralign {theirs:.0f} s: {theirs / ours:.1f} times"
    )
