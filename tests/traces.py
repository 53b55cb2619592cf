"""A search of a bundle's files for what belongs to one participant."""

import gzip
import json

import numpy as np
import safetensors.numpy


def traces(folder, study):
    """(kind, where) pairs. No size of the model may equal the number of scans."""
    found, count = [], len(study)
    secrets = {
        text for scan in study for text in (scan.participant_id, scan.name, scan.fingerprint, scan.origin)
    }
    secrets |= {str(folder.parent), str(study[0].folder.parent)}
    for file in (file for file in folder.rglob("*") if file.is_file()):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        found += [("text", file.name) for text in secrets if text.encode() in content]
    for path, value in _leaves(json.loads((folder / "model.json").read_text())):
        if value and "trained_on_" in path and path[-1] in ("people", "names"):
            found.append(("hashes", path))
        elif len(value) == count and path[-1] != "scans" and "history_" not in path:
            found.append(("rows", path))
    for name, array in safetensors.numpy.load_file(folder / "weights.safetensors").items():
        if array.shape[:1] == (count,) and not name.endswith("cross"):
            found.append(("rows", name))
        if array.dtype.kind == "f" and any(_holds_frames(array, scan) for scan in study):
            found.append(("frames", name))
    return found


def _leaves(value, path=()):
    if isinstance(value, list):
        yield path, value
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))


def _holds_frames(array, scan):
    """Whether most of its values are the scan's, as stored or as a factor model scales them."""
    values = np.unique(np.abs(array[np.isfinite(array)]))
    scaled = scan.normalised() * scan.std / np.sqrt(np.square(scan.std).mean())
    own = np.sort(np.abs(np.concatenate([scan.normalised().ravel(), scaled.ravel(), scan.mean, scan.std])))
    nearest = own[np.searchsorted(own, values * (1 - 2e-6)).clip(max=len(own) - 1)]
    return len(values) > 12 and np.isclose(nearest, values, rtol=2e-6, atol=0).mean() > 0.5
