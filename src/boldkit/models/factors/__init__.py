"""Factor models: frames as weighted sums of radial-basis factors."""

from boldkit.models.factors.dmfa import DMFA
from boldkit.models.factors.forecast import Forecast
from boldkit.models.factors.ntfa import NTFA
from boldkit.models.factors.scaled import Scaling
from boldkit.models.factors.tfa import HTFA, TFA

__all__ = ["DMFA", "HTFA", "NTFA", "TFA", "Forecast", "Scaling"]
