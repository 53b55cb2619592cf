"""Factor models: frames as weighted sums of radial-basis factors."""

from boldkit.factors.dmfa import DMFA
from boldkit.factors.forecast import Forecast
from boldkit.factors.ntfa import NTFA
from boldkit.factors.tfa import HTFA, TFA

__all__ = ["DMFA", "HTFA", "NTFA", "TFA", "Forecast"]
