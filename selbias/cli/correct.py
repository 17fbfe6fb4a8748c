"""``selbias correct``: a study of the user's files."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from selbias.cli.outputs import check_outputs, save_figure, writing
from selbias.data.files import read_table
from selbias.data.frames import read_flag, series_of
from selbias.errors import DataError, listing
from selbias.results.display import result_text
from selbias.results.result import Result
from selbias.study import Study

_AS_GIVEN = (
    *("weighting", "stabilize", "estimator", "target", "cluster", "draws", "seed"),
    *("sample_weights", "population_weights"),
)
_OF_REPORT = ("title", "reliability", "reliability_se", "over", "group")


def run(args: Namespace) -> int:
    """Print the estimate, and then write the files that were asked for."""
    check_outputs(
        {"--report": args.report, "--plot": args.plot, "--save": args.save},
        [args.data, args.population_file, args.margins, args.graph],
    )
    graph = _graph(args)
    _check_question(args)
    study = _study(args, graph)
    result = _estimate(study, args)
    _print(result, args)
    if args.save:
        with writing("the result", args.save):
            result.save(args.save)
    if args.plot:
        from selbias.results.plots import overview

        with writing("the plots", args.plot):
            save_figure(overview(result, args.prob), args.plot)
    if args.report:
        with writing("the report", args.report):
            options = _given(args, "prob", *_OF_REPORT)
            study.report(args.x[0], args.y, path=args.report, **options)
    return 0


def _graph(args: Namespace) -> Any:
    """Load any graph, and take from its marks what the flags left unsaid."""
    if args.graph is None:
        if args.latent:
            raise DataError("--latent names nodes of a graph. Add --graph.")
        return None
    from selbias.graph import load_graph

    graph = load_graph(args.graph, selection=args.selected, latent=args.latent or ())
    if not (args.selected or args.population_file or args.margins):
        args.selected = list(graph.stages)
    if not (args.x or args.y or args.formula) and len(graph.x) == len(graph.y) == 1:
        args.x, args.y = list(graph.x), graph.y[0]
    return graph


def _check_question(args: Namespace) -> None:
    """Refuse, before any file is read, flags that are missing or would be ignored."""
    sources = sum(map(bool, (args.selected, args.population_file, args.margins)))
    weighted = args.propensity or (args.sample_weights and not sources)
    explained = args.controls or args.graph or args.margins or weighted
    stray = next(iter(_given(args, *_OF_REPORT)), "").replace("_", "-")
    for wrong, message in (
        (
            not (args.y or args.formula),
            "Say what to estimate: --x and --y for a correlation, --y alone for a mean, or "
            "--formula for a regression.",
        ),
        (args.formula and (args.x or args.y), "Give --formula, or --x and --y, but not both."),
        (args.family and not args.formula, "--family applies to a regression. Add --formula."),
        ((args.given or args.method) and not args.x, "--given and --method need --x and --y."),
        (stray and not args.report, f"--{stray} applies to the report. Add --report FILE."),
        (
            args.report and (len(args.x or ()) != 1 or args.given or args.method == "spearman"),
            "--report describes one Pearson correlation. Give one --x and --y, without --given.",
        ),
        (
            sources > 1 or not (sources or weighted),
            "Say who the population is, with just one of --selected (if the file holds the "
            "unselected too), --population-file and --margins.",
        ),
        (not explained, "Say what selection depended on: --controls, --graph or --propensity."),
    ):
        if wrong:
            raise DataError(message)


def _study(args: Namespace, graph: Any) -> Study:
    population = None if args.margins is None else _margins(args.margins)
    names = _columns(args) + list(population or ()) + (list(graph.dag) if graph else [])
    data = _table(args.data, names, args, sheet=args.sheet)
    for name in args.categorical or ():
        series_of(data, name)
    if args.population_file:
        population = _table(args.population_file, names, args)
    if args.unrated_hurdle:
        data = _with_rated(data, args)
    options = {
        "selected": _one_or_all(args.selected),
        "controls": _controls(args),
        "propensity": _one_or_all(args.propensity),
        "population": population,
        "graph": graph,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return Study(data, **given, **_given(args, *_AS_GIVEN))


def _with_rated(data: pd.DataFrame, args: Namespace) -> pd.DataFrame:
    """Add the hurdle of having an outcome, to the table and to the flags."""
    if not (args.selected and args.y) or "rated" in data:
        raise DataError("--unrated-hurdle needs --selected and --y, and no column named 'rated'.")
    chosen = read_flag(series_of(data, args.selected[-1])) == 1
    args.selected = [*args.selected, "rated"]
    return data.assign(rated=chosen & series_of(data, args.y).notna())


def _controls(args: Namespace) -> Any:
    """Repeats of the flag are one list for each hurdle, or parts of the only list."""
    if args.controls is None or (len(args.controls) > 1 and len(args.selected or ()) > 1):
        return args.controls
    return [name for names in args.controls for name in names]


def _columns(args: Namespace) -> list[str]:
    """Return every column that the flags name."""
    names = [
        args.y,
        args.by,
        args.group,
        args.cluster,
        args.sample_weights,
        args.population_weights,
    ]
    lists = (args.x, args.given, args.over, args.selected, args.propensity, args.categorical)
    for several in (*lists, *(args.controls or ())):
        names += several or ()
    if args.formula:
        from selbias.data.formulas import parse_regression

        regression = parse_regression(args.formula)
        names += regression.outcomes + regression.predictors
    return [name for name in names if name]


def _table(path: str, names: list[str], args: Namespace, sheet: str | None = None) -> pd.DataFrame:
    dialect = _given(args, "separator", "decimal", "encoding")
    table = read_table(path, columns=names, sheet=sheet, row_numbers=True, **dialect)
    return table.astype({name: "category" for name in args.categorical or () if name in table})


def _margins(path: str) -> dict[str, Any]:
    form = '{"site": {"north": 0.7, "south": 0.3}, "age": 41.2}'
    try:
        margins = json.loads(Path(path).expanduser().read_bytes(), object_pairs_hook=_no_repeats)
    except OSError as error:
        raise DataError(f"Cannot read {path!r}: {error.strerror}.") from None
    except ValueError as error:
        raise DataError(f"Cannot read {path!r}: {error}. It should read like {form}") from None
    if not isinstance(margins, dict):
        raise DataError(f"{path!r} must hold one JSON object, like {form}")
    return margins


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = pd.Index([key for key, _ in pairs])
    if keys.has_duplicates:
        raise ValueError(f"{listing(keys[keys.duplicated()])} is given twice")
    return dict(pairs)


def _estimate(study: Study, args: Namespace) -> Result:
    if args.formula:
        return study.regression(args.formula, **_given(args, "by", "family"))
    if args.x:
        options = _given(args, "by", "given", "method")
        if len(args.x) > 1:
            return study.correlation_matrix(args.x, args.y, **options)
        return study.correlation(args.x[0], args.y, **options)
    return study.mean(args.y, **_given(args, "by"))


def _print(result: Result, args: Namespace) -> None:
    if not args.json:
        print(result_text(result, args.prob, most=None))
        if args.diagnostics:
            print(f"\n{result.diagnostics}")
        return
    print(json.dumps(result.to_dict(args.prob), indent=2))
    # A script that picks out the estimate should not hide a warning from whoever runs it.
    if not result.diagnostics.ok:
        print(f"selbias: {result.diagnostics.verdict}", file=sys.stderr)


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the options that the user set, so that all others keep their defaults in Python."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _one_or_all(names: list[str] | None) -> Any:
    return names[0] if names and len(names) == 1 else names
