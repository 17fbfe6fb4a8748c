"""The ``selbias`` command. Nothing heavy is imported until the arguments have been read."""

import importlib
import io
import os
import re
import sys
from collections.abc import Sequence

from selbias.cli.arguments import build_parser
from selbias.errors import NotRecoverableError, OverlapError, SelbiasError

# Messages name options as Python spells them; here they are flags.
_OPTION = re.compile(
    r"\b(selected|controls|propensity|graph|weighting|stabilize|estimator|target|cluster|draws"
    r"|seed|by|family|reliability|sample_weights|population_weights|population|selection|terms"
    r"|given|group|over|sheet|separator|decimal|encoding)=(\[[^\]]*\]|'[^']*'|\"[^\"]*\")?"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot show should not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = importlib.import_module(f"selbias.cli.{args.command}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, and Python would complain of that again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except NotRecoverableError as error:
        return _fail(error, 1)
    except OverlapError as error:
        return _fail(error, 3)
    except (SelbiasError, OSError) as error:
        return _fail(error, 2)
    except MemoryError:
        return _fail("There is not enough memory. Use fewer rows or controls.", 2)
    except ImportError as error:
        # Compiled modules wrap a Ctrl-C that comes while they load.
        if not isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise
        return _fail("interrupted", 130)
    return code


def _fail(cause: object, code: int) -> int:
    message = _OPTION.sub(_as_flag, str(cause)).replace("(index ", "(at row ")
    print(f"selbias: {message}", file=sys.stderr)
    return code


def _as_flag(option: re.Match[str]) -> str:
    name, value = option[1], option[2] or ""
    flag = "--" + {"population": "population-file"}.get(name, name).replace("_", "-")
    if value.startswith("["):
        value = re.sub(r"[\[\]'\"]", "", value).replace(", ", ",")
    return f"{flag} {value}".rstrip()
