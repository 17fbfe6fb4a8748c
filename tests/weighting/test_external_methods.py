"""What every method for external data must do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from selbias.data.frames import read_column
from selbias.errors import DataError
from selbias.weighting import KLIEP, KMM, ULSIF, Entropy, Problem, Raking

KERNELS = [KMM(rank=40), ULSIF(rank=40), KLIEP(rank=40)]
METHODS = [*KERNELS, Entropy(), Raking()]
VARIANTS = [
    KMM(B=1.6, rank=30),
    KMM(eps=0.001, rank=30),
    KMM(eps=0.5, rank=30),
    ULSIF(alpha=0.4, rank=30),
    Raking(distance="linear"),
]
each = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)


def people(n, rng, stores=0):
    frame = pd.DataFrame(
        {
            "score": rng.standard_normal(n),
            "salary": 5e4 * np.exp(0.5 * rng.standard_normal(n)),
            "site": rng.choice(["A", "B", "C"], n),
        }
    )
    if stores:
        frame["store"] = rng.permutation(np.arange(n) % stores).astype(str)
        frame["store"] = frame["store"].astype("category")
    return frame.assign(design=rng.uniform(0.5, 1.5, n))


def chance(frame):
    return expit(0.9 * frame.score + np.log(frame.salary / 5e4) - (frame.site == "B")).to_numpy()


def table(n, seed=0, *, nested=False, stores=0):
    rng = np.random.default_rng(seed)
    frame = people(n, rng, stores)
    frame["selected"] = rng.random(n) < chance(frame)
    if nested:
        return frame
    return pd.concat([frame[frame.selected], people(n // 2, rng, stores).assign(selected=False)])


def problem_of(frame, *, nested=False):
    names = frame.columns.drop(["design", "selected"])
    return Problem(
        controls=tuple(read_column(frame[name]) for name in names),
        selected=frame.selected.to_numpy(),
        design_weights=frame.design.to_numpy(),
        nested=nested,
    )


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("method", METHODS + VARIANTS, ids=repr)
def test_influence_is_the_derivative_by_each_design_weight(method, nested):
    stores = 26 * nested
    problem = problem_of(table(400, nested=nested, stores=stores), nested=nested)
    rng = np.random.default_rng(1)
    weights = method.weigh(problem)
    values = rng.standard_normal((len(weights.ratio), 2)) + 1
    direction = rng.standard_normal(len(problem.selected))

    def estimates(step):
        moved = problem.design_weights * np.exp(step * direction)
        return method.weigh(replace(problem, design_weights=moved)).ratio @ values

    expected = (estimates(1e-5) - estimates(-1e-5)) / 2e-5
    found = direction @ weights.influence(weights.ratio[:, None] * values)
    assert found == pytest.approx(expected, rel=2e-3, abs=5e-3)


@each
@pytest.mark.parametrize("nested", [False, True])
def test_weights_are_near_the_truth(method, nested):
    frame = table(4000, nested=nested)
    ratio = method.weigh(problem_of(frame, nested=nested)).ratio
    sample = frame[frame.selected]
    truth = 1 / chance(sample)
    truth /= truth.mean()
    assert ratio.min() >= 0
    assert np.average(ratio, weights=sample.design) == pytest.approx(1)
    assert np.mean((ratio - truth) ** 2) < 0.45 * truth.var()


@each
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-6, -1.0, 1e5]))
def test_row_order_units_and_labels_do_not_matter(method, seed, unit):
    frame = table(300, seed)
    order = np.random.default_rng(seed).permutation(len(frame))
    other = frame.assign(
        salary=(frame.salary + 1e6) * unit,
        site=frame.site.map({"A": "z", "B": "y", "C": "x"}),
        design=frame.design * 7,
    ).iloc[order, ::-1]
    before = method.weigh(problem_of(frame)).ratio
    after = method.weigh(problem_of(other)).ratio
    assert after == pytest.approx(before[order[other.selected]], abs=1e-4)


@each
def test_equal_rows_get_equal_weights_that_match_the_cells(method):
    frame = table(3000)[["site", "design", "selected"]]
    frame.loc[~frame.selected & (frame.site == "A"), "design"] *= 3
    sample, reference = frame[frame.selected], frame[~frame.selected]
    shares = [side.groupby("site").design.sum() / side.design.sum() for side in (reference, sample)]
    ratio = method.weigh(problem_of(frame)).ratio
    assert ratio == pytest.approx(sample.site.map(shares[0] / shares[1]).to_numpy(), rel=0.12)
    assert len(np.unique(ratio.round(9))) == 3


@each
def test_no_controls_give_equal_weights(method):
    weights = method.weigh(problem_of(table(100)[["design", "selected"]]))
    assert weights.ratio == pytest.approx(1)
    assert weights.influence(np.ones((len(weights.ratio), 1))) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("method", KERNELS, ids=lambda method: method.name)
def test_kernels_refuse_margins(method):
    with pytest.raises(DataError, match="needs population rows"):
        method.weigh(replace(problem_of(table(50)), margins={"score": 0}))


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        (KMM, "B", 0.5),
        (KMM, "eps", 1),
        (KMM, "ridge", None),
        (KMM, "rank", 10**6),
        (ULSIF, "alpha", 1),
        (ULSIF, "ridge", -1),
        (KLIEP, "bandwidth", "auto"),
        (Entropy, "moments", 3),
        (Raking, "distance", "logit"),
    ],
)
def test_bad_options_are_named(method, option, value):
    with pytest.raises(DataError, match=f"{option}="):
        method(**{option: value})
