"""Every flag, once: its name in Python, how its text is read, and its help.

Most flags are handed on under their own names, so a new option of a study, a report or the file
reader needs one line here.
"""

from argparse import Action, ArgumentError
from dataclasses import dataclass, replace
from typing import Any

from selbias.cli import values as read


class _Merge(Action):
    """Let repeats of a flag add to its dict."""

    def __call__(self, parser: Any, args: Any, given: Any, flag: str | None = None) -> None:
        before = getattr(args, self.dest)
        if before is not None:
            if not (isinstance(before, dict) and isinstance(given, dict)) or before.keys() & given:
                raise ArgumentError(self, "a value is given twice")
            given = before | given
        setattr(args, self.dest, given)


@dataclass(frozen=True)
class Kind:
    """How argparse reads a flag, and whether its value, or its dict's keys, name columns."""

    reading: dict[str, Any]
    columns: bool = False


@dataclass(frozen=True)
class Flag:
    name: str
    kind: Kind
    help: str
    aliases: tuple[str, ...] = ()

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")


def _value(reader: Any, metavar: str) -> Kind:
    return Kind({"type": reader, "metavar": metavar})


def _choice(*choices: str) -> Kind:
    return Kind({"choices": choices})


def _by_column(reader: Any, example: str, *, bare: bool = False) -> Kind:
    parse = read.by_name(reader, example, bare=bare)
    return Kind({"type": parse, "action": _Merge, "metavar": example}, columns=True)


_SWITCH = Kind({"action": "store_true", "default": None})
_WORD, _FILE, _TEXT = _value(str, "NAME"), _value(str, "FILE"), _value(str, "TEXT")
_NUMBER, _COUNT = _value(read.number, "X"), _value(int, "N")
_NUMBERS = _value(read.numbers, "X,X")
_SCALE = _value(read.number_or_names, "SCALE")
_COLUMN = Kind({"type": str.strip, "metavar": "NAME"}, columns=True)
_COLUMNS = Kind({"type": read.names, "action": "extend", "metavar": "A,B"}, columns=True)
_LISTS = Kind(_COLUMNS.reading | {"action": "append"}, columns=True)
_REFERENCE = _by_column(read.one(str), "race=White", bare=True)

