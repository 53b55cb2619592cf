"""What makes a fitted TFF's predictions, in sentences for its report."""

from collections.abc import Sequence

from boldkit.nn.tff.settings import TFFSettings

_MAPS = {
    "anatomy": "the mean image",
    "amplitude": "each location's amplitude",
    "pattern": "the event's pattern",
}
_READOUTS = {
    "positions": "every frame's token",
    "mean": "the mean of the frames' tokens",
    "products": "the variances and correlations over time of the frames' tokens",
    "summary": "the CLS token",
}


def linear_notes(maps: Sequence[str]) -> list[str]:
    return [
        "A linear head on the frames' components predicts, and no transformer takes part.",
        *map_notes(maps),
    ]


def map_notes(maps: Sequence[str]) -> list[str]:
    return [
        f"A linear model of {_MAPS[kind]} is added, weighted by how well it cross-validated in training."
        for kind in maps
    ]


def network_notes(settings: TFFSettings) -> list[str]:
    trained = (
        "The whole network was fine-tuned on the labels."
        if settings.epochs
        else "The network was not fine-tuned: only its head was fitted to the labels, in closed form."
    )
    sentences = [f"{trained} The head reads {_READOUTS[settings.readout]}."]
    if not settings.n_layers:
        sentences.append("The transformer has no layers.")
    if settings.reads_anatomy:
        sentences.append(
            "The mean image predicted the target in the training data, so it enters through CLS."
        )
    return sentences
