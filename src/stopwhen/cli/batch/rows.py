"""The input's rows as requests, all checked before any work is done."""

from __future__ import annotations

import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stopwhen import grammar
from stopwhen.cli.limits import MAX_FAULTS_LISTED
from stopwhen.cli.records import FileError, Record, fold, read_records
from stopwhen.errors import RequestError
from stopwhen.generation.messages import check_messages
from stopwhen.generation.shape import grammar_of
from stopwhen.params import Functions, Params, merge, parse_params
from stopwhen.params.catalogue import NAMES
from stopwhen.params.stops import rule_of
from stopwhen.params.unicode import refuse_surrogates

_PROMPT_FIELDS = ("prompt", "messages")
#: Fields that look as if they would shape the reply, which only `params` and the prompt do.
_MISLEADING_FIELDS = frozenset({*NAMES, "system", "system_prompt"} - {"model"})


@dataclass(frozen=True)
class Row:
    """A checked row: its text, token ids or messages, and the parameters that it brings."""

    record: Record
    prompt: Any
    params: Mapping[str, Any]


@dataclass(frozen=True)
class Defaults:
    """The parameters that the command line gives every row."""

    params: Mapping[str, Any]
    raw: bool
    functions: Functions | None

    def under(self, overrides: Mapping[str, Any]) -> Params:
        """Return the checked parameters of a row that brings ``overrides``."""
        given = merge(self.params, overrides)
        return parse_params(given, chat=not self.raw, functions=self.functions)

    def check(self, overrides: Mapping[str, Any]) -> None:
        """Raise whatever can be known to be wrong with such a row before there is an engine."""
        params = self.under(overrides)
        rule_of(params)
        if shape := grammar_of(params):
            grammar.check(shape)


class Rows:
    """A private copy on disk of all the rows, so that editing the input cannot disturb a run.

    Raises:
        FileError: The file, or some of its rows, cannot be used.
    """

    def __init__(self, path: Path, defaults: Defaults, note: Callable[[str], None]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - see `close`
        self._count = 0
        try:
            records = read_records(path, _PROMPT_FIELDS, lines=True, note=note)
            for row in _checked(records, defaults, note):
                self._add(row)
        except FileError as error:
            self.close()
            raise FileError(f"{path}: {error}") from None

    def _add(self, row: Row) -> None:
        try:
            pickle.dump(row, self._file)
        except RecursionError:
            raise FileError(f"{row.record.place} is nested too deeply") from None
        except OSError as error:
            raise FileError(f"it cannot be copied to the temporary folder ({error})") from error
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def close(self) -> None:
        self._file.close()


def _checked(
    records: Iterable[Record], defaults: Defaults, note: Callable[[str], None]
) -> Iterator[Row]:
    faults: list[str] = []
    faulty = passed = 0
    misleading: dict[str, None] = {}
    for record in records:
        try:
            row = _row(record, defaults)
        except RequestError as error:
            faulty += 1
            if faulty <= MAX_FAULTS_LISTED:
                faults.append(
                    str(error) if isinstance(error, FileError) else f"{record.place}: {error}"
                )
            continue
        if isinstance(record.value, dict):
            misleading |= {name: None for name in record.value if fold(name) in _MISLEADING_FIELDS}
        passed += 1
        yield row
    if faulty > 1:
        more = [f"and {faulty - len(faults):,} more"] * (faulty > len(faults))
        heading = f"{faulty:,} of {faulty + passed:,} rows cannot be run:"
        raise FileError("\n  ".join([heading, *faults, *more]))
    if faults:
        raise FileError(faults[0])
    if misleading:
        note(
            f"Copied to the results, but not sent to the model: {', '.join(misleading)}. "
            "A row's parameters go under params, and its system prompt in messages."
        )


def _row(record: Record, defaults: Defaults) -> Row:
    prompt = _prompt(record)
    if _is_conversation(prompt):
        if defaults.raw:
            raise RequestError("it has messages, and --raw takes a prompt")
        check_messages(prompt)
    elif isinstance(prompt, list) and all(type(each) is int for each in prompt):
        if not defaults.raw:
            raise RequestError("a prompt of token ids needs --raw")
    elif not isinstance(prompt, str):
        raise RequestError(f"the prompt must be text, not {json.dumps(prompt)[:40]}")
    refuse_surrogates(prompt, "prompt")

    params = _structured(record, "params")
    if _is_blank(params):
        params = {}
    if not isinstance(params, dict):
        raise RequestError('must be an object, such as {"max_tokens": 50}', param="params")
    if params:
        defaults.check(params)
    return Row(record, prompt, params)


def _prompt(record: Record) -> Any:
    if isinstance(record.value, dict):
        prompt, messages = record.get("prompt"), _structured(record, "messages")
    else:
        prompt, messages = record.value, None
    if _is_blank(messages):
        if not _is_blank(prompt):
            return prompt
        if isinstance(record.value, dict) and not any(
            fold(key) in _PROMPT_FIELDS for key in record.value
        ):
            raise RequestError(
                f"it needs a field named prompt or messages; {record.describe_fields()}"
            )
        raise RequestError(f"the prompt is empty, in {json.dumps(record.value)[:100]}")
    if not _is_blank(prompt):
        raise RequestError("it has both a prompt and messages; keep one")
    if not _is_conversation(messages):
        raise RequestError('must be a list of {"role": ..., "content": ...}', param="messages")
    return messages


def _structured(record: Record, name: str) -> Any:
    """Return a field that a table can hold only as JSON text."""
    value = record.get(name)
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"is not valid JSON ({error})", param=name) from None


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value == []


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
