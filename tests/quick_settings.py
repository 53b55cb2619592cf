"""For every name in the registry, settings that fit a tiny study in about a second."""

QUICK = {
    "tff": {"width": 16, "window": 4, "batch_size": 2, "stage1_epochs": 1, "stage2_epochs": 1, "epochs": 1},
    "tff-vanilla": {"width": 16, "window": 4, "batch_size": 2, "epochs": 1},
    "tff-linear": {"width": 16, "window": 4},
    "dmfa": {"n_factors": 4, "epochs": 2},
    "tfa": {"n_factors": 4},
    "htfa": {"n_factors": 4, "rounds": 2},
    "ntfa": {"n_factors": 4, "epochs": 2},
    "hmm": {"n_states": 2, "n_components": 3},
    "state-ridge": {"n_states": 2},
    "stgcn": {"epochs": 1, "window": 8, "channels": 2, "n_regions": 6},
    "deep-fmri": {"epochs": 1, "window": 8, "n_regions": 6},
    "roi-svm": {"n_regions": 6},
    "ica-svm": {"n_components": 4},
    "dmfa-svm": {"n_factors": 4, "epochs": 1},
    "tangent": {"n_regions": 6},
    "voxel-linear": {},
    "best": {"n_regions": 6},
    "constant": {},
    "covariates": {},
    "mean-image": {},
}
