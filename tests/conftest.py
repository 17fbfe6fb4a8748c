import json
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("SELBIAS_SHARED", Path(__file__).parents[2] / "shared"))


def _shared(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is not distributed with selbias; set SELBIAS_SHARED to its folder")
    return path


@pytest.fixture(scope="session")
def reference():
    """Load R's values by name: all of them if at hand, or else those on simulated inputs."""

    def load(name):
        file = f"reference/{name}.json"
        own = Path(__file__).parent / file
        return json.loads(
            (own if own.exists() and not (SHARED / file).exists() else _shared(file)).read_text()
        )

    return load


@pytest.fixture(scope="session")
def dataset():
    """Load a real data set by name."""
    return lambda name: pd.read_csv(_shared(f"data/{name}.csv"))
