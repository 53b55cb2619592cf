"""How an event's sample is read from its run."""

from dataclasses import dataclass

from boldkit.storable import storable


@storable
@dataclass(frozen=True)
class Timing:
    delay: float
    """Seconds: the lag of the event's frames or, with a penalty, the peak of the modelled response."""
    penalty: float | None = None
    """Of the trials' estimates. Without one, the response is not modelled."""
    is_open: bool = False
    """Whether it only stands in until a model chooses its own."""

    @property
    def is_modelled(self) -> bool:
        return self.penalty is not None

    def __str__(self) -> str:
        return f"response peaking at {self.delay:g} s" if self.is_modelled else f"lag of {self.delay:g} s"
