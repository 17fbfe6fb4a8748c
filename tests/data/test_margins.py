import numpy as np
import pandas as pd
import pytest

from selbias.data.margins import read_margins
from selbias.errors import DataError, OverlapError

SAMPLE = pd.DataFrame(
    {
        "site": ["B", "A", "A", "B"],
        "age": [20.0, 30, 40, 60],
        "union": [0, 1, 1, 1],
        "remote": [True, False, True, True],
        "gap": [1.0, np.nan, 2, 3],
        "blank": ["A", " ", "A", "A"],
        "start": pd.date_range("2020-01-01", periods=4),
    }
)


def read(**margins):
    return read_margins(margins, SAMPLE)[0]


@pytest.mark.parametrize(
    "given",
    [
        {"B": 0.3, "A": 0.7},
        {"A": 70, "B": 30},
        {"A": 1400, "B": 600},
        {"a ": 0.707, "b": 0.303},
        {"A": 0.7, "B": 0.3, "C": 0},
        pd.Series({"B": 0.3, "A": 0.7}),
    ],
)
def test_shares_percentages_and_counts_agree(given):
    margin = read(site=given)
    assert margin.shares[margin.column.values] == pytest.approx([0.3, 0.7, 0.7, 0.3])


@pytest.mark.parametrize("keys", [(0, 1), ("0", "1"), (False, True), ("false", "TRUE")])
@pytest.mark.parametrize("name", ["union", "remote"])
def test_numbers_and_flags_take_shares(name, keys):
    margin = read(**{name: dict(zip(keys, [0.4, 0.6], strict=True))})
    assert margin.shares[margin.column.values] == pytest.approx(np.where(SAMPLE[name], 0.6, 0.4))


@pytest.mark.parametrize(
    "given", [(35, 9), [35, 9], {"mean": 35, "sd": 9}, pd.Series({"Mean": 35, "std": 9})]
)
def test_forms_of_a_mean_with_an_sd(given):
    margin = read(age=given)
    assert (margin.mean, margin.sd) == (35, 9)


def test_a_rounded_sd_of_a_flag_adds_nothing_to_its_mean():
    assert read(union=(0.3, 0.46)).sd is None


@pytest.mark.parametrize(
    ("margins", "error", "message"),
    [
        ({}, DataError, "empty"),
        ({"agee": 30}, DataError, "Did you mean 'age'"),
        ({"age": 70}, OverlapError, "'age' is 70.*20 to 60"),
        ({"age": (35, 81)}, OverlapError, "SD of 'age'.*variance"),
        ({"age": (35, 0.2)}, OverlapError, "between 5 and"),
        ({"age": (35, -1)}, DataError, "positive"),
        ({"age": np.nan}, DataError, "in place of a number"),
        ({"age": [1, 2, 3]}, DataError, "in place of a number"),
        ({"age": {"mean": 35, "var": 9}}, DataError, "'mean' and 'sd'"),
        ({"gap": 2}, DataError, "'gap'.*missing in 1 row"),
        ({"blank": {"A": 1}}, DataError, "'blank'.*missing in 1 row"),
        ({"start": 2}, DataError, "holds times"),
        ({"site": 0.5}, DataError, "as shares"),
        ({"site": {"A": 1}}, DataError, "no share for 'B'"),
        ({"site": {"A": 0.5, "B": 0.3}}, DataError, "sum to 0.8"),
        ({"site": {"A": 50, "B": 30}}, DataError, "sum to 80"),
        ({"site": {"A": 1.2, "B": -0.2}}, DataError, "negative"),
        ({"site": {"A": 0.3, "a": 0.3, "B": 0.4}}, DataError, "twice"),
        ({"site": {"A": 0.5, "B": 0.3, "C": 0.2}}, OverlapError, "'site' is 'C', which is 20%"),
    ],
)
def test_bad_margins_name_their_cause(margins, error, message):
    with pytest.raises(error, match=message):
        read_margins(margins, SAMPLE)
