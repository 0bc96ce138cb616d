"""The `morl` command. Commands import what they need when they run, so `--help` is quick."""

import atexit
import copy
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from morl_agents.cli import terminal
from morl_agents.cli.apply import apply
from morl_agents.cli.environments import list_environments
from morl_agents.cli.fit import fit
from morl_agents.cli.query import query
from morl_agents.cli.reports import compare, report
from morl_agents.cli.solve import solve
from morl_agents.cli.terminal import note
from morl_agents.cli.train import train
from morl_envs._support.errors import worded


class _Command(TyperCommand):
    """Refuses two values for an option that takes one, where the last would silently win."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collecting = copy.copy(self)
        collecting.params = [copy.copy(parameter) for parameter in self.params]
        single = [
            option
            for option in collecting.params
            if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
        ]
        for option in single:
            option.multiple = True
        given = collecting.make_parser(ctx).parse_args(args=list(args))[0]
        for option in single:
            if len(values := list(dict.fromkeys(given.get(str(option.name), ())))) > 1:
                raise ValueError(
                    f"{option.opts[0]} is given more than once, as {values[0]!r} and "
                    f"{values[1]!r}; it takes one value"
                )
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Every optimal trade-off of a finite decision problem with several objectives.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_environments)
for command in (train, solve, fit, query, apply, compare, report):
    app.command(cls=_Command)(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    A mistake gets one line and status 2, unless MORL_TRACEBACK is set. Without `arguments` this is
    the whole program: it reads `sys.argv`, and tells of long waits on standard error.
    """
    if arguments is not None:
        return _run(arguments)
    # Imports make many objects and no garbage, and at exit nothing needs collecting.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for package in ("morl_envs", "morl_agents"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).propagate = False
    logging.getLogger("morl_envs.compiled").addHandler(_CompileNotice())
    status = _run(sys.argv[1:])
    if status > 128 and terminal.work_was_abandoned():
        os._exit(status)  # An orderly exit would wait for that work's threads.
    return status


def _run(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may not fit the terminal.
    with warnings.catch_warnings(), terminal.handling_signals():
        warnings.showwarning = lambda message, *_, **__: note(message)
        warnings.filterwarnings(
            "ignore", ".*(precision lowered by casting|pkg_resources|missing from font)"
        )
        try:
            # Calling the app itself would hide which signal ended it, and what was saved.
            group = typer.main.get_command(app)
            with group.make_context("morl", list(arguments) or ["--help"]) as context:
                group.invoke(context)
            return 0
        except typer.Exit as end:
            return end.exit_code
        except (KeyboardInterrupt, typer.Abort) as interrupt:
            print(_one_line("morl: interrupted", interrupt), file=sys.stderr, flush=True)
            return interrupt.status if isinstance(interrupt, terminal.Terminated) else 130
        except BrokenPipeError:
            return 141
        except Exception as error:
            if os.environ.get("MORL_TRACEBACK"):
                raise
            print(_one_line(f"morl: error: {_cause(error)}", error), file=sys.stderr)
            return 2


def _cause(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return str(error.format_message())
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return (
            f"out of memory ({str(error) or 'MemoryError'}); use a smaller problem or more memory"
        )
    if isinstance(error, ValueError | TypeError | ImportError):
        return worded(error)
    return f"{type(error).__name__}: {error}"


def _one_line(text: str, error: BaseException) -> str:
    return " ".join("; ".join([text, *map(worded, getattr(error, "__notes__", []))]).split())


class _CompileNotice(logging.Handler):
    """Says once why a first command is slow."""

    def emit(self, record: logging.LogRecord) -> None:
        self.setLevel(logging.CRITICAL)
        print("morl: compiling for a few seconds, which later runs skip", file=sys.stderr)
