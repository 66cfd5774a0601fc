"""The `stopwhen` command. Each command imports what it needs when it runs, so help is quick."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

from stopwhen import __version__
from stopwhen.cli import triton
from stopwhen.cli.options import WarnsOfRepeats
from stopwhen.cli.run import run
from stopwhen.cli.scan import scan
from stopwhen.cli.serve import serve
from stopwhen.errors import StopwhenError


def build_app(*, parameter_flags: bool = True) -> typer.Typer:
    # Plain help: Rich's takes longer to draw than all the rest, and cuts long flags short.
    app = typer.Typer(
        callback=_stopwhen,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    command = app.command(cls=WarnsOfRepeats)
    command(serve)
    if parameter_flags:
        from stopwhen.cli.flags import with_parameter_flags

        command(with_parameter_flags(run))
    else:
        app.command("run", help=run.__doc__)(lambda: None)
    command(scan)
    app.add_typer(triton.app, name="triton")
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"stopwhen {__version__}")
        raise typer.Exit


def _stopwhen(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Rules that stop a language model, send it back, insert text or end a vote."""


def main() -> None:
    # Only `run` needs the parameter model, which takes longer to load than all the rest.
    wanted = "run" in sys.argv or "_STOPWHEN_COMPLETE" in os.environ
    try:
        build_app(parameter_flags=wanted)(prog_name="stopwhen")
    except StopwhenError as error:
        from stopwhen.cli.printable import Lines

        first, *rest = str(error).split("\n")
        lines = Lines(stderr=True)
        lines.say(("error: ", "bold red"), first)
        for line in rest:
            lines.say(line)
        sys.exit(2)
