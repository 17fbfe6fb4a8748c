import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

from benchmarks.graph_speed import CLAIMED, SHAPES, pool
from selbias.errors import DataError
from selbias.graph import SelectionGraph, load_graph

GRAPH = SelectionGraph(CLAIMED)


@pytest.fixture
def data():
    return pool("curved", 600, np.random.default_rng(0))


def test_true_nonlinear_graphs_are_seldom_rejected():
    rng = np.random.default_rng(5)
    tables = [GRAPH.test(pool(shape, 600, rng)) for shape in SHAPES for _ in range(8)]
    assert sum(table["rejected"].any() for table in tables) <= 5
    assert 0.4 < pd.concat(tables)["p_value"].mean() < 0.6


def test_a_missing_arrow_tops_the_table():
    table = GRAPH.test(pool("interacting", 2000, np.random.default_rng(0), missed=0.5))
    top = table.iloc[0]
    assert (top.a, top.b, top.given, top.among) == ("u", "y", ("a", "b", "site"), "hired = 1")
    assert top.rejected
    assert top.p_adjusted == pytest.approx(len(table) * top.p_value, abs=0)
    assert top.correlation == pytest.approx(0.5 / np.hypot(1, 0.5), abs=0.08)


def test_a_u_shaped_link_and_a_categorical_one_are_found():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 500))
    data = pd.DataFrame({"a": a, "b": a**2 + noise, "c": pd.cut(a + noise, 4).astype(str)})
    assert SelectionGraph("a b c s", selection="s").test(data)["rejected"].all()


@pytest.mark.parametrize("filler", [np.nan, -99])
def test_berkson_dependence_among_the_selected_is_no_evidence(filler):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 2000))
    data = pd.DataFrame({"X": x, "Y": y, "S": rng.random(2000) < expit(2 * (x + y))})
    graph = load_graph("berkson")
    assert graph.test(data)[["among", "rejected"]].to_numpy().tolist() == [["everyone", False]]
    assert graph.test(data.assign(Y=data.Y.where(data.S, filler))).empty
    assert graph.test(data[data.S]).empty
    assert graph.test(data.loc[data.S, ["X", "Y"]]).empty


def test_a_later_stage_is_tested_among_those_who_reached_it():
    rng = np.random.default_rng(0)
    x, i, y = rng.normal(size=3000) + rng.normal(size=(3, 3000))
    first = rng.random(3000) < expit(x)
    second = first & (rng.random(3000) < expit(i + x))
    data = pd.DataFrame({"X": x, "I": i * first, "Y": y * second, "S1": first, "S": second})
    (claim,) = load_graph("two_hurdles").test(data).itertuples()
    assert (claim.a, claim.b, claim.given, claim.among) == ("S", "X", ("I",), "S1 = 1")
    assert (claim.rows, claim.rejected) == (first.sum(), True)


def test_order_units_and_library_change_nothing(data):
    before, expected = data.copy(), GRAPH.test(data)
    pd.testing.assert_frame_equal(data, before)
    shuffled = data.sample(frac=1, random_state=0).assign(a=lambda d: 1e6 * d.a + 5e7)
    for other in (shuffled, data.convert_dtypes(), pl.DataFrame(data.to_dict("list"))):
        pd.testing.assert_frame_equal(GRAPH.test(other), expected, atol=1e-4)


def test_rows_left_out_are_counted(data):
    data.loc[:9, "u"] = np.nan
    table = GRAPH.test(data, most_rows=200).set_index(["a", "b"])
    assert table.loc[("u", "v"), ["rows", "incomplete"]].tolist() == [200, 10]
    few = GRAPH.test(data.head(25))
    assert few["p_value"].isna().all()
    assert not few["rejected"].any()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.assign(hired=d.hired + 1), "must hold 1/0"),
        (lambda d: d.assign(a=np.inf), "infinite"),
        (lambda d: d.rename(columns={"hired": "Hired "}), "Spell both alike"),
        (lambda d: d.rename(columns={"u": "v"}), "several columns named"),
        (lambda d: d[["a"]], "named after nodes"),
        (lambda d: d.head(0), "no rows"),
        (lambda d: d.to_numpy(), "pandas or polars"),
    ],
)
def test_bad_data(data, spoil, message):
    with pytest.raises(DataError, match=message):
        GRAPH.test(spoil(data))
