"""``selbias meta``: a meta-analysis of a table of studies."""

from argparse import Namespace

from selbias.cli import flags, inputs
from selbias.cli.results import check_files, show
from selbias.meta.analysis import meta_analysis

_ARTEFACTS = ("u_x", "reliability_x", "reliability_y")
_COLUMNS = ("study", "r", "n", *_ARTEFACTS, *(f"{name}_se" for name in _ARTEFACTS))


def run(args: Namespace) -> int:
    """Print the pooled correlation, and then write the files that were asked for."""
    check_files(args)
    studies = inputs.load_table(args, [*_COLUMNS, *inputs.named_columns(args)])
    show(meta_analysis(studies, **flags.given(args, *flags.META)), args)
    return 0
