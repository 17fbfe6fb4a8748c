import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import openpyxl
import pytest
from scipy.stats import pearsonr

import selbias as sb
from selbias.examples import hiring_example
from selbias.validation.report import phrasing

X, Y, CONTROLS = "score", "performance", ["score", "interview"]
MARKUP = '<script>document.title="ran"</script><img src=x>{{7*7}}$\\x$'
OMITTED = "What could not be estimated"
PYTHON = re.compile(r"\w=|\w_\w|\bnan\b|\bNone\b|study\.[a-z]|'score'")


class Page(HTMLParser):
    """The elements of a page, and the text of each section under its heading."""

    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self._texts = html, [], [[]]
        self.feed(html)
        self.sections = {t[0].partition(". ")[2]: " ".join(t[1:]) for t in self._texts[1:]}
        self.text = " ".join(word for texts in self._texts for word in texts)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "section":
            self._texts.append([])

    def handle_data(self, data):
        if data.strip():
            self._texts[-1].append(data.strip())


def pool(n=1200):
    return hiring_example(n=n).data


def study(data, **options):
    return sb.Study(data, **{"selected": "hired", "controls": CONTROLS, "draws": 200} | options)


def report(one, folder, x=X, y=Y, **options):
    return Page(one.report(x, y, path=folder / "report.html", **options).read_text("utf-8"))


def printed(result):
    return "{:.2f} ({:.2f} to {:.2f})".format(result.estimate, *result.interval())


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """A report in which every name and label is markup."""
    x, y, group, hired = (f"{name} {MARKUP}" for name in ("x", "y", "g", "s"))
    data = pool().rename(columns={X: x, Y: y, "site": group, "hired": hired})
    data[group] = "=" + data[group] + MARKUP
    graph = sb.SelectionGraph(
        [(x, y), (group, x), (x, hired), ("interview", y), ("interview", hired)], selection=hired
    )
    one = study(data, selected=hired, controls=None, graph=graph)
    path = tmp_path_factory.mktemp("report") / "report.html"
    words = {"title": MARKUP, "details": {"dates": MARKUP}, "workbook": path.with_suffix(".xlsx")}
    return one.report(x, y, path=path, group=group, over="interview", reliability=0.8, **words)


def test_the_figures_are_the_studys_own(tmp_path):
    data, rng = pool(), np.random.default_rng(0)
    months = rng.exponential(20, len(data))
    data = data.assign(
        months=months.clip(max=24), left=months < 24, sex=rng.choice(["F", "M"], 1200)
    )
    data[["months", "left"]] = data[["months", "left"]].astype(float).where(data["hired"], axis=0)
    one, hires = study(data, seed=314), data[data["hired"]]
    options = {"reliability": 0.7, "group": ["site", "sex"], "cutoff": {X: 100}, "success": 50}
    options |= {"selection_ratio": 0.2, "tenure": ["months", "left"], "labels": {X: "Reasoning"}}
    page = report(one, tmp_path, x=CONTROLS, details={"dates": "Spring"}, **options)
    summary, r = page.sections["Summary"], pearsonr(hires[X], hires[Y]).statistic
    assert summary.startswith(
        f"The observed correlation of performance with Reasoning is {r:.2f} (n = {len(hires)}, p <"
    )
    assert printed(one.correlation(X, Y)) in summary
    assert printed(one.operational_validity(X, Y, reliability=0.7)) in summary
    assert printed(one.battery(CONTROLS, Y)) in summary
    for group in options["group"]:
        assert f"(ratio {one.impact_ratios(group)['ratio'].min():.2f}, p" in summary
    assert "Spring" in page.sections["The study"]
    assert "paragraphs: Employer and locations (1); Problem" in page.sections["The study"]
    assert re.search(
        "(?s)Cut scores on Reasoning.*Utility.*Retention", page.sections["Using the scores"]
    )
    assert "Seed 314" in page.sections["Methods"]
    assert "Taylor and Russell (1939)" in page.sections["References"]
    assert OMITTED not in page.sections
    assert not PYTHON.search(page.text.partition("Summary")[2])


def test_the_workbook_holds_numbers_and_no_formula(marked_up):
    book = openpyxl.load_workbook(marked_up.with_suffix(".xlsx"))
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert f"=north{MARKUP}" in {cell.value for cell in cells}
    page = Page(marked_up.read_text("utf-8"))
    assert len(book.sheetnames) - 1 == sum(tag == "table" for tag, _ in page.elements)
    observed = [cell.value for cell in book["Table 1"][4][1:4]]
    assert "{:.2f} ({:.2f} to {:.2f})".format(*observed) in page.sections["Summary"]


