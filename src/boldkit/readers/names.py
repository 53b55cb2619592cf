"""What the names of files say."""

import re

IMAGE_ENDINGS = (".nii", ".nii.gz", ".nii.bz2", ".hdr", ".hdr.gz", ".head", ".mgz", ".mgh")
SURFACE_ENDINGS = (".dtseries.nii", ".func.gii", ".gii", ".dscalar.nii")
SERIES_ENDINGS = (".npy", ".1d", ".ptseries.nii", ".pconn.nii")
TEXT_ENDINGS = (".tsv", ".csv", ".txt")

_ENDING = re.compile(r"(\.(pt|dt)series|\.[dp]scalar|\.dlabel|\.pconn|\.func)?\.[A-Za-z0-9]+(\.gz|\.bz2)?$")
_INDEX = re.compile(r"^(run|echo)-0+(?=\d)")


def split_name(name: str) -> tuple[str, str]:
    """A file name's stem, and its whole ending in lower case, such as `.nii.gz`."""
    match = _ENDING.search(name)
    return (name[: match.start()], match[0].lower()) if match else (name, "")


def words(stem: str) -> list[str]:
    """The parts of a BIDS name. Indices lose their zeros, since fMRIPrep wrote `run-01` as `run-1`."""
    return [_INDEX.sub(r"\1-", word) for word in stem.split("_")]


def entities(stem: str) -> dict[str, str]:
    pairs = (word.partition("-") for word in stem.split("_"))
    return {key: value for key, _, value in pairs if value and key.isalpha()}
