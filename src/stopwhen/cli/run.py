"""`stopwhen run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stopwhen.cli import bans, options
from stopwhen.rules import load_functions

if TYPE_CHECKING:
    from stopwhen.engines import EngineOptions


@options.with_engine_flags
def run(
    prompt: Annotated[
        str | None, typer.Argument(help="What to ask. - reads it from standard input.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, rather than chat.")
    ] = False,
    stop_when: options.StopWhen = None,
    ban: bans.Phrases = None,
    ban_file: bans.Files = None,
    functions: options.FunctionsFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole reply as JSON.")] = False,
    input: Annotated[
        Path | None, typer.Option(help="A file of prompts: JSONL, JSON, CSV, TSV or text.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="The JSONL file for the replies. A rerun resumes it.")
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(help="Each row's prompt, with {column} for its values; or @FILE."),
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(help="Also write a CSV file: the input, and each text, answer and ending."),
    ] = None,
    model: options.Model = None,
    engine: options.Engine = None,
    *,
    engine_options: "EngineOptions",
    flags: dict[str, Any],
) -> None:
    """Answer a prompt, or a file of prompts.

    Every request parameter is a flag. Repeat one for a list; give @FILE for a grammar or JSON.
    """
    from stopwhen.cli.flags import parameters_from, text_of
    from stopwhen.engines.options import DEFAULT_PARALLEL, template_source
    from stopwhen.generation.async_llm import AsyncLLM
    from stopwhen.models import DEFAULT_MODEL

    if (prompt is None) == (input is None):
        raise typer.BadParameter("give either a prompt or --input")
    if (input is None) != (output is None):
        raise typer.BadParameter("--input and --output go together: a run resumes from its output")
    if input is None and (template is not None or table):
        raise typer.BadParameter("--template and --table are for a file of prompts; give --input")
    if template and template.startswith("@") and "{" not in template:
        template = text_of(template, "--template").removesuffix("\n")
    params = parameters_from(flags)
    named = load_functions(functions) if functions else {}
    if rules := [options.rule_json(text) for text in stop_when or ()]:
        params["stop_when"] = rules if len(rules) > 1 else rules[0]
    banned = bans.ban_of(ban, ban_file)
    remote = "://" in (engine or "")

    def open_llm() -> AsyncLLM:
        return AsyncLLM(model, engine=engine, **engine_options)

    if input and output:
        from stopwhen.cli.batch import run_batch

        settings = {
            "model": model if remote else model or DEFAULT_MODEL,
            "engine": engine,
            "context": engine_options.get("context"),
            "tokenizer": engine_options.get("tokenizer"),
            "chat_template": template_source(engine_options),
            "opens_thinking": engine_options.get("opens_thinking"),
        }
        status = run_batch(
            input,
            output,
            open_llm=open_llm,
            settings={name: value for name, value in settings.items() if value},
            params=params,
            raw=raw,
            functions=named,
            ban=banned,
            template=template,
            table=table,
        )
        raise typer.Exit(status)

    from stopwhen.cli.single import answer
    from stopwhen.generation.defaults import Defaults
    from stopwhen.params.vote import choices_at_once

    defaults = Defaults(params, chat=not raw, functions=named, ban=banned)
    if not remote:
        at_once = choices_at_once(defaults.params)
        engine_options.setdefault("parallel", min(at_once, DEFAULT_PARALLEL))
    text = sys.stdin.read() if prompt == "-" else prompt or ""
    answer(text, open_llm, defaults, as_json=as_json)
