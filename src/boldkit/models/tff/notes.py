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


def linear_notes(maps: Sequence[str], in_order: bool) -> list[str]:
    return [
        f"A linear head on the frames' components{', in order,' * in_order} predicts, "
        "and no transformer takes part.",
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
    if settings.steps:
        sentences.append(f"Each event is averaged into {settings.steps} steps, which keep its order.")
    if settings.n_regions:
        sentences.append("Those are of the regions' own series, to which the transformer adds a correction.")
    if not settings.n_layers:
        sentences.append("The transformer has no layers.")
    if settings.reads_anatomy:
        sentences.append(
            "The mean image predicted the target in the training data, so it enters through CLS."
        )
    return sentences
