"""python -m benchmarks.transfer DATA: whether pre-training on other sites helps with a few labelled people.

DATA holds abide. TFF is pre-trained without labels on seven sites. At each of the other two, it is fine-tuned
on a few people and scored on the rest of that site, over several draws.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit

import boldkit

NEW_SITES, PEOPLE, DRAWS = ("NYU", "UM"), (20, 60), 5

if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    study = boldkit.load_study(Path(sys.argv[1], "abide/scans.tsv"))
    sites, rows = study.labels["site"].to_numpy(), []
    start = boldkit.TFF().fit(study[~np.isin(sites, NEW_SITES)])
    models = {
        "pre-trained": ("tff", {"init": start}),
        "none": ("tff-vanilla", {}),
        "tangent": ("tangent", {}),
    }
    for site in NEW_SITES:
        X = study[sites == site]
        y = X.labels["diagnosis"].to_numpy()
        for people in PEOPLE:
            draws = StratifiedShuffleSplit(DRAWS, train_size=people, random_state=0).split(y, y)
            for seed, (train, test) in enumerate(draws):
                rows.append({"site": site, "people": people})
                for label, (name, parameters) in models.items():
                    model = boldkit.make_model(name, "classification", random_state=seed, **parameters)
                    found = model.fit(X[train], y[train]).predict_proba(X[test])[:, 1]
                    rows[-1][label] = roc_auc_score(y[test], found)
    table = pd.DataFrame(rows).assign(gain=lambda table: table["pre-trained"] - table["none"])
    print(f"AUC, after pre-training on {start.trained_on_[0].n_people} people")
    print(table.groupby(["site", "people"]).agg(["mean", "std"]).round(3).to_string())
