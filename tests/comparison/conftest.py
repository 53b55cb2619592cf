import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="package")
def write_series():
    """Write region series whose first two regions are coupled in patients, for a table of labels."""

    def write(folder, table):
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        for row, group in enumerate(table["group"]):
            series = rng.normal(size=(50, 6))
            series[:, 1] += 1.5 * (group == "patient") * series[:, 0]
            np.save(folder / f"{row}.npy", series)
        table = table.assign(path=[f"{row}.npy" for row in range(len(table))], tr=2)
        table.to_csv(folder / "manifest.tsv", sep="\t", index=False, na_rep="n/a")
        return folder / "manifest.tsv"

    return write


@pytest.fixture(scope="package")
def people():
    number = np.arange(24)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{n:02}" for n in number],
            "group": np.where(number % 2, "patient", "control"),
            "site": np.array(list("ABC"))[number // 8],
            "age": 20.5 + number + 30 * (number % 2),
        }
    )


@pytest.fixture(scope="package")
def manifest(tmp_path_factory, write_series, people):
    return write_series(tmp_path_factory.mktemp("series"), people)
