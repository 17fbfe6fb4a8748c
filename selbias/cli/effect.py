"""``selbias effect``: the average effect of a treatment in the population."""

from argparse import Namespace

from selbias.cli import inputs
from selbias.cli.flags import given
from selbias.cli.results import answer, check_files


def run(args: Namespace) -> int:
    """Print the effect, and then write the files that were asked for."""
    check_files(args)
    graph = inputs.load_graph(args)
    if graph and not (args.x or args.y) and len(graph.x) == len(graph.y) == 1:
        args.x, args.y = graph.x[0], graph.y[0]
    inputs.refuse(
        (not (args.x and args.y), "Name the treatment with --x and the outcome with --y.")
    )
    inputs.check_design(args, complete_data=True)
    options = given(args, "adjust", "by", "treated")
    if args.treatment_weighting:
        options["weighting"] = args.treatment_weighting
    study = inputs.load_study(args, graph)
    answer(study, lambda one: one.effect(args.x, args.y, **options), args)
    return 0
