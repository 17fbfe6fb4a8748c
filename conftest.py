"""What the tests and the docstrings' examples share."""

import os
import sys

import pytest

os.environ["MPLBACKEND"] = "Agg"
# The workers already fill the cores, and threads that wait on each other would slow them all.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _leave_nothing_behind(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
