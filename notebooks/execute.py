"""Run notebooks and store their outputs in place: all of them, or those named as arguments."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))
_KERNEL_SETTINGS = {"TQDM_DISABLE": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}


def execute(path: Path) -> nbformat.NotebookNode:
    """Return the notebook with fresh outputs, run in an empty folder and without progress bars."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=900, record_timing=False, coalesce_streams=True)
    with TemporaryDirectory() as folder:
        return client.execute(cwd=folder, env=os.environ | _KERNEL_SETTINGS)


if __name__ == "__main__":
    for path in [Path(name) for name in sys.argv[1:]] or NOTEBOOKS:
        nbformat.write(execute(path), path)
        print(f"Updated {path.name}")
