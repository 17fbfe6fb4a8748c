"""Graphs from files, and the ready-made ones that ship with the package."""

from os import PathLike
from pathlib import Path

from selbias.errors import GraphError, suggestion
from selbias.graph.nodes import Names
from selbias.graph.selection_graph import SelectionGraph


def _files() -> dict[str, Path]:
    # A wheel holds the folder inside the package; a checkout holds it alongside.
    package = Path(__file__).parents[1]
    folder = package / "graphs" if (package / "graphs").is_dir() else package.parent / "graphs"
    return {path.stem: path for path in sorted(folder.glob("*.dag"))}


def gallery() -> list[str]:
    """Return the names of the ready-made graphs.

    Returns
    -------
    list of str

    Examples
    --------
    >>> import selbias as sb
    >>> "berkson" in sb.gallery()
    True
    """
    return list(_files())


def load_graph(
    name_or_path: str | PathLike[str], *, selection: Names = None, latent: Names = ()
) -> SelectionGraph:
    """Read a file of dagitty text, or a ready-made graph.

    Parameters
    ----------
    name_or_path : str or path
        A UTF-8 file, or a name such as ``"berkson"``. A file of that name wins over the gallery.
    selection, latent
        As for `SelectionGraph`, where the file does not mark them.

    Returns
    -------
    SelectionGraph

    Raises
    ------
    GraphError
        If there is no such graph, or its text cannot be read.

    Examples
    --------
    >>> import selbias as sb
    >>> sb.load_graph("case_control").y
    ('Y',)
    """
    if not isinstance(name_or_path, str | PathLike):
        raise GraphError(f"load_graph takes a name or a path; got {type(name_or_path).__name__}.")
    name, ready = str(name_or_path), _files()
    if "->" in name or "{" in name:
        raise GraphError("This looks like a graph's text, not its name. Pass it to SelectionGraph.")
    path = Path(name_or_path).expanduser()
    try:
        if not path.is_file():
            path = ready.get(name.casefold(), path)
        return SelectionGraph(path.read_text("utf-8-sig"), selection=selection, latent=latent)
    except FileNotFoundError:
        hint = suggestion(path.stem, ready)
        raise GraphError(f"There is no file or ready-made graph called {name!r}. {hint}") from None
    except OSError as error:
        raise GraphError(f"Cannot read {name!r}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise GraphError(f"{name!r} is not UTF-8 text. Save it again as UTF-8.") from None
    except GraphError as error:
        raise GraphError(f"{path.name}: {error}") from None