# fmt: off
Y = Flag("y", _COLUMN, "the outcome")
QUESTION = (
    Flag("x", _COLUMNS, "the predictor, for its correlation with --y; several give a matrix"),
    Flag("y", _COLUMN, "the outcome; alone, for its mean"),
    Flag("given", _COLUMNS, "columns to hold constant, for a partial correlation"),
    Flag("method", _choice("pearson", "spearman"), "the kind of correlation"),
    Flag("formula", _TEXT, "a regression, such as 'performance ~ score + site'"),
    Flag("family", _choice("gaussian", "binomial", "poisson"), "the regression's likelihood"),
    Flag("by", _COLUMN, "estimate within each group of this column"),
    Flag("small_areas", _value(read.truth, "yes|no"), "whether means --by borrow from each other"),
    Flag("quantiles", _NUMBERS, "with --y alone, its quantiles, such as 0.25,0.5"),
    Flag("prior", _TEXT, "a normal prior as MEAN,SD, or TERM=MEAN,SD; or a file from --save"),
)
EFFECT = (
    Flag("x", _COLUMN, "the treatment"),
    Y,
    Flag("adjust", _COLUMNS, "the confounders, if no graph picks them; '' if it was randomised"),
    Flag("treated", _value(read.number_or_text, "VALUE"), "unless that is 1, true or yes"),
    Flag("by", _COLUMN, "estimate within each group of this column"),
    Flag("treatment_weighting", _WORD, "as --weighting, for the chances of treatment"),
)
SELECTED = Flag("selected", _COLUMNS, "the yes/no column of selection, or the hurdles in order")
POPULATION = (
    SELECTED,
    Flag("population_file", _FILE, "a reference sample or census; DATA is the selected alone"),
    Flag("margins", _FILE, "the population's shares and means, as JSON"),
    Flag("norms", _by_column(read.mean_and_sd, "score=100,15"), "a test's published mean and SD"),
)
SELECTION = (
    Flag("controls", _LISTS, "these columns; repeat it to give each hurdle its own"),
    Flag("unrated_hurdle", _SWITCH, "treat having a --y as one more hurdle"),
    Flag("graph", _FILE, "a DAG that picks the controls, or checks --controls"),
    Flag("latent", _COLUMNS, "nodes of the graph that are measured for nobody"),
    Flag("propensity", _COLUMNS, "a column of known chances of selection"),
)
METHOD = (
    Flag("estimator", _WORD, "doubly_robust, weights, or past a cut-off model or linear"),
    Flag("outcome_model", _WORD, "normal, binary, ordinal, count or positive (default: by type)"),
    Flag("weighting", _WORD, "logistic, entropy, raking, kmm, ulsif, kliep or nuts"),
    Flag("stabilize", _WORD, "ipw, snips, truncated_ipw, truncated_snips or psis"),
    Flag("target", _WORD, "overlap: describe only those who could be selected"),
    Flag("seen", _by_column(read.one(read.truth), "A=yes,B=no", bare=True),
         "whether selectors saw the values that a control lacks; yes or no alone for all"),
    Flag("rater", _COLUMN, "who gave each rating, to remove leniency"),
    Flag("draws", _COUNT, "the number of posterior draws"),
    Flag("seed", _COUNT, "the seed of the draws (default: 0)"),
)
DESIGN = (
    Flag("sample_weights", _COLUMN, "a column of design weights"),
    Flag("cluster", _COLUMN, "a column of cluster ids"),
    Flag("strata", _COLUMN, "a column of sampling strata"),
    Flag("replicate_weights", _COLUMNS, "their columns, or a pattern such as 'rep*'"),
    Flag("replicate_scale", _SCALE, "jk1, jk2, brr, sdr, bootstrap, or the multiplier"),
)
POPULATION_DESIGN = (
    Flag("population_counts", _COLUMN, "the column of counts, if the file is a census table"),
    *(replace(flag, name=f"population_{flag.name.removeprefix('sample_')}") for flag in DESIGN),
)
DECLARATIONS = (
    Flag("types", _by_column(read.type_or_levels, "site=category"),
         "number, category, ordinal, binary, count, positive, date, or levels such as low,high"),
    Flag("missing", _by_column(read.each(read.number_or_text), "rating=98,99", bare=True),
         "codes that mean no value; without a name, in every column"),
)
CATEGORICAL = Flag("categorical", _COLUMNS, "columns whose numbers only name categories")
DIALECT = (
    Flag("separator", _value(read.separator, "CHAR"), "by default , ; | or tab, as found"),
    Flag("decimal", Kind({"choices": ".,", "metavar": "MARK"}), ". or , where 1,234 is ambiguous"),
    Flag("encoding", _WORD, "such as cp1252 (default: utf-8)"),
)
LAYOUT = (
    Flag("sheet", _WORD, "the sheet of DATA, if several could be meant"),
    Flag("header_rows", _COUNT, "how many rows the header of DATA takes"),
)
JSON = Flag("json", _SWITCH, "print JSON")
PLOT = Flag("plot", _FILE, "save the plots as .png, .svg or .pdf")
PROB = Flag("prob", Kind({"type": read.probability, "metavar": "P", "default": 0.95}),
            "the probability inside intervals (default: 0.95)")
