"""The `morl` command. Commands import what they need when they run, so `--help` is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from morl_agents.cli.environments import list_environments
from morl_agents.cli.fit import fit
from morl_agents.cli.query import query
from morl_agents.cli.solve import solve
from morl_agents.cli.studies import compare, report
from morl_agents.cli.train import train

app = typer.Typer(
    help="Every optimal trade-off of a finite decision problem with several objectives.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_environments)
for command in (train, solve, fit, query, compare, report):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A mistake gets one line and status 2, unless MORL_TRACEBACK is set."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may not fit the terminal.
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.filterwarnings(
            "ignore", ".*(precision lowered by casting|pkg_resources|missing from font)"
        )
        try:
            return int(app(list(arguments) or ["--help"], "morl", standalone_mode=False) or 0)
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except BrokenPipeError:
            return 141
        except Exception as error:
            if os.environ.get("MORL_TRACEBACK"):
                raise
            print(f"morl: error: {_one_line(error)}", file=sys.stderr)
            return 2


def _one_line(error: Exception) -> str:
    if hasattr(error, "format_message"):
        text = error.format_message()
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    elif isinstance(error, ValueError | TypeError | ImportError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    text = text.replace("the columns option", "--columns")
    return " ".join("; ".join([text, *getattr(error, "__notes__", [])]).split())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"morl: note: {' '.join(str(message).split())}", file=sys.stderr)
