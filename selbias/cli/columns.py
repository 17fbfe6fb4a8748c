"""``selbias columns``: how each column of a file is read."""

from argparse import Namespace

from selbias.cli import inputs


def run(args: Namespace) -> int:
    """Print the table of `Study.columns`."""
    graph = inputs.load_graph(args)
    inputs.check_design(args)
    table = inputs.load_study(args, graph).columns.reset_index()
    print(table.to_json(orient="records", indent=2) if args.json else table.to_string(index=False))
    return 0
