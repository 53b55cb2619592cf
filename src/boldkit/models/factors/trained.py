"""What DMFA and NTFA share as estimators: training on sequences of frames."""

import math
from typing import Any

import numpy as np

from boldkit.core.estimator import OnDevice
from boldkit.errors import InputError, warn
from boldkit.factors.scaled import longest_stretch
from boldkit.factors.settings import TrainingSettings
from boldkit.factors.stimuli import check_stimuli, stimulus_influences, stimulus_peak
from boldkit.launcher import launched_rank
from boldkit.models.factors.base import FactorModel
from boldkit.parameters import Count, Natural, NonNegative, Positive
from boldkit.study import Study
from boldkit.training import Runtime

_LONGEST_DEFAULT = 75


class TrainedFactorModel(OnDevice, FactorModel):
    """A factor model with networks, which a `stimulus` may drive."""

    epochs: Natural | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None
    stimulus: str | None = None
    lag: NonNegative | None = None

    def _begin(self, study: Study) -> Any:
        name = type(self).__name__
        if launched_rank() is not None:
            raise InputError(f"{name} trains in one process. Do not start it with several ranks.")
        if self.devices > 1:
            warn(f"{name} trains on one device, so --devices {self.devices} has no effect.")
        settings = super()._begin(study)
        if self.lag and not any(settings.stimulus in event.labels for scan in study for event in scan.events):
            raise InputError(
                "lag shifts the events that name the stimuli, and there are none. Leave it unset."
            )
        if self.lag is None and self.preset != "paper":
            settings.peak = stimulus_peak(study, settings.stimulus, settings.stimuli)
        self.influences_ = stimulus_influences(study, settings.stimulus, settings.stimuli)
        return settings

    def forget_people(self) -> None:
        """For an export: also refuse stimuli that are the participants themselves."""
        super().forget_people()
        if self._settings.stimulus == "participant_id":
            raise InputError("This model has a stimulus for each person. Fit it with another stimulus.")

    def _applicable(self, X: Any) -> Study:
        study = super()._applicable(X)
        check_stimuli(study, self._settings.stimulus, self._settings.stimuli)
        return study

    @property
    def _settings(self) -> TrainingSettings:
        raise NotImplementedError

    def _runtime(self) -> Runtime:
        return Runtime.choose(self.device, self.precision)


def sequence_length_for(study: Study) -> int:
    """One that wastes few frames of the shortest scan."""
    stretches = [longest_stretch(scan) for scan in study]
    shortest = min(stretches)
    if 2 * shortest < min(float(np.median(stretches)), _LONGEST_DEFAULT):
        warn(
            f"{study[stretches.index(shortest)].name} has only {shortest} frames in a row, so all are "
            "cut into sequences of that length. For longer ones, leave out the short scans."
        )
    return shortest // math.ceil(shortest / _LONGEST_DEFAULT)
