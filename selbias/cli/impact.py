"""``selbias impact``: rates of selection by group, and their tests."""

import json
import math
from argparse import Namespace

from selbias.cli import inputs
from selbias.cli.flags import given
from selbias.cli.results import records


def run(args: Namespace) -> int:
    """Print a table for each column of groups."""
    inputs.refuse(
        (not (args.selected and args.group), "Name the hurdles with --selected, and --group."),
        (isinstance(args.cutoff, dict) and (args.x or len(args.cutoff) > 1), "Give one cut score."),
    )
    study = inputs.load_study(args)
    if isinstance(args.cutoff, dict):
        ((args.x, args.cutoff),) = args.cutoff.items()
    references = inputs.references(args)
    inputs.refuse((references.keys() - args.group, "--reference names a column not in --group."))
    options = given(args, "x", "cutoff", "stage", "within", "prob")
    tables = {
        group: study.impact_ratios(group, reference=references.get(group), **options)
        for group in args.group
    }
    if args.json:
        print(json.dumps({group: records(table) for group, table in tables.items()}, indent=2))
    else:
        # A group to a column keeps the many figures within a terminal's width.
        shown = (table.map(_rounded).T.to_string() for table in tables.values())
        print("\n\n".join(shown))
    return 0


def _rounded(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if math.isnan(value) else format(value, "z.3g" if abs(value) < 100 else ",.0f")
