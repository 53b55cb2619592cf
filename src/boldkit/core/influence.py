"""How much of a learned average or slope is one person's. An export refuses a model where that is most."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import orth

MOST_OF_ONE_PERSON = 0.6
"""A group of two has a half each, and gains a little from any other term of a regression."""

Influence = tuple[float | None, str]
"""One person's share of something learned, or None if that was not recorded, and what was learned."""


def leverage(terms: Mapping[str, np.ndarray], people: np.ndarray) -> Influence:
    """The highest leverage of a person, in a regression on each named column's (samples, terms).

    Slopes can be combined into a contrast of that person with the others, of whose variance that is the
    share. It is 1 for a group of one, and near 1 for an extreme value. Only the columns needed are named.
    """
    codes, needed = pd.factorize(people)[0], list(terms)

    def highest(names: Sequence[str]) -> float:
        basis = orth(np.column_stack([np.ones(len(codes)), *(terms[name] for name in names)]), 1e-8)
        bounds, found = np.bincount(codes, np.square(basis).sum(axis=1)), 0.0
        for person in np.argsort(-bounds):
            if bounds[person] <= found:
                break
            found = max(found, float(np.linalg.norm(basis[codes == person], 2) ** 2))
        return found

    share = highest(needed)
    for name in list(terms)[::-1] if share > MOST_OF_ONE_PERSON else ():
        if highest(fewer := [other for other in needed if other != name]) > MOST_OF_ONE_PERSON:
            needed = fewer
    if len(needed) > 1:
        return share, f"A combination of {', '.join(needed[:-1])} and {needed[-1]}"
    return share, f"An extreme or rare value of {needed[0]}" if needed else "The training set"


def dominance(weights: Iterable[np.ndarray], people: np.ndarray, names: Sequence[str]) -> Influence:
    """The largest share of one person in a group, from each scan's (frames, groups) memberships."""
    frames = pd.DataFrame([memberships.sum(axis=0) for memberships in weights]).groupby(people).sum()
    shares = frames.max() / frames.sum().clip(lower=1)  # a group of less than a frame has learned nothing
    return float(shares.max()), names[shares.argmax()]
