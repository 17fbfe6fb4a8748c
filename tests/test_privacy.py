"""Marked values are planted in a table, and sought in everything that leaves the analyst."""

import html
import inspect
import json
import re
import zipfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.axes import Axes
from matplotlib.text import Text

import selbias as sb
from selbias.results.privacy import SMALLEST_CELL, tiny_cells

MARK = "qzx"
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?")
# Each measure has a range of its own, so that no other figure passes for one of its values.
RANGES = {"score": (4e4, 2e3), "pay": (7e5, 4e4), "rating": (3e6, 1e5), "again": (6e7, 1e6)}
DESIGNS = ["chance", "top-down", "closed site", "reference sample", "margins"]
FAULTS = [None, "word", "code", "infinity", "flag"]


@dataclass(frozen=True)
class Case:
    """A design, the size of the small groups, and one cell gone wrong."""

    design: str = "chance"
    small: int = 3
    fault: str | None = None
    column: str = "rating"
    seed: int = 0


cases = st.builds(
    Case,
    design=st.sampled_from(DESIGNS),
    small=st.integers(1, SMALLEST_CELL - 1),
    fault=st.none() | st.sampled_from(FAULTS),
    column=st.sampled_from(["score", "pay", "rating"]),
    seed=st.integers(0, 99),
)


def planted(case, n=500):
    """Return a pool with marked labels, names and small groups, and the numbers to keep back."""
    rng = np.random.default_rng(case.seed)
    ability = rng.normal(size=n)
    z = pd.DataFrame({name: 0.7 * (ability + rng.normal(size=n)) for name in RANGES})
    hired = z["score"] + (case.design != "top-down") * rng.logistic(size=n) > 0.2
    site = rng.choice(["north", "south", "west"], n).astype(object)
    group = rng.choice(["one", "other"], n).astype(object)
    hires, others = rng.permutation(np.flatnonzero(hired)), np.flatnonzero(~hired)
    few = others[:1] if case.design == "closed site" else hires[:1]
    site[np.r_[few, others[1 : case.small]]] = f"{MARK} site"
    group[hires[1 : 1 + case.small]] = f"{MARK} group"
    if case.design == "closed site":
        hired &= site != "west"
    z.loc[~hired, ["rating", "again"]] = np.nan
    table = pd.DataFrame({name: at + sd * z[name] for name, (at, sd) in RANGES.items()}).round(2)
    numbers = [*table.max(), *table.min(), table["pay"][hired].min(), table["pay"][hired].max()]
    months = rng.exponential(20, n).round(1) + 0.1
    table = table.assign(
        hired=hired,
        site=site,
        group=group,
        name=[f"{MARK} name {row}" for row in range(n)],
        trained=rng.random(n) < 0.5,
        months=pd.Series(months.clip(max=24)).where(hired),
        quit=pd.Series(months < 24, dtype=float).where(hired),
    )
    if case.fault:
        column = "hired" if case.fault == "flag" else case.column
        wrong = {"code": 987_654_321_000.0, "infinity": np.inf}.get(case.fault, f"{MARK} word")
        table[column] = table[column].astype(object if isinstance(wrong, str) else float)
        table.loc[np.flatnonzero(hired)[-3:], column] = wrong
        numbers.append(987_654_321_000.0)
    return table.set_axis([f"{MARK} row {row}" for row in range(n)]), np.array(numbers)


def study_of(table, design, **options):
    controls = ["score", "site"]
    if design not in ("reference sample", "margins"):
        return sb.Study(table, selected="hired", controls=controls, draws=200, **options)
    population = table[[*controls, "pay", "group"]]
    if design == "margins":
        population = {"score": 4e4, "site": table["site"].value_counts().to_dict()}
    sample = table[table["hired"].eq(True)].drop(columns="hired")
    return sb.Study(sample, population=population, controls=controls, draws=200, **options)


