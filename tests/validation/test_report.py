import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import selbias as sb
from selbias.examples import hiring_example
from selbias.results.document import impersonal

X, Y, CONTROLS = "score", "performance", ["score", "interview"]
MARKUP = '<script>document.title="ran"</script><img src=x>{{7*7}}$\\x$'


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


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """A report in which every name and label is markup."""
    x, y, group, hired = (f"{name} {MARKUP}" for name in ("x", "y", "g", "s"))
    data = pool().rename(columns={X: x, Y: y, "site": group, "hired": hired})
    data[group] += MARKUP
    graph = sb.SelectionGraph(
        [(x, y), (group, x), (x, hired), ("interview", y), ("interview", hired)], selection=hired
    )
    one = study(data, selected=hired, controls=None, graph=graph)
    path = tmp_path_factory.mktemp("report") / "report.html"
    return one.report(x, y, path=path, group=group, title=MARKUP, over="interview", reliability=0.8)


def test_the_figures_are_the_studys_own(tmp_path):
    one = study(pool(), seed=314)
    page = report(
        one, tmp_path, reliability=0.7, over="interview", group="site", cutoff=100, sd_y=10
    )
    r = one.correlation(X, Y)
    headline = "{:.3f} (95% interval {:.3f} to {:.3f})".format(r.estimate, *r.interval())
    assert headline in page.sections["Summary"]
    validity = one.operational_validity(X, Y, reliability=0.7).estimate
    assert f"{validity:.3f}" in page.sections["Estimates"]
    assert f"{one.impact_ratios('site')['ratio'].min():.3f}" in page.sections["Summary"]
    for estimate in one.compare(X, Y, sd_y=10)["estimate"].dropna():
        assert f"{estimate:.3f}" in page.sections["Comparison of corrections"]
    assert one.sensitivity(X, Y).conclusion in page.sections["Summary"]
    assert "not checked against a graph" in page.sections["Assumptions"]
    assert "Seed 314" in page.sections["Methods"]
    assert f"numpy {np.__version__}" in page.sections["Methods"]
    assert "Not computed" not in page.text


def test_names_stay_text_and_nothing_is_fetched(marked_up):
    page = Page(marked_up.read_text("utf-8"))
    assert "Not computed" not in page.text
    assert f"north{MARKUP}" in page.sections["Groups"]
    assert "script" not in {tag for tag, _ in page.elements}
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
          'of=' + page.images.length, 'scripts=' + page.scripts.length,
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
    assert "images=6 of=6 scripts=0 ran=false overflow=false sections=11" in run.stdout


def test_no_individual_shows(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    data = pool()
    data.index = "person-" + data.index.astype(str)
    star = data.index[data["hired"]][0]
    data.loc[star, [X, Y, "site"]] = 187.77, 143.21, "lone-site"
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))
    page = report(study(data, controls=[*CONTROLS, "site"]), tmp_path, group="site")
    assert "Left out: 1 group" in page.sections["Groups"]
    assert not re.search(r"person-\d|lone-site|187\.[78]|143\.2", page.text)
    assert len(figures) == 5
    for ax in (figure.axes[0] for figure in figures):
        assert max(ax.get_xlim()) < 140 and max(ax.get_ylim()) < 140
        assert all(len(collection.get_offsets()) <= 1 for collection in ax.collections)
        assert all(len(line.get_xdata()) < 20 for line in ax.lines if line.get_marker() != "None")


@pytest.mark.parametrize("options", [{}, {"estimator": "model"}, {"target": "overlap"}])
def test_a_hard_cutoff_is_reported_without_the_last_hires_score(tmp_path, options):
    data = hiring_example(n=2500).data
    data["hired"] &= data[X] > 103.3
    page = report(study(data, **options), tmp_path, group="site")
    assert not re.search(r"(below|above) 10\d", page.text)
    assert "Impact ratio" in page.sections["Groups"]
    assert re.search(r"Case II 0\.\d", page.sections["Comparison of corrections"])
    expected = {"model": "relies on a model's form", "overlap": "that had a real chance"}
    assert (
        expected.get(next(iter(options.values()), ""), "No corrected") in page.sections["Summary"]
    )


def test_a_failed_graph_check_gives_no_corrected_figure(tmp_path):
    graph = sb.SelectionGraph([(X, Y), (Y, "hired")], selection="hired")
    page = report(study(pool(), controls=None, graph=graph), tmp_path, reliability=0.7)
    assert page.sections["Summary"].startswith("No corrected correlation can be given.")
    assert "Open path: hired <- performance" in page.sections["Data and selection"]
    for heading in ("Estimates", "Expected outcome by band", "Diagnostics", "Sensitivity"):
        assert page.sections[heading].startswith("Not computed. In the graph")


def test_the_summary_shows_adverse_impact_whichever_group_is_the_reference(tmp_path):
    data = pool()
    data["hired"] &= (data["site"] != "south") | (data.index % 2 == 0)
    page = report(study(data), tmp_path, group="site", reference="south")
    assert re.search(r"that of 'south'.* is below four-fifths\.", page.sections["Summary"])


def test_a_group_that_the_graph_lacks_keeps_its_impact_ratios(tmp_path):
    example = hiring_example(n=1200)
    groups = report(study(example.data, graph=example.graph), tmp_path, group="site").sections[
        "Groups"
    ]
    assert "Impact ratio" in groups
    assert "'site' is not in the graph, so" in groups


@pytest.mark.parametrize("kind", ["hurdles", "propensity", "reference", "margins"])
def test_every_kind_of_study_has_a_whole_report(tmp_path, kind):
    data = pool(2000).assign(chance=lambda d: 1 / (1 + np.exp((110 - d[X]) / 12)))
    hires, alone = data[data["hired"]], {"selected": None}
    options = {
        "hurdles": {"selected": ["screened", "hired"]},
        "propensity": {"propensity": "chance", "controls": None},
        "reference": {"population": data[CONTROLS], **alone},
        "margins": {"population": {X: 106.0, "interview": 53.0}, **alone},
    }[kind]
    data["screened"] = data["hired"] | (data.index % 3 > 0)
    page = report(
        study(data if options.get("selected", True) else hires, **options), tmp_path, bands=3
    )
    assert "Not computed." not in page.text
    assert not re.search(r"\bnan\b|\bNone\b", page.text)
    assert page.sections["Sensitivity"].count("(as assumed)") == 1 + (kind == "hurdles")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "performence"}, "Did you mean"),
        ({"group": "sight"}, "no column 'sight'"),
        ({"group": "site", "reference": "nort"}, "Did you mean 'north'"),
        ({"reliability": 80}, "reliability must be"),
        ({"cutoff": 100}, "Add group="),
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


def test_messages_lose_row_labels_and_boundaries():
    assert impersonal("""in 2 rows (index 'a)', "o'x", ...). Fix""") == "in 2 rows. Fix"
    assert impersonal("'pay' below 1,200.5: 3%") == "'pay' below a cut-off: 3%"
    assert impersonal("'day' above 2024-03-01 00:00:00: 3%") == "'day' above a cut-off: 3%"
