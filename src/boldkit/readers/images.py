"""Images, read a few frames at a time and turned to the closest canonical (RAS) axes."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from nibabel.volumeutils import apply_read_scaling

from boldkit.errors import InputError
from boldkit.readers.disk import reading, require, stamp
from boldkit.readers.headers import claims_mni, extent, header_tr, same_place, world

_CHUNK_VALUES = 1 << 20


class Volumes:
    """A scan in one image. Opening it reads only the header, and checks that the file is long enough."""

    def __init__(self, image: Any, name: str) -> None:
        if not isinstance(image, nib.spatialimages.SpatialImage):
            raise InputError(
                f"{name} is one hemisphere, or no image. Give surface data as CIFTI, or by their path."
            )
        self.name = name
        self._data: Any = image.dataobj
        self._stored_shape, self.n_frames = extent(image, name)
        with reading(name):
            affine, self.notes = world(image, self._stored_shape, name)
            self.tr, self.tr_note = header_tr(image) if self.n_frames > 1 else (None, None)
            self._turn, to_stored = _turning(affine.tobytes(), self._stored_shape)
            self.affine, self.is_mni = affine @ to_stored, claims_mni(image)
        self.shape = tuple(self._stored_shape[axis] for axis in np.argsort(self._turn[:, 0]))
        self.files: list[Path] = []
        self._streams = isinstance(self._data, ArrayProxy) and isinstance(self._data.file_like, str)
        if self._streams:
            names = (holder.filename for holder in image.file_map.values())
            self.files = [Path(name) for name in names if name and Path(name).exists()]
            proxy: Any = self._data
            n_bytes = math.prod(self._stored_shape) * self.n_frames * proxy.dtype.itemsize
            require_length(Path(proxy.file_like), proxy.offset + n_bytes)

    def chunks(self) -> Iterator[np.ndarray]:
        """Successive (frames, z, y, x) float32 arrays: the order in which most files hold them."""
        for stored in _one_ahead(self._stored_chunks()):
            turned = apply_orientation(stored, self._turn).T
            chunk = np.empty(turned.shape, dtype=np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                np.add(turned, np.float32(0), out=chunk, casting="unsafe")  # a copy in which -0.0 is 0.0
            yield chunk

    def _stored_chunks(self) -> Iterator[np.ndarray]:
        data, n_voxels = self._data, math.prod(self._stored_shape)
        step = max(1, _CHUNK_VALUES // n_voxels)
        with reading(self.name):
            if not self._streams:
                values = np.asanyarray(data).reshape(*self._stored_shape, self.n_frames)
                yield from (values[..., start : start + step] for start in range(0, self.n_frames, step))
                return
            afni_factors = getattr(data, "scaling", None)
            is_packed = data.file_like.lower().endswith((".gz", ".mgz"))
            with (igzip.open if is_packed else ImageOpener)(data.file_like) as file:
                file.seek(data.offset)
                for start in range(0, self.n_frames, step):
                    count = min(step, self.n_frames - start)
                    raw = np.frombuffer(file.read(count * n_voxels * data.dtype.itemsize), data.dtype)
                    raw = raw.reshape((*self._stored_shape, count), order="F")
                    if afni_factors is not None:
                        yield raw * afni_factors[start : start + count]
                    else:
                        yield apply_read_scaling(raw, np.float64(data.slope), np.float64(data.inter))
                file.read(1)  # gzip verifies its checksum only on reaching the end


class FrameFiles(Volumes):
    """A scan in one 3D image for each frame."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(load_image(paths[0]), str(paths[0]))
        self._frames, self.files, faults = [], [], []
        for path in paths:
            try:
                frame = Volumes(load_image(path), str(path))
            except InputError as error:
                faults.append(str(error))
                continue
            in_line = frame.shape == self.shape and same_place(frame.affine, self.affine, self.shape)
            if frame.n_frames > 1 or not in_line:
                raise InputError(
                    f"{path} is not a 3D image on the grid of {paths[0].name}, so they are not frames of one "
                    "scan. Reslice them, or list each scan in a manifest."
                )
            self._frames.append(frame)
            self.files += frame.files
        if faults:
            raise InputError(" ".join(faults))
        self.n_frames = len(paths)

    def chunks(self) -> Iterator[np.ndarray]:
        for frame in self._frames:
            yield from frame.chunks()


class StackedVolume(Volumes):
    """One of the maps that a 4D image stacks."""

    def __init__(self, path: Path, volume: int) -> None:
        super().__init__(load_image(path), str(path))
        self._place, self.n_frames, self.tr, self.tr_note = (stamp(path), volume), 1, None, None

    def _stored_chunks(self) -> Iterator[np.ndarray]:
        with reading(self.name):
            yield _volume_of(*self._place).reshape(*self._stored_shape, 1)


# A packed file can only be read forwards. Kept open, it is unpacked once for all its maps.
@lru_cache(maxsize=1)
def _stack(file: tuple[str, int, int]) -> Any:
    return nib.load(file[0], mmap=False, keep_file_open=file[0].endswith((".gz", ".bz2", ".mgz")))


@lru_cache(maxsize=1)
def _volume_of(file: tuple[str, int, int], volume: int) -> np.ndarray:
    return np.asarray(_stack(file).dataobj[..., volume])


def load_image(path: Path) -> Any:
    require(path)
    with reading(path):
        return nib.load(path)


@lru_cache(maxsize=16)  # most scans and masks of a study share one affine
def _turning(affine: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The turn to the closest canonical axes, and the affine from the turned voxels to the stored ones."""
    turn = io_orientation(np.frombuffer(affine).reshape(4, 4))
    return turn, inv_ornt_aff(turn, shape)


def _one_ahead(chunks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Unpack the next chunk while this one is used: both take about as long, and neither holds the GIL."""
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(next, chunks, None)
        while (chunk := ahead.result()) is not None:
            ahead = reader.submit(next, chunks, None)
            yield chunk


def require_length(path: Path, needed: int) -> None:
    size = require(path)
    if path.suffix.lower() in (".gz", ".mgz", ".bz2", ".zst"):
        with reading(path):
            # A gzip file ends with its unpacked length, so only a suspect one has to be unpacked.
            with path.open("rb") as file:
                file.seek(-4, 2)
                if int.from_bytes(file.read(), "little") == needed % 2**32:
                    return
            with ImageOpener(str(path)) as unpacked:
                size = 0
                while size < needed and (block := unpacked.read(1 << 20)):
                    size += len(block)
    if size < needed:
        raise InputError(
            f"{path} is cut off: it holds {size:,} of the {needed:,} bytes that its header claims. "
            "Copy or download it again."
        )
