"""What a factor model infers of a scan."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Piece:
    """What was inferred for frames `start` to `stop` of a scan, which have one set of factors."""

    start: int
    stop: int
    shapes: Tensor
    weights: Tensor
    latents: dict[str, Any] = field(default_factory=dict)
