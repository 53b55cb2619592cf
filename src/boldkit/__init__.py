"""Learn from fMRI: trained models, fair comparisons, embeddings and reports from preprocessed scans."""

import lazy_loader

__version__ = "0.3.0"

# Imported on first use, so that `boldkit --help` does not wait for torch.
_PUBLIC = {
    "errors": ["InputError", "BoldkitWarning"],
    "simulate": ["simulate_study", "simulate_task"],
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
    "workflows.trials": ["trials"],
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
__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["features"], _PUBLIC)
__all__ = sorted(name for names in _PUBLIC.values() for name in names)
