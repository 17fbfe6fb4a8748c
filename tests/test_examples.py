import numpy as np
import pandas as pd
import pytest

from selbias.errors import DataError
from selbias.examples import hiring_example


def test_the_true_r_is_what_the_known_propensities_recover():
    example = hiring_example(n=1_000_000)
    hires = example.data.dropna()
    logit = -1.2 + (hires["score"] - 100) / 15 + 0.09 * (hires["interview"] - 50)
    cov = np.cov(hires["score"], hires["performance"], aweights=1 + np.exp(-logit))
    assert cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]) == pytest.approx(example.true_r, abs=0.015)
    assert hires["score"].corr(hires["performance"]) < example.true_r - 0.08


def test_the_pool_is_seeded_and_fits_its_graph():
    example = hiring_example(n=50, seed=1)
    pd.testing.assert_frame_equal(example.data, hiring_example(n=50, seed=1).data)
    assert not example.data.equals(hiring_example(n=50, seed=2).data)
    assert example.data["performance"].notna().equals(example.data["hired"])
    assert example.graph.check().controls == {"score", "interview"}


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 2.5}, {"n": 10**9}, {"seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(DataError, match="whole number"):
        hiring_example(**options)