PAIR, BOTH = ("score", "rating"), (["score", "pay"], "rating")
QUESTIONS = {
    "battery": lambda s: s.battery(*BOTH),
    "compare": lambda s: s.compare(*PAIR),
    "correlation": lambda s: s.correlation("pay", "rating"),
    "correlation by site": lambda s: s.correlation(*PAIR, by="site"),
    "correlation_matrix": lambda s: s.correlation_matrix(*BOTH, method="spearman"),
    "cut_scores": lambda s: s.cut_scores(*PAIR, success=3e6),
    "describe": lambda s: s.describe("pay", "rating"),
    "differential_prediction": lambda s: s.differential_prediction(*PAIR, group="group"),
    "effect": lambda s: s.effect("trained", "rating", adjust=["pay", "group"]),
    "expectancy": lambda s: s.expectancy("pay", "rating", bands=3),
    "from_moments": lambda s: s.from_moments(lambda means, _: means["rating"], *PAIR),
    "from_weights": lambda s: s.from_weights(lambda rows, w: rows["pay"] @ w / w.sum(), "pay"),
    "impact_ratios": lambda s: s.impact_ratios("group"),
    "incremental_validity": lambda s: s.incremental_validity(*PAIR, over="pay"),
    "mean": lambda s: s.mean("rating"),
    "mean by group": lambda s: s.mean("rating", by="group"),
    "operational_validity": lambda s: s.operational_validity(*PAIR, reliability=0.8),
    "plot_comparison": lambda s: s.plot_comparison(*PAIR),
    # A quantile is somebody's value, and one in a tail can be the last person's.
    "quantile": lambda s: s.quantile("rating", [0.4, 0.6]),
    "regression": lambda s: s.regression("rating ~ pay"),
    "regression on levels": lambda s: s.regression("rating ~ pay + site"),
    "reliability": lambda s: s.reliability(["rating", "again"]),
    "retention": lambda s: s.retention("months", "quit", at=[6], x="pay"),
    "sensitivity": lambda s: s.sensitivity(*PAIR, odds_ratios=[0.5, 2]),
    "step_down": lambda s: s.step_down(*PAIR, group="group"),
    "subgroup_differences": lambda s: s.subgroup_differences(*PAIR, group="group"),
    "tradeoff": lambda s: s.tradeoff(*BOTH, group="group", points=3),
    "utility": lambda s: s.utility(*PAIR, selection_ratio=0.3),
}
# These hand the analyst her own rows, and cannot be saved as results.
OWN_ROWS = {"weights", "weight_draws"}


def leaks(text, numbers):
    """Return the marked words in `text`, and the marked numbers given to four digits or more."""
    found = re.findall(rf"(?i).{{0,80}}{MARK}.{{0,40}}", text)
    for match in NUMBER.finditer(text):
        shown = Decimal(match[0].replace(",", "")).normalize()
        _, digits, place = shown.as_tuple()
        if len(digits) >= 4 and abs(place) < 20:
            near = np.abs(numbers - float(shown)) <= 10.0**place / 2 + 1e-12 * numbers
            found += [text[max(match.start() - 80, 0) : match.end() + 40]] * int(near.any())
    return found


def file_text(path):
    """Return all that a saved result, a page or a workbook holds, as text."""
    if path.suffix == ".nc":
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            nodes = [node.to_dataset().to_dict() for node in tree.subtree]
        return f"{nodes} {re.findall(MARK.encode(), path.read_bytes())}"
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            markup = " ".join(book.read(name).decode() for name in book.namelist())
    else:
        markup = re.sub(r"base64,[^\"']*", "", path.read_text(encoding="utf-8"))
    # A picture's coordinates are no values, but a word could hide in any attribute.
    tags = " ".join(re.findall(rf"<[^>]*{MARK}[^>]*>", markup))
    return html.unescape(re.sub(r"<[^>]*>", " ", markup)) + tags


