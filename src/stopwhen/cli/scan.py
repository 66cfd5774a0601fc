"""`stopwhen scan`: try a rule on saved outputs before trusting it."""

from pathlib import Path
from typing import Annotated

import typer

from stopwhen.cli import bans
from stopwhen.cli.options import FunctionsFile, StopWhen, parse_rule
from stopwhen.errors import RequestError
from stopwhen.rules import Rule, load_functions, rule
from stopwhen.rules.regex import Regex


def scan(
    file: Annotated[
        Path,
        typer.Argument(help="Saved outputs: JSONL, JSON, CSV, TSV or text. - is standard input."),
    ],
    stop_when: StopWhen = None,
    stop_regex: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="A pattern to stop on. Repeatable.")
    ] = None,
    ban: bans.Phrases = None,
    ban_file: bans.Files = None,
    functions: FunctionsFile = None,
    field: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The column, or a path such as choices.0.text, that holds the outputs.",
            show_default="found by its name",
        ),
    ] = None,
    lines: Annotated[
        bool, typer.Option("--lines", help="Take each line of a text file as one output.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Report as JSON.")] = False,
) -> None:
    """Try rules on saved outputs.

    Shows in which rows they fire, where, and how much they would have saved. No model is loaded.
    """
    from stopwhen.cli.replay import scan_file

    if not (stop_when or stop_regex or ban or ban_file):
        raise typer.BadParameter("give a rule to try, such as --stop-when loop")
    named = load_functions(functions) if functions else None
    rules = [parse_rule(text, named) for text in stop_when or ()]
    rules += map(_regex, stop_regex or ())
    rules += filter(None, [bans.ban_of(ban, ban_file)])
    raise typer.Exit(scan_file(file, rule(rules), field=field, lines=lines, as_json=as_json))


def _regex(pattern: str) -> Rule:
    try:
        return Regex(pattern, param="--stop-regex")
    except RequestError as error:
        error.param = "--stop-regex"
        raise