def test_a_workbook_of_data_is_not_replaced(tmp_path):
    pool(50).to_excel(path := tmp_path / "applicants.xlsx")
    before = path.read_bytes()
    with pytest.raises(sb.DataError, match="not written by selbias"):
        report(study(pool(400)), tmp_path, workbook=path)
    assert path.read_bytes() == before


def test_names_stay_text_and_nothing_is_fetched(marked_up):
    page = Page(marked_up.read_text("utf-8"))
    assert OMITTED not in page.sections
    assert f"north{MARKUP}" in page.sections["Adverse impact"]
    assert not {"script", "foreignobject"} & {tag for tag, _ in page.elements}
    links = [
        value
        for _, found in page.elements
        for key, value in found.items()
        if key in ("src", "href")
    ]
    assert all(link.startswith(("data:image/png;base64,", "#")) for link in links)


def test_in_a_browser(marked_up, tmp_path):
    if (browser := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not on PATH")
    # A page beside the report measures it in a frame, since the report allows no scripts.
    probe = marked_up.with_name("probe.html")
    probe.write_text(
        """<iframe src="report.html" width="900" height="600" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.body.textContent = [
          'images=' + [...page.images].filter(image => image.naturalWidth > 0).length,
          'charts=' + page.querySelectorAll('.panels svg').length,
          'scripts=' + page.scripts.length,
          'ran=' + (page.title === 'ran'), 'overflow=' + (root.scrollWidth > root.clientWidth),
          'sections=' + page.querySelectorAll('section').length].join(' ')"></iframe>"""
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path}", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    run = subprocess.run(
        [browser, *flags, probe.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "images=1 charts=2 scripts=0 ran=false overflow=false sections=14" in run.stdout


def test_no_individual_shows(tmp_path):
    data = pool()
    data.index = "person-" + data.index.astype(str)
    star = data.index[data["hired"]][0]
    data.loc[star, [X, Y, "site"]] = 187.77, 143.21, "lone-site"
    one = study(data, controls=[*CONTROLS, "site"], types={X: "number", Y: "number"})
    page = report(one, tmp_path, group="site")
    assert "Not tested: groups of fewer than 10 people" in page.sections["Summary"]
    assert not re.search(r"person-\d|lone-site|187\.[78]|143\.2", page.text)
    ticks = [float(tick) for tick in re.findall(r">([\d.]+)</text>", page.html)]
    assert 100 < max(ticks) < 150
    marks = [
        found["d"].count("M")
        for _, found in page.elements
        if found.get("fill", "#") != "#" and "d" in found
    ]
    assert 1 < max(marks) <= 6


@pytest.mark.parametrize("undisclosed", [0, 15])
def test_a_small_group_cannot_be_found_by_subtraction(tmp_path, undisclosed):
    data = pool(600)
    data.loc[:2, "site"] = "tiny"
    data.loc[3 : 2 + undisclosed, "site"] = None
    page = report(study(data, estimator="linear"), tmp_path, group="site")
    text, counts = (
        page.sections["Adverse impact"],
        data.groupby("site")["hired"].agg(["size", "sum"]),
    )
    assert "tiny" not in page.text
    assert "south {} {}".format(*counts.loc["south"]) in text
    if undisclosed:
        assert f"Other or not disclosed 18 {data['hired'][:18].sum()}" in text
    else:
        assert "north withheld withheld withheld" in text
        assert not re.search(r"north ({}|{})\b".format(*counts.loc["north"]), page.text)


def test_an_errors_detail_never_reaches_the_page(tmp_path, monkeypatch):
    def refuse(*args, **options):
        raise sb.DataError("Column 'score' has odd cells. Give bands=3.", "Found 'on sick leave'.")

    monkeypatch.setattr(sb.Study, "expectancy", refuse)
    page = report(study(pool(400)), tmp_path, labels={X: "Reasoning"})
    assert page.sections[OMITTED].endswith("Column Reasoning has odd cells.")
    assert "sick" not in page.html


def test_a_small_group_with_the_highest_rate_hides_no_gap_between_large_ones(tmp_path):
    data = pool(1000).assign(g=np.where(np.arange(1000) % 2, "A", "B"))
    data["hired"] &= (data["g"] == "A") | (data.index % 10 > 2)
    data.loc[data.index[data["hired"]][:7].union(data.index[~data["hired"]][:14]), "g"] = "C"
    summary = report(study(data, estimator="linear"), tmp_path, group="g").sections["Summary"]
    assert "of the rate of C, but not statistically significant: B" in summary
    assert re.search(r"Significantly lower than A: B \(ratio 0\.[45]", summary)


def test_no_green_box_stands_above_a_large_imbalance(tmp_path):
    tones = set()
    for seed in range(4):
        one = study(hiring_example(n=500, seed=seed).data)
        page, gaps = report(one, tmp_path), one.correlation(X, Y).diagnostics.balance["smd_after"]
        large = gaps.abs().max().round(2) >= 0.1
        assert not (large and 'class="good"' in page.html)
        tones.add(large)
    assert True in tones


def test_each_groups_observed_r_is_scipys(tmp_path):
    data = pool(600)
    text = report(study(data, estimator="linear"), tmp_path, group="site").sections["Fairness"]
    west = data[data["hired"] & (data["site"] == "west")]
    test = pearsonr(west[X], west[Y])
    cells = [f"west {len(west)} {west[X].mean():.1f} {west[X].std():.1f}"]
    cells += ["{:.2f} ({:.2f} to {:.2f})".format(test.statistic, *test.confidence_interval())]
    assert " ".join([*cells, phrasing.p_value(test.pvalue)]) in text


def test_a_report_under_a_cut_off_leaves_the_study_refusing(tmp_path):
    data = pool(800).assign(hired=lambda d: d[X] > 105, performance=lambda d: d["interview"])
    one = study(data.assign(performance=data[Y].where(data["hired"])), controls=X)
    report(one, tmp_path)
    with pytest.raises(sb.OverlapError):
        one.correlation(X, Y)


@pytest.mark.parametrize("options", [{}, {"estimator": "linear"}])
def test_a_cut_off_gives_both_answers_and_not_the_last_hires_score(tmp_path, options):
    data = pool(2500)
    data["hired"] &= data[X] > 103.3
    page = report(study(data, **options), tmp_path, group="site")
    for estimator in ("linear", "model"):
        assert (
            printed(study(data, estimator=estimator).correlation(X, Y)) in page.sections["Summary"]
        )
    assert "straight lines" in page.sections["Summary"]
    assert "103.4" not in page.text
    assert 'class="good"' not in page.html
    assert not PYTHON.search(page.text)


def test_corrections_that_disagree_get_no_green_box(tmp_path):
    data = pool(1500)
    curved = data[X] - 0.06 * (data[X] - 110) ** 2 + data["interview"] / 5
    page = report(
        study(data.assign(performance=curved.where(data["hired"])), estimator="linear"), tmp_path
    )
    assert "intervals do not overlap" in page.sections["Summary"]
    assert 'class="good"' not in page.html


def test_only_corrections_that_the_design_allows_are_shown(tmp_path):
    text = report(study(pool()), tmp_path, sd_x=15, sd_y=10).sections["Other corrections"]
    assert re.findall(r"Case \w+", text) == ["Case V"]


def test_a_failed_graph_check_gives_no_corrected_figure(tmp_path):
    graph = sb.SelectionGraph(
        "score -> performance; u -> {performance hired}", selection="hired", latent="u"
    )
    page = report(study(pool(), controls=None, graph=graph), tmp_path, reliability=0.7)
    assert "No corrected correlation can be given." in page.sections["Summary"]
    assert "hired <- u -> performance" in page.sections["Sample and selection"]
    assert not {"Validity", "Sensitivity", "Checks", "Other corrections"} & page.sections.keys()


def test_a_significant_observed_r_is_not_called_no_evidence():
    from selbias.validation.report.summary import _weigh

    assert "no relationship" not in _weigh(1, {"": 0})
    assert "only the linear interval" in _weigh(1, {"Linear": 1, "Flexible": 0})
    assert "reversed" in _weigh(-1, {"": 1})


def test_the_summary_shows_adverse_impact_whichever_group_is_the_reference(tmp_path):
    data = pool()
    data["hired"] &= (data["site"] != "south") | (data.index % 2 == 0)
    page = report(study(data), tmp_path, group="site", reference="south")
    assert re.search(r"Below four-fifths .* significant: south", page.sections["Summary"])


def test_being_rated_is_no_finding_and_a_group_with_few_hires_is_named(tmp_path):
    data = pool(2000).assign(sex=lambda d: np.where(d.index % 2, "F", "M"))
    data["rated"] = data["hired"] & (data.index % 4 != 1)
    data.loc[data.index[data["rated"]][:7].union(data.index[~data["hired"]][:20]), "sex"] = "X"
    one = study(data, selected=["hired", "rated"])
    unclear = report(one, tmp_path, group="sex").sections
    assert "four-fifths" not in unclear["Summary"]
    assert "At “rated”" in unclear["Adverse impact"]
    assert re.search(r"Not tested, .*: X\.", unclear["Summary"])
    assert re.search(r"X [\d.]+ [\d.]+ -?0\.\d\d \(", unclear["Fairness"])
    stated = report(one, tmp_path, group="sex", stage="hired").sections
    assert "No group is below four-fifths" in stated["Summary"]
    assert "“rated”" not in stated["Adverse impact"]
    later = report(one, tmp_path, group="sex", stage="rated").sections["Summary"]
    assert "Rates at “hired” are given without a finding" in later


@pytest.mark.parametrize("within", [None, "job"])
def test_impact_that_pooling_hides_is_found(tmp_path, within):
    data, rng = pool(3000), np.random.default_rng(0)
    easy = rng.random(3000) < 0.5
    female = rng.random(3000) < np.where(easy, 0.85, 0.15)
    data["hired"] &= rng.random(3000) < np.where(easy, 1, 0.35) * np.where(female, 0.55, 1)
    data = data.assign(job=np.where(easy, "a", "b"), sex=np.where(female, "F", "M"))
    one = study(data, controls=[*CONTROLS, "job", "sex"])
    assert one.impact_ratios("sex")["ratio"].min() > 0.8
    summary = report(one, tmp_path, group="sex", within=within).sections["Summary"]
    assert "Below four-fifths of the rate of M, and statistically significant: F" in summary


def test_a_group_that_the_graph_lacks_keeps_its_impact_ratios(tmp_path):
    example = hiring_example(n=1200)
    page = report(study(example.data, graph=example.graph), tmp_path, group="site")
    assert "Impact ratio" in page.sections["Adverse impact"]
    assert "graph of selection leaves out" in page.sections[OMITTED]


@pytest.mark.parametrize("kind", ["propensity", "reference", "norms"])
def test_every_kind_of_study_has_a_whole_report(tmp_path, kind):
    data = pool(2000).assign(chance=lambda d: 1 / (1 + np.exp((110 - d[X]) / 12)))
    hires, alone = data[data["hired"]], {"selected": None, "controls": None}
    options = {
        "propensity": {"propensity": "chance", "controls": None},
        "reference": {"population": data[CONTROLS], **alone},
        "norms": {"population": {X: {"mean": 100, "sd": 15}}, "estimator": "linear", **alone},
    }[kind]
    page = report(study(data if kind == "propensity" else hires, **options), tmp_path, bands=3)
    assert {"Validity", "Using the scores", "Checks"} <= page.sections.keys()
    assert not PYTHON.search(page.text)


@pytest.mark.parametrize(("values", "name"), [([False, True], "“no”"), ([1.0, 2.0], "group 1")])
def test_groups_that_are_flags_or_numbers(tmp_path, values, name):
    page = report(study(pool(400).assign(g=values * 200), estimator="linear"), tmp_path, group="g")
    assert OMITTED not in page.sections
    assert f"{name} 200" in page.sections["Adverse impact"]


def test_rounding_never_carries_a_figure_across_its_threshold():
    assert phrasing.number(0.7996, beside=0.8) == "0.7996"
    assert phrasing.p_value(0.04996) == "0.04996"
    assert phrasing.ranged((51.234, 49.111, 53.456)) == "51.2 (49.1 to 53.5)"
    assert phrasing.ranged((8187.3, 7187.2, 9097.9)) == "8,200 (7,200 to 9,100)"
    assert phrasing.coefficient((0.2, 0.004, 0.4)) == "0.20 (0.004 to 0.40)"


def test_a_report_with_no_path_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "validation-report.html").write_text("mine")
    assert study(pool(400)).report(X, Y).name == "validation-report-2.html"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "performence"}, "Did you mean"),
        ({"group": "sight"}, "no column 'sight'"),
        ({"group": "site", "reference": "nort"}, "Did you mean 'north'"),
        ({"reliability": 80}, "reliability must be"),
        ({"cutoff": 100}, "Add group="),
        ({"group": "site", "stage": "hird"}, "Did you mean 'hired'"),
        ({"details": {"job analysis": "text"}}, "Did you mean 'job_analysis'"),
        ({"labels": {"scor": "Test"}}, "Did you mean 'score'"),
        ({"x": CONTROLS, "group": "site", "cutoff": 100}, "by predictor"),
        ({"bands": 0}, "bands must be"),
        ({"sd_y": -1}, "sd_y must be"),
    ],
)
def test_a_mistake_in_the_call_is_raised_and_leaves_the_old_file(tmp_path, options, message):
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(sb.DataError, match=message):
        report(study(pool(400)), tmp_path, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_name_that_is_no_web_page_is_refused(tmp_path):
    with pytest.raises(sb.DataError, match=r"end in \.html"):
        study(pool(400)).report(X, Y, path=tmp_path / "applicants.csv")
