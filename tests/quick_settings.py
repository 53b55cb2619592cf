"""For every name in the catalog, settings that fit a tiny study in about a second."""

QUICK = {
    "tff": {},
    "tff-vanilla": {},
    "dmfa": {},
    "tfa": {},
    "htfa": {},
    "ntfa": {},
}
