"""The factor models' resolved settings. A size of 0 is left to the data, and fitting fills it in."""

from dataclasses import dataclass, field
from typing import Literal

from boldkit.parameters import Settings
from boldkit.storable import storable

Scaling = Literal["voxel", "scan"]


@dataclass(kw_only=True)
class FactorSettings(Settings):
    n_factors: int = 0
    scaling: Scaling = "voxel"
    noise: float | None = None
    """None to learn it."""


@dataclass(kw_only=True)
class HTFASettings(FactorSettings):
    rounds: int = 5


@dataclass(kw_only=True)
class TrainingSettings(FactorSettings):
    """Of a model whose networks are trained on sequences of frames."""

    sequence_length: int
    epochs: int
    batch_size: int
    learning_rate: float
    stimulus: str | None = None
    stimuli: list[str] = field(default_factory=list)
    """That column's values."""
    lag: float = 0.0
    peak: float | None = None
    """Seconds at which the response to a stimulus peaks. Without it none is modelled, and `lag` applies."""


@dataclass(kw_only=True)
class NTFASettings(TrainingSettings):
    embedding_size: int = 2


@dataclass(kw_only=True)
class DMFASettings(TrainingSettings):
    n_clusters: int = 2
    shared_factors: bool = False


@storable
@dataclass(kw_only=True)
class SwitchingSettings(DMFASettings):
    epochs: int = 40
    batch_size: int = 12
    learning_rate: float = 0.008
    n_states: int = 1
    memory: int = 4
    state_size: int = 0
    transition_width: int = 48
    states_read_no_past: bool = False
    """For band-passed scans, in which each frame holds some of the next."""
    training_gain: float = 0.0
    """By how many nats a frame training raised the likelihood of held-out sequences."""


@storable
@dataclass(kw_only=True)
class VariationalSettings(DMFASettings):
    """The defaults are the published ones."""

    noise: float | None = 0.07
    sequence_length: int = 75
    epochs: int = 100
    batch_size: int = 20
    learning_rate: float = 0.01
    state_size: int = 2
    transition_width: int = 5
    emission_width: int = 15
    anneal_epochs: int = 0
