"""Bundles on the Hugging Face Hub, named as `hf:owner/name[@revision]`."""

import os
from pathlib import Path

from boldkit.errors import InputError
from boldkit.files import PathLike

PREFIX = "hf:"


def is_on_hub(bundle: PathLike) -> bool:
    return os.fspath(bundle).startswith(PREFIX)


def download(bundle: PathLike, file: str) -> Path:
    """One of its files, in huggingface_hub's cache."""
    from huggingface_hub import constants, errors, hf_hub_download  # slow to import

    name = Path(bundle).as_posix()
    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except errors.HFValidationError as error:
        raise InputError(f"{name} is no name on the hub. Write it as hf:owner/name@revision.") from error
    except errors.LocalEntryNotFoundError as error:
        reason = str(error.__cause__).strip().partition("\n")[0]
        cause = (
            "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else f"the hub did not serve it ({reason})"
        )
        raise InputError(
            f"{name} is not in the cache, and {cause}. Check its name, and the connection."
        ) from error
    except errors.GatedRepoError as error:
        raise InputError(f"{name} is gated. Ask for access on its page, and run `hf auth login`.") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"{name} is not on the hub, or is private. Check its spelling, or run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{PREFIX}{repository} has no revision '{revision}'. Check its spelling.") from error
    except errors.EntryNotFoundError as error:
        raise InputError(
            f"{name} is not a bundle: it has no {file}. Upload what `boldkit export` wrote."
        ) from error
    except Exception as error:  # the client's other failures change between its releases
        raise InputError(f"{name} did not download ({error}). Try again.") from error
