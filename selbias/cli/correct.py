"""``selbias correct``: a study of the user's files."""

import tomllib
from argparse import ArgumentTypeError, Namespace
from typing import Any

from selbias.cli import flags, inputs, values
from selbias.cli.flags import given
from selbias.cli.outputs import writing
from selbias.cli.results import answer, check_files
from selbias.errors import DataError, OverlapError
from selbias.results.result import Result
from selbias.study import Study


def run(args: Namespace) -> int:
    """Write any report, which needs no overlap, and then give the estimate."""
    check_files(args)
    graph = inputs.load_graph(args)
    if graph and not (args.x or args.y or args.formula) and len(graph.x) == len(graph.y) == 1:
        args.x, args.y = list(graph.x), graph.y[0]
    _check_question(args)
    inputs.check_design(args)
    prior = _prior(args.prior)
    study = inputs.load_study(args, graph, _in_formula(args.formula))
    if args.report:
        with writing("the report", " and ".join(given(args, "report", "workbook").values())):
            study.report(args.x, args.y, path=args.report, **_report_options(args, study))
    try:
        answer(study, lambda one: _estimate(one, args, prior), args)
    except OverlapError:
        if not args.report or given(args, "json", "save", "plot", "sensitivity"):
            raise
        print(
            "Part of the population had no real chance of selection, so any correction rests on "
            f"a model's form.\n{args.report} gives the answers side by side, with what each "
            "assumes.\nTo print one here, add --estimator linear or --estimator model."
        )
    return 0


def _check_question(args: Namespace) -> None:
    """Refuse, before any file is read, flags that are missing or would be ignored."""
    stray = next((flag.spelling for flag in flags.REPORT if given(args, flag)), None)
    inputs.refuse(
        (
            not (args.y or args.formula),
            "Say what to estimate: --x and --y for a correlation, --y alone for a mean, or "
            "--formula for a regression.",
        ),
        (args.formula and (args.x or args.y), "Give --formula, or --x and --y, but not both."),
        (args.family and not args.formula, "--family applies to a regression. Add --formula."),
        ((args.given or args.method) and not args.x, "--given and --method need --x and --y."),
        (
            args.quantiles and (args.x or args.formula or args.prior),
            "--quantiles takes --y alone, without --x, --formula or --prior.",
        ),
        (
            given(args, "small_areas") and (args.x or args.formula or args.quantiles),
            "--small-areas applies to means: --y and --by alone.",
        ),
        (args.prior and len(args.x or ()) > 1, "--prior applies to one --x, not to a matrix."),
        (
            args.raters and not isinstance(args.reliability, list),
            "--raters goes with the columns of repeated ratings, as in --reliability first,second.",
        ),
        (stray and not args.report, f"{stray} applies to the report. Add --report FILE."),
        (
            args.report and (not args.x or args.given or args.prior or args.method == "spearman"),
            "--report describes Pearson correlations from these data alone. Give at least one --x "
            "and --y, without --given or --prior.",
        ),
    )


def _in_formula(formula: str | None) -> list[str]:
    if formula is None:
        return []
    from selbias.data.formulas import parse_regression

    regression = parse_regression(formula)
    return [*regression.outcomes, *regression.predictors]


def _prior(text: str | None) -> dict[str, Any]:
    """Return the option for a normal prior, normal priors by term, or a saved result."""
    if text is None:
        return {}
    if isinstance(values.number_or_text(text.rpartition(",")[2]), str):
        from selbias.results.loading import load_result

        # A meta-analysis may be corrected for unreliability, and no estimate made here is.
        saved = load_result(text)
        return {"prior": saved.parts.get("new_study_observed", saved)}

    def normal(numbers: list[str]) -> Any:
        moments = values.mean_and_sd(numbers)
        import pymc as pm

        return pm.Normal.dist(moments["mean"], moments["sd"])

    try:
        return {"prior": values.by_name(normal, "score=0.3,0.1", bare=True)(text)}
    except ArgumentTypeError as error:
        raise DataError(f"--prior: {error}.") from None


def _report_options(args: Namespace, study: Study) -> dict[str, Any]:
    options = given(args, "prob", "threshold", *flags.REPORT)
    if args.reference:
        options["reference"] = inputs.references(args)
    if args.details:
        options["details"] = inputs.read_file(args.details, tomllib.loads, 'dates = "2024 to 2026"')
    if isinstance(args.reliability, list):
        options["reliability"] = study.reliability(
            args.reliability, raters=options.pop("raters", None)
        )
    if args.unrated_hurdle and len(args.selected) == 1:
        # The only other hurdle is the employer's decision, as it would be without this one.
        options.setdefault("stage", args.selected)
    return options


def _estimate(study: Study, args: Namespace, prior: dict[str, Any]) -> Result:
    if args.formula:
        return study.regression(args.formula, **given(args, "by", "family"), **prior)
    if args.x:
        options = given(args, "by", "given", "method")
        if len(args.x) > 1:
            return study.correlation_matrix(args.x, args.y, **options)
        return study.correlation(args.x[0], args.y, **options, **prior)
    if args.quantiles:
        return study.quantile(args.y, args.quantiles, **given(args, "by"))
    return study.mean(args.y, **given(args, "by", "small_areas"), **prior)