OUTPUT = (
    PROB, JSON, PLOT,
    Flag("diagnostics", _SWITCH, "print every diagnostic figure as well"),
    Flag("save", _FILE, "save the result as netCDF, for selbias.load_result"),
    Flag("save_rows", _SWITCH, "keep row labels and tiny cells in that file"),
)
SENSITIVITY = (
    Flag("sensitivity", _SWITCH, "trace the estimate as selection depends on the outcome itself"),
    Flag("odds_ratios", _NUMBERS, "the strengths to try, per SD of the outcome"),
    Flag("threshold", _NUMBER, "the value that tipping points refer to, in a report too"),
    Flag("hurdle", _COLUMN, "the hurdle that depends on it; or the treatment, for confounding"),
    Flag("term", _TEXT, "which number to trace, if the estimate has several"),
)
GROUPS = (
    Flag("group", _COLUMNS, "columns of groups, such as race,sex"),
    Flag("stage", _COLUMNS, "the hurdles that were the employer's decisions"),
    Flag("within", _COLUMNS, "the strata in which people competed, such as requisitions"),
    Flag("reference", _REFERENCE, "the reference group; with one --group, its name alone"),
    Flag("cutoff", _by_column(read.one(read.number), "score=100", bare=True),
         "a proposed cut score; with one --x, the number alone"),
)
REPORT_FILE = Flag("report", _FILE, "write a report on --x and --y, as one HTML file")
REPORT = (
    Flag("workbook", _FILE, "also save its tables as .xlsx"),
    Flag("title", _TEXT, "its heading"),
    Flag("labels", Kind({"type": read.label, "action": _Merge, "metavar": "NAME=TEXT"}, True),
         "what to call a column; repeat it for each"),
    Flag("details", _FILE, "your text on the job analysis, dates, measures and so on, as TOML"),
    Flag("reliability", Kind({"type": read.number_or_names, "metavar": "R"}, True),
         "the outcome's; or the columns of repeated ratings, to estimate it"),
    Flag("reliability_se", _NUMBER, "the standard error of that number"),
    Flag("reliability_in", _choice("selected", "population"), "on whom it was measured"),
    Flag("raters", _COLUMNS, "who gave each of those repeated ratings"),
    Flag("weights", _by_column(read.one(read.number), "score=2,interview=1"),
         "your composite's weights on standard scores"),
    Flag("over", _COLUMNS, "other predictors, for incremental validity"),
    *GROUPS,
    Flag("smallest_group", _COUNT, "groups of fewer people are not shown (default: 10)"),
    Flag("bands", _value(read.bands, "N"), "the number of score bands, or cuts such as 90,110"),
    Flag("success", _NUMBER, "the outcome that counts as success, for tables of cut scores"),
    Flag("selection_ratio", _value(read.probability, "P"), "the share to be hired, for utility"),
    Flag("value_sd", _NUMBER, "what one SD of the outcome is worth"),
    Flag("tenure", _COLUMNS, "the columns of time employed and of having left, for retention"),
    Flag("sd_x", _NUMBER, "the predictor's SD in the population, from outside the data"),
    Flag("sd_y", _NUMBER, "the same for the outcome"),
)
IMPACT = (SELECTED, *GROUPS, Flag("x", _COLUMN, "the score that a bare --cutoff applies to"))
CHECK = (
    Flag("x", _COLUMNS, "the predictors (default: as the graph marks them)"),
    Flag("y", _COLUMNS, "the outcomes (default: as the graph marks them)"),
    Flag("query", _choice("joint", "marginal", "conditional", "effect"), "what must be recovered"),
    Flag("selected", _COLUMNS, "the selection node, or the hurdles in order", ("--selection",)),
    Flag("latent", _COLUMNS, "nodes that are measured for nobody"),
    Flag("population", _LISTS, "what is measured for everyone; repeat it for each hurdle"),
    Flag("controls", _LISTS, "one control set to test; repeat it for each hurdle"),
    Flag("adjust", _COLUMNS, "for an effect, one adjustment set to test"),
    Flag("costs", _by_column(read.one(read.number), "age=1,iq=20"), "find the cheapest controls"),
)
META = (
    Flag("case", _choice("ii", "iv", "none"), "direct or indirect restriction, or neither"),
    Flag("moderators", _COLUMNS, "columns for a meta-regression"),
    Flag("at", _by_column(read.one(read.number_or_text), "level=high"), "those of the new study"),
    Flag("operational", _SWITCH, "leave the predictor's unreliability in"),
    Flag("reliability_x_in", _choice("selected", "population"), "on whom that was measured"),
    Flag("tau_scale", _NUMBER, "the scale of the prior on the SD between studies"),
    Flag("draws", _COUNT, "kept draws in each chain"),
    Flag("tune", _COUNT, "discarded draws in each chain"),
    Flag("chains", _COUNT, "the number of chains"),
    Flag("seed", _COUNT, "the sampler's seed (default: 0)"),
)
DEMO = (
    Flag("plot", _FILE, "where to save the figure (default: selbias-demo.png)"),
    Flag("data", _FILE, "also save the pool as CSV, to try 'selbias correct' on"),
    Flag("n", Kind(_COUNT.reading | {"default": 5_000}), "how many applicants (default: 5000)"),
    Flag("seed", Kind(_COUNT.reading | {"default": 0}), "another seed gives another pool"),
)
# fmt: on


def given(args: Any, *flags: Flag | str) -> dict[str, Any]:
    """Return the options that the user set, so that all others keep their defaults in Python."""
    names = (flag if isinstance(flag, str) else flag.name for flag in flags)
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}
