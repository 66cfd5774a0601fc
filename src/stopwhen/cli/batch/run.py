"""A batch run from start to finish."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import MofNCompleteColumn, Progress

from stopwhen.cli.batch import result_line
from stopwhen.cli.batch.endings import ending_of
from stopwhen.cli.batch.ordered import map_in_order
from stopwhen.cli.batch.results import Results, locked
from stopwhen.cli.batch.rows import Row, Rows
from stopwhen.cli.batch.table import check_table, write_table
from stopwhen.cli.batch.tally import Tally
from stopwhen.cli.batch.template import Template
from stopwhen.cli.printable import Lines, shortened
from stopwhen.cli.records import FileError
from stopwhen.errors import RequestError, StopwhenError
from stopwhen.generation.defaults import Defaults
from stopwhen.params import Functions
from stopwhen.rules import Rule

if TYPE_CHECKING:
    from stopwhen.generation.async_llm import AsyncLLM
    from stopwhen.generation.batches import Batch

_LONGEST_PROMPT_SHOWN = 200
_INTERRUPTED = 130


def run_batch(
    input: Path,
    output: Path,
    *,
    open_llm: Callable[[], AsyncLLM],
    settings: Mapping[str, object],
    params: Mapping[str, object],
    raw: bool,
    concurrency: int | None = None,
    functions: Functions | None = None,
    ban: Rule | None = None,
    template: str | None = None,
    table: Path | None = None,
) -> int:
    """Answer the rows of ``input`` that ``output`` has no reply for yet.

    Args:
        input: A file of prompts.
        output: The JSONL file of results.
        open_llm: Called once all is checked, if there is work to do.
        settings: What else the replies depend on, such as the model. They are copied into every
            line, and a resumed run has to have the same.
        params: Parameters for every row, as JSON values. These too have to stay the same.
        raw: Whether to complete the prompts, rather than chat.
        concurrency: How many rows to run at once, if not as many as suit the engine.
        functions: The stop functions that rules may name.
        ban: A rule for every row, beside whichever others it has.
        template: What makes a prompt of a row's columns.
        table: The CSV file to write once every row has been run.

    Returns:
        The exit status: 0, or 1 if a row failed, or 130 after Ctrl-C.

    Raises:
        StopwhenError: A file or a parameter cannot be used, or the model cannot be loaded.
    """
    if concurrency is not None and concurrency < 1:
        raise RequestError("must be at least 1", param="concurrency")
    screen = Lines(stderr=True)
    _check_files(input, output, table, screen.say)
    defaults = Defaults(params, chat=not raw, functions=functions, ban=ban)
    defaults.check({})
    described = result_line.describe({**settings, "template": template}, defaults)
    maker = None if template is None else Template(template)
    with closing(Rows(input, defaults, maker, screen.say)) as rows:
        if maker:
            screen.say(f"The first prompt: {shortened(rows.first.prompt, _LONGEST_PROMPT_SHOWN)}")
        run = _Run(rows, defaults, described, Tally(), screen)
        try:
            with locked(output):
                results = run.resume(output)
                if run.tally.rows < len(rows):
                    # Loading blocks, so inside the event loop it would be deaf to Ctrl-C.
                    asyncio.run(run.finish(results, open_llm(), concurrency))
                run.tally.show(screen, output)
                if table:
                    write_table(table, rows, results, defaults, screen.say)
        except KeyboardInterrupt:
            screen.say("Interrupted. The same command resumes the run.")
            return _INTERRUPTED
        except FileError as error:
            raise FileError(f"{output}: {error}") from None
        except OSError as error:
            raise StopwhenError(f"could not write the results to {output}: {error}") from error
    return int(run.tally.failed > 0)


def _check_files(
    input: Path, output: Path, table: Path | None, note: Callable[[str], None]
) -> None:
    if _is_same(output, input):
        raise FileError(f"{output} is the input; give the results a file of their own")
    if table:
        for other, role in ((input, "input"), (output, "output")):
            if _is_same(table, other):
                raise FileError(f"{table} is the {role}; give the table a file of its own")
        check_table(table)
    if output.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        note(
            f"warning: {output} will hold JSON lines, whatever its name says. For a spreadsheet, "
            "give --output FILE.jsonl --table FILE.csv"
        )


def _is_same(written: Path, other: Path) -> bool:
    """Whether two names lead to one file, which may not exist yet, or may be standard input."""
    try:
        return written.samefile("/dev/stdin" if str(other) == "-" else other)
    except OSError:
        return os.path.realpath(written) == os.path.realpath(other)


@dataclass
class _Run:
    rows: Rows
    defaults: Defaults
    settings: Mapping[str, Any]
    tally: Tally
    screen: Lines

    def resume(self, output: Path) -> Results:
        def count(result: Mapping[str, Any], row: Row) -> None:
            self.tally.add(result, ending_of(result, row, self.defaults))

        results = Results(output)
        results.resume(self.rows, self.settings, count)
        if self.tally.rows:
            self.screen.say(f"Resuming: {self.tally.rows:,} of {len(self.rows):,} rows are done.")
        return results

    async def finish(self, results: Results, llm: AsyncLLM, concurrency: int | None) -> None:
        console = self.screen.console
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        progress = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        )
        bar = progress.add_task("Rows", total=len(self.rows), completed=self.tally.rows)

        async def line_for(row: Row | bytes) -> bytes:
            if isinstance(row, bytes):
                return row
            outcome = await _ask(batch, row)
            ending = partial(ending_of, outcome, row, self.defaults)
            # After a rule, the whole reply may have to be held against a grammar.
            phrase = await asyncio.to_thread(ending) if outcome["stopped_by"] else ending()
            self.tally.add({"row": row.record.number, **outcome}, phrase)
            failed = f", {self.tally.failed:,} failed" if self.tally.failed else ""
            progress.update(bar, advance=1, description=f"Rows{failed}")
            return result_line.encode(row.record, outcome, self.settings)

        async with llm:
            batch = await llm._batch(self.defaults)
            at_once = concurrency or batch.rows_at_once(timed=self.rows.timed)
            with results.writing() as write, progress:
                await map_in_order(line_for, results.outstanding(self.rows), write, at_once)


async def _ask(batch: Batch, row: Row) -> dict[str, Any]:
    try:
        reply = await batch.answer(row.prompt, row.params)
    except Exception as error:  # Not even a bug of ours should cost the other rows their run.
        return result_line.failure(StopwhenError(f"{type(error).__name__}: {error}"))
    return result_line.failure(reply.error) if reply.error else reply.to_json()