def outputs(answer, folder):
    """Yield, as text, each form in which an answer can be passed on."""
    if isinstance(answer, sb.Result):
        yield from (repr(answer), answer._repr_html_(), json.dumps(answer.to_dict()))
        answer.save(folder / "result.nc")
        yield file_text(folder / "result.nc")
    elif isinstance(answer, pd.DataFrame):
        # A table by group is for the analyst, and names each group that was asked about.
        yield f"{answer.to_csv()} {answer.attrs}".replace(f"{MARK} group", "")
    elif isinstance(answer, Axes):
        yield " ".join(text.get_text() for text in answer.findobj(Text))
    elif isinstance(answer, Path):
        yield from map(file_text, folder.iterdir())
    else:
        yield from (repr(answer), answer.table.to_csv(), answer.benchmarks.to_csv())


def found_in(case, ask, **options):
    table, numbers = planted(case)
    with TemporaryDirectory() as folder:
        try:
            answer = ask(study_of(table, case.design, **options), Path(folder))
            texts = list(outputs(answer, Path(folder)))
        except sb.SelbiasError as error:
            texts = [error.public]
    return [leak for text in texts for leak in leaks(text, numbers)]


def write_report(study, folder):
    files = {"path": folder / "report.html", "workbook": folder / "tables.xlsx"}
    asked = {"group": ["group", "site"], "over": "pay", "success": 3e6, "selection_ratio": 0.3}
    return study.report(*PAIR, tenure=["months", "quit"], **files, **asked)


def test_every_method_of_a_study_is_searched():
    methods = {name for name, _ in inspect.getmembers(sb.Study, inspect.isfunction)}
    assert {name for name in methods if name[0] != "_"} - {*QUESTIONS, *OWN_ROWS} == {"report"}


def test_the_search_finds_what_is_asked_to_be_kept(tmp_path):
    table, numbers = planted(Case())
    study_of(table, "chance").mean("rating").save(tmp_path / "rows.nc", rows=True)
    found = " ".join(leaks(file_text(tmp_path / "rows.nc"), numbers))
    assert f"{MARK} row" in found
    assert f"{MARK} site" in found
    for spelling in ("{:,.0f}", "{:.4g}", "{!r}"):
        assert leaks(spelling.format(float(table["pay"].max())), numbers)


@pytest.mark.parametrize("question", QUESTIONS)
@settings(max_examples=3)
@given(case=cases)
def test_no_answer_or_refusal_holds_a_marked_value(question, case):
    assert found_in(case, lambda study, _: QUESTIONS[question](study)) == []


@settings(max_examples=2)
@given(case=cases)
@example(case=Case("top-down", fault="word", column="pay"))
def test_no_report_or_workbook_holds_a_marked_value(case):
    assert found_in(case, write_report) == []


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=8))
def test_the_totals_less_the_shown_cells_leave_no_tiny_count(cells):
    counts = np.array(cells).T
    hidden = tiny_cells(*counts)
    known = np.c_[counts[:, ~hidden], counts[:, hidden].sum(axis=1)]
    assert hidden.all() or not ((known > 0) & (known < SMALLEST_CELL)).any()


def test_a_saved_balance_table_is_the_same_whatever_the_size_of_a_hidden_group(tmp_path):
    def saved(people, hires):
        # Of 40 people outside the large sites, 20 were hired.
        sites = {"north": (200, 90), "south": (160, 50), MARK: (people, hires)}
        sites["west"] = 40 - people, 20 - hires
        rows = [(site, row < k) for site, (n, k) in sites.items() for row in range(n)]
        table = pd.DataFrame(rows, columns=["site", "hired"])
        table["rating"] = np.where(table["hired"], np.sin(table.index), np.nan)
        result = sb.Study(table, selected="hired", controls=["site"]).mean("rating")
        result.save(tmp_path / "result.nc")
        loaded = sb.load_result(tmp_path / "result.nc").diagnostics
        assert loaded.verdict == result.diagnostics.verdict
        return loaded.balance[["population", "selected", "smd_before"]]

    pd.testing.assert_frame_equal(saved(4, 1), saved(2, 2))
    assert saved(4, 1).iloc[:, :2].to_numpy() * [400, 160] == pytest.approx(
        np.array([[200, 90], [160, 50], [40, 20]])
    )
