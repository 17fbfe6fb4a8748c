"""The command line's grammar and help."""

import argparse
import csv
import math
from typing import Any, NoReturn

from selbias import __version__

_EXIT_CODES = """\
exit codes:
  0    success
  1    the graph's condition for recovery fails
  2    an option or a file cannot be used
  3    part of the population had no chance of selection
  130  interrupted
"""
_CHECK_EXAMPLES = """\
examples:
  selbias check hiring.dag --x score --y performance --population score,interview
  selbias check berkson --plot berkson.png
  selbias check hurdles.dag --selected screened,hired --population cv --population interview
"""
_CORRECT_EXAMPLES = """\
examples:
  selbias correct pool.csv --selected hired --x score --y performance --controls score,interview
  selbias correct pool.xlsx --graph hiring.dag --x score --y performance --report report.html
  selbias correct pool.csv --selected hired --controls score --formula "performance ~ score + site"
  selbias correct survey.sav --population-file census.csv --controls age,region --y income
  selbias correct survey.csv --margins margins.json --y income --by region
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=layout, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all three commands."""
    parser = _Parser(
        prog="selbias",
        description="Correct correlations, means and regressions for selection bias.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"selbias {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, add_options, purpose, examples in (
        ("demo", _demo, "run the whole job on a simulated applicant pool", ""),
        ("check", _check, "say whether a graph lets the bias be corrected", _CHECK_EXAMPLES),
        ("correct", _correct, "estimate a population's value from a file", _CORRECT_EXAMPLES),
    ):
        epilog = examples and f"{examples}\n{_EXIT_CODES}"
        description = f"{purpose.capitalize()}."
        add_options(commands.add_parser(name, help=purpose, description=description, epilog=epilog))
    return parser


def _demo(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--plot", metavar="FILE", help="where to save the figure (default: selbias-demo.png)")
    add("--data", metavar="FILE", help="also save the pool as CSV, to try 'selbias correct' on")
    add("--n", type=int, default=5_000, help="the number of applicants (default: 5000)")
    add("--seed", type=int, default=0, help="another seed gives another pool (default: 0)")


def _check(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GRAPH [options]"
    add = parser.add_argument
    add("graph", metavar="GRAPH", help="a file of dagitty text, or the name of a ready-made graph")
    add("--x", **_NAMES, help="the predictors (default: as the graph marks them)")
    add("--y", **_NAMES, help="the outcomes (default: as the graph marks them)")
    add("--selected", "--selection", **_NAMES, help="the selection node, or the hurdles in order")
    add("--latent", **_NAMES, help="nodes that are measured for nobody")
    add("--population", **_LISTS, help="what is measured for everyone; repeat it for each hurdle")
    add("--controls", **_LISTS, help="one control set to test; repeat it for each hurdle")
    add("--costs", type=_costs, metavar="A=1,B=5", help="find the cheapest controls at these costs")
    add("--json", action="store_true", help="print one JSON object")
    add("--plot", metavar="FILE", help="save the drawing as .png, .svg or .pdf")


def _correct(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA [options]"
    parser.add_argument("data", metavar="DATA", help="a CSV, TSV, Excel, Parquet or SPSS file")

    add = parser.add_argument_group("what to estimate").add_argument
    add("--x", **_NAMES, help="the predictor, for its correlation with --y; several give a matrix")
    add("--y", type=str.strip, metavar="NAME", help="the outcome; alone, for its mean")
    add("--given", **_NAMES, help="columns to hold constant, for a partial correlation")
    add("--method", choices=["pearson", "spearman"], help="the kind of correlation")
    add("--formula", help="a regression, such as 'performance ~ score + site'")
    add("--family", choices=["gaussian", "binomial"], help="binomial for a logistic regression")
    add("--by", type=str.strip, metavar="NAME", help="estimate within each group of this column")

    add = parser.add_argument_group("who the population is (one of these)").add_argument
    add("--selected", **_NAMES, help="the yes/no column of selection, or the hurdles in order")
    add("--population-file", metavar="FILE", help="a reference sample; DATA is the selected alone")
    add("--margins", metavar="FILE", help="the population's shares and means, as JSON")

    add = parser.add_argument_group("what selection depended on").add_argument
    add("--controls", **_LISTS, help="these columns; repeat it to give each hurdle its own")
    add("--unrated-hurdle", action="store_true", help="treat having a --y as one more hurdle")
    add("--graph", metavar="FILE", help="a DAG that picks the controls, or checks --controls")
    add("--latent", **_NAMES, help="nodes of the graph that are measured for nobody")
    add("--propensity", **_NAMES, help="a column of known chances of selection")

    add = parser.add_argument_group("method").add_argument
    add("--weighting", metavar="NAME", help="logistic, entropy, raking, kmm, ulsif, kliep or nuts")
    add("--stabilize", metavar="NAME", help="ipw, snips, truncated_ipw, truncated_snips or psis")
    add("--estimator", metavar="NAME", help="doubly_robust, weights or model (which extrapolates)")
    add("--target", metavar="NAME", help="overlap: describe only those who could be selected")
    add("--cluster", metavar="NAME", help="a column of cluster ids")
    add("--sample-weights", metavar="NAME", help="a column of design weights in DATA")
    add("--population-weights", metavar="NAME", help="the same, in the reference sample")
    add("--draws", type=int, metavar="N", help="the number of posterior draws")
    add("--seed", type=int, metavar="N", help="the seed of the draws (default: 0)")

    add = parser.add_argument_group("reading the files").add_argument
    add("--categorical", **_NAMES, help="columns whose numbers only name categories")
    add("--sheet", metavar="NAME", help="the sheet of DATA, if several could be meant")
    add("--separator", type=_separator, metavar="CHAR", help="by default , ; | or tab, as found")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where 1,234 is ambiguous")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")

    add = parser.add_argument_group("output").add_argument
    add("--prob", type=_probability, default=0.95, metavar="P", help="interval (default: 0.95)")
    add("--json", action="store_true", help="print one JSON object")
    add("--diagnostics", action="store_true", help="print every diagnostic figure as well")
    add("--plot", metavar="FILE", help="save the result's plots as .png, .svg or .pdf")
    add("--save", metavar="FILE", help="save the result as netCDF, for selbias.load_result")

    add = parser.add_argument_group("the validation report").add_argument
    add("--report", metavar="FILE", help="write a report on --x and --y, as one HTML file")
    add("--title", help="its heading")
    add("--reliability", type=float, metavar="R", help="the outcome's, among the selected")
    add("--reliability-se", type=float, metavar="SE", help="the standard error of that")
    add("--over", **_NAMES, help="other predictors, for incremental validity")
    add("--group", metavar="NAME", help="a column of groups, for differences and impact ratios")


def _names(text: str) -> list[str]:
    """Split a list at its commas, but for those in double quotes."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name for cell in cells if (name := cell.strip())]


_NAMES: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
_LISTS: dict[str, Any] = _NAMES | {"action": "append"}


def _costs(text: str) -> dict[str, float]:
    pairs = (pair.rpartition("=") for pair in _names(text))
    try:
        return {name.strip(): float(cost) for name, _, cost in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(f"write it like age=1,iq=20; got {text!r}") from None


def _probability(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"it must lie between 0 and 1, such as 0.9; got {text!r}")
    return value


def _separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text
