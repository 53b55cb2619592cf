import numpy as np
import pandas as pd
import pytest

import boldkit


@pytest.fixture
def write_study(tmp_path):
    """A study of these series, at a repetition time of 2 s. `events` holds a table for each."""
    folders = (tmp_path / f"study{number}" for number in range(100))

    def write(series, events=None, options=(), **columns):
        (folder := next(folders)).mkdir()
        table = pd.DataFrame(
            {"participant_id": [f"sub-{n:02}" for n in range(len(series))], "tr": 2} | columns
        )
        for row, values in enumerate(series):
            np.save(folder / f"{row}.npy", values)
            table.loc[row, "path"] = f"{row}.npy"
            if events is not None:
                pd.DataFrame(events[row]).to_csv(folder / f"{row}.tsv", sep="\t", index=False, na_rep="n/a")
                table.loc[row, "events"] = f"{row}.tsv"
        table.to_csv(folder / "scans.tsv", sep="\t", index=False, na_rep="n/a")
        return boldkit.load_study(folder / "scans.tsv", **dict(options))

    return write
