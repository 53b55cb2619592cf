"""Factor models: frames as weighted sums of radial-basis factors."""

from boldkit.factors.forecast import Forecast
from boldkit.factors.settings import Scaling
from boldkit.models.factors.dmfa import DMFA
from boldkit.models.factors.ntfa import NTFA
from boldkit.models.factors.tfa import HTFA, TFA

__all__ = ["DMFA", "HTFA", "NTFA", "TFA", "Forecast", "Scaling"]
