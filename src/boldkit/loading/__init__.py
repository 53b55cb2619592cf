"""From DATA to a study: find the scans, check them, and prepare them."""

from boldkit.loading.studies import Data, as_study, load_study, prepare

__all__ = ["Data", "as_study", "load_study", "prepare"]
