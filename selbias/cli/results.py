"""A result printed, saved and plotted as the flags ask."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import pandas as pd

from selbias.cli.flags import given
from selbias.cli.outputs import check_outputs, save_figure, writing
from selbias.errors import DataError, listing
from selbias.results.display import result_text
from selbias.results.result import Result
from selbias.results.wording import labels
from selbias.study import Study


def check_files(args: Namespace) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if args.save_rows and not args.save:
        raise DataError("--save-rows applies to a saved result. Add --save FILE.")
    if not given(args, "sensitivity") and (stray := given(args, "odds_ratios", "hurdle", "term")):
        raise DataError(f"--{next(iter(stray)).replace('_', '-')} needs --sensitivity.")
    if given(args, "threshold") and not given(args, "sensitivity", "report"):
        raise DataError("--threshold needs --sensitivity or --report.")
    outputs = given(args, "report", "workbook", "plot", "save")
    inputs = given(args, "data", "population_file", "margins", "graph", "details", "prior")
    check_outputs({f"--{name}": path for name, path in outputs.items()}, inputs.values())


def answer(study: Study, question: Callable[[Study], Result], args: Namespace) -> None:
    """Show a study's answer, with its sensitivity to hidden selection if that was asked for."""
    result, traced = question(study), None
    if args.sensitivity:
        terms = dict(zip(labels(result.summary().index), result.summary().index, strict=True))
        if (result.draws.ndim == 3 or args.term) and args.term not in terms:
            raise DataError(
                f"--sensitivity traces one number: give --term, one of {listing(terms)}."
            )
        traced = study.sensitivity(
            lambda one: question(one)[terms[args.term]] if args.term else question(one),
            stage=args.hurdle,
            **given(args, "odds_ratios", "threshold", "prob"),
        )
    show(result, args, traced)


def show(result: Result, args: Namespace, traced: Any = None) -> None:
    if args.json:
        fields = result.to_dict(args.prob)
        if traced is not None:
            fields["sensitivity"] = {
                "table": records(traced.table),
                "tipping_point": traced.tipping_point,
                "interval_tipping_point": traced.interval_tipping_point,
            }
        print(json.dumps(fields, indent=2))
        # A script that picks out the estimate should not hide a warning from whoever runs it.
        if not result.diagnostics.ok:
            print(f"selbias: {result.diagnostics.verdict}", file=sys.stderr)
    else:
        print(result_text(result, args.prob, most=None))
        if args.diagnostics:
            print(f"\n{result.diagnostics}")
        if traced is not None:
            print(f"\n{traced}")
    if args.save:
        from selbias.results.storage import save_result

        with writing("the result", args.save):
            save_result(result, args.save, rows=bool(args.save_rows))
    if args.plot:
        from selbias.results.plots import overview

        with writing("the plots", args.plot):
            save_figure(overview(result, args.prob), args.plot)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table's rows, index included, as strict JSON values."""
    flat = table.reset_index(allow_duplicates=True)
    return json.loads(flat.to_json(orient="records", double_precision=15))
