"""The input's rows as requests, all checked before any work is done."""

from __future__ import annotations

import json
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stopwhen.cli.batch.template import Template
from stopwhen.cli.limits import MAX_FAULTS_LISTED
from stopwhen.cli.records import FileError, Record, fold, read_records, spool
from stopwhen.cli.wording import listed
from stopwhen.errors import RequestError
from stopwhen.generation.defaults import Defaults
from stopwhen.generation.messages import check_messages
from stopwhen.params.catalogue import NAMES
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


class Rows:
    """A private copy on disk of all the rows, so that editing the input cannot disturb a run.

    Attributes:
        timed: Whether any row brings a `max_time`.

    Raises:
        FileError: The file, or some of its rows, cannot be used.
    """

    def __init__(
        self, path: Path, defaults: Defaults, template: Template | None, note: Callable[[str], None]
    ) -> None:
        self._count = 0
        self.timed = False
        names = template.columns if template else _PROMPT_FIELDS
        try:
            records = read_records(path, names, lines=True, note=note, needs_all=bool(template))
            self._file = spool(map(self._pickled, _checked(records, defaults, template, note)))
        except FileError as error:
            raise FileError(f"{path}: {error}") from None

    def _pickled(self, row: Row) -> bytes:
        self._count += 1
        self.timed |= "max_time" in row.params
        try:
            return pickle.dumps(row)
        except RecursionError:
            raise FileError(f"{row.record.place} is nested too deeply") from None

    @property
    def first(self) -> Row:
        return next(iter(self))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def close(self) -> None:
        self._file.close()


def _checked(
    records: Iterable[Record],
    defaults: Defaults,
    template: Template | None,
    note: Callable[[str], None],
) -> Iterator[Row]:
    faults = _Faults()
    unsent = (
        {*_MISLEADING_FIELDS, "messages"} - template.columns if template else _MISLEADING_FIELDS
    )
    misleading: dict[str, None] = {}
    empty: Counter[str] = Counter()
    for record in records:
        try:
            row = _row(record, defaults, template)
        except RequestError as error:
            faults.add(record, error)
            continue
        misleading |= {name: None for name in record.fields if fold(name) in unsent}
        empty.update(map(repr, template.empty_in(record) if template else ()))
        yield row
    if faults.count:
        raise faults.error(rows=record.number)
    if empty:
        note(f"Rows in which a column of the template is empty: {listed(empty)}.")
    if misleading:
        advice = "" if template else ", and its system prompt in messages"
        note(
            f"Copied to the results, but not sent to the model: {', '.join(misleading)}. "
            f"A row's parameters go under params{advice}."
        )


class _Faults:
    """What is wrong with the rows, as one message."""

    def __init__(self) -> None:
        self.count = 0
        self._listed: list[str] = []
        self._causes: set[str] = set()

    def add(self, record: Record, error: RequestError) -> None:
        self.count += 1
        if self.count <= MAX_FAULTS_LISTED:
            place = "" if isinstance(error, FileError) else f"{record.place}: "
            self._listed.append(f"{place}{error}")
            self._causes.add(str(error))

    def error(self, rows: int) -> FileError:
        if self.count == 1:
            return FileError(self._listed[0])
        if self.count == rows and len(self._causes) == 1:
            return FileError(f"none of its {rows:,} rows can be run. In {self._listed[0]}")
        unlisted = self.count - len(self._listed)
        more = [f"and {unlisted:,} more"] if unlisted else []
        heading = f"{self.count:,} of {rows:,} rows cannot be run:"
        return FileError("\n  ".join([heading, *self._listed, *more]))


def _row(record: Record, defaults: Defaults, template: Template | None) -> Row:
    prompt = template.fill(record) if template else _prompt(record)
    if _is_conversation(prompt):
        if not defaults.chat:
            raise RequestError("it has messages, and --raw takes a prompt")
        check_messages(prompt)
    elif isinstance(prompt, list) and all(type(each) is int for each in prompt):
        if defaults.chat:
            raise RequestError("a prompt of token ids needs --raw")
    elif not isinstance(prompt, str):
        raise RequestError(f"the prompt must be text, not {json.dumps(prompt)[:40]}")
    refuse_surrogates(prompt, "prompt")

    is_text = template and "params" in template.columns
    params = None if is_text else _structured(record, "params")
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
                f"it needs a field named prompt or messages; {record.describe_fields()}. "
                "--template makes a prompt of other fields, as in --template '{question}'"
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
