"""For every name in the catalog, settings that fit a tiny study in about a second."""

QUICK = {
    "tff": {},
    "tff-vanilla": {},
    "dmfa": {"n_factors": 4, "epochs": 2},
    "tfa": {"n_factors": 4},
    "htfa": {"n_factors": 4, "rounds": 2},
    "ntfa": {"n_factors": 4, "epochs": 2},
}
