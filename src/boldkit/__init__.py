"""Learn from fMRI: trained models, fair comparisons, embeddings and reports from preprocessed scans."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Imported on first use, so that `boldkit --help` does not wait for torch.
_PUBLIC = {
    "errors": ["InputError", "BoldkitWarning"],
    "simulate": ["simulate_study"],
    "study": ["Study"],
    "loading": ["load_study", "prepare"],
    "workflows.check": ["check"],
    "readers.public": ["fetch"],
    "workflows.forecast": ["forecast"],
    "workflows.sweep": ["sweep"],
    "models.tff": ["TFF", "TFFClassifier", "TFFRegressor"],
    "models.factors": ["DMFA", "TFA", "HTFA", "NTFA"],
    "models.hmm": ["HMM"],
    "workflows.states": ["states"],
    "core.bundle": ["load"],
    "core.making": ["make_model"],
    "core.registry": ["ModelSpec", "register"],
    "models.linear_model": ["LinearModel"],
    "models.network_model": ["NetworkModel"],
    "nn.dataset": ["WindowDataset"],
    "report.results": ["Comparison", "load_comparison"],
    "workflows.contract": ["check_model"],
    "workflows.samples": ["samples"],
    "workflows.fit": ["fit"],
    "workflows.apply": ["predict", "embed"],
    "workflows.compare": ["compare"],
    "workflows.evaluate": ["evaluate"],
    "workflows.export": ["export"],
    "workflows.explain": ["explain"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "features":
        return import_module("boldkit.features")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'boldkit' has no attribute {name!r}")
    return getattr(import_module(f"boldkit.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "features"]
