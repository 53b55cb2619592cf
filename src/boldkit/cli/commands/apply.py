from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions, Reference
from boldkit.cli.model_options import Bundle, DeviceOptions, Overwrite

# Scripts give one set of flags to every command. What is drawn here follows from the bundle's own seed.
Seed = Annotated[int, typer.Option(hidden=True)]


@command
def predict(
    bundle: Bundle,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE.tsv", help="The table to write.")],
    data_options: DataOptions,
    hardware: DeviceOptions,
    reference: Reference = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Predict the target for new scans."""
    from boldkit.workflows import apply

    where = {"device": hardware.device, "precision": hardware.precision}
    table = apply.predict(
        bundle, data, out, reference=reference, overwrite=overwrite, **where, **data_options.arguments()
    )
    print(f"Wrote {len(table)} predictions to {out}")


@command
def embed(
    bundle: Bundle,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    data_options: DataOptions,
    hardware: DeviceOptions,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Write TFF's vectors, or a factor model's weights and latent states."""
    from boldkit.workflows import apply

    where = {"device": hardware.device, "precision": hardware.precision}
    embedding = apply.embed(bundle, data, out, overwrite=overwrite, **where, **data_options.arguments())
    print(f"Wrote {' × '.join(map(str, embedding.values.shape))} values to {out / 'embeddings.npy'}")
