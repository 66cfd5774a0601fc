"""Find the model's output in each row of a file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stopwhen.cli.limits import MAX_ROWS_SAMPLED
from stopwhen.cli.records import FileError, Record, fold, read_records
from stopwhen.formats import THINK, Splitter, place_after

#: Where outputs are kept, likeliest first. Two from one group are a choice left to the user.
_USUAL_FIELDS = (
    ("output", "completion", "response", "reply", "generation", "generated_text", "model_output"),
    ("response.body.choices.0.message.content", "response.body.choices.0.text"),  # Batch API
    ("text", "content", "answer", "prediction"),
    ("choices.0.message.content", "choices.0.text", "message.content"),
    ("messages",),
)
_FINISH_REASON_FIELDS = (
    "finish_reason",
    "choices.0.finish_reason",
    "response.body.choices.0.finish_reason",
)
_PARTS = ("reasoning", "answer")
_NOT_OUTPUTS = ("prompt", "input", "instruction", "question", "system", "model", "id")


@dataclass(frozen=True)
class Output:
    """One row's reply, without the markup of its thinking.

    Attributes:
        answer: None if the row has no text.
        is_cut: Whether the row says that it ran out of tokens, so that the model did not end it.
    """

    record: Record
    answer: str | None
    reasoning: str = ""
    prompt: str = ""
    is_cut: bool = False

    @property
    def length(self) -> int:
        return len(self.reasoning) + len(self.answer or "")


def read_outputs(
    path: Path, field: str | None, *, lines: bool, note: Callable[[str], None]
) -> tuple[str | None, Iterator[Output]]:
    """Return the field that is read, None if rows are bare text, and each row's output."""
    fields = [field] if field else list(chain(*_USUAL_FIELDS))
    names = {fold(name) for each in fields for name in (each, _steps(each)[0])}
    records = read_records(path, names, lines=lines, note=note)
    sample = list(islice(records, MAX_ROWS_SAMPLED))
    if field and not _present([field], sample):
        raise FileError(
            f"no text was found in the field {field!r}. "
            f"In {sample[0].place}, {sample[0].describe_fields()}"
        )
    if not field and not any(_output(record, None).answer for record in sample):
        field = _find_field(sample)
    return field, (_output(record, field) for record in chain(sample, records))


def _find_field(sample: list[Record]) -> str:
    for group in (*_USUAL_FIELDS, _other_fields(sample[0])):
        match _present(group, sample):
            case [only]:
                return only
            case [_, *_] as several:
                choices = " or ".join(map(repr, several[:12]))
                raise FileError(f"the outputs may be in {choices}; name one with --field")
    raise FileError(
        f"no field looks like a model's output. In {sample[0].place}, "
        f"{sample[0].describe_fields()}; name one with --field"
    )


def _other_fields(record: Record) -> list[str]:
    """Fields of words, under names that are not the first row of a table without a header."""
    fields = record.value.items() if isinstance(record.value, dict) else ()
    return [
        name
        for name, value in fields
        if name.isidentifier() and fold(name) not in _NOT_OUTPUTS
        if isinstance(value, str) and any(map(str.isalpha, value))
    ]


def _present(fields: Iterable[str], sample: list[Record]) -> list[str]:
    def has_text(field: str) -> bool:
        outputs = (_output(record, field) for record in sample)
        return any(output.answer is not None and output.length for output in outputs)

    return list(filter(has_text, fields))


def _output(record: Record, field: str | None) -> Output:
    holder, value = _follow(record, field) if field else (record, record.value)
    if isinstance(value, list):
        replies = [each for each in value if type(each) is dict and each.get("role") == "assistant"]
        if replies:
            holder, value = replace(record, value=replies[-1]), replies[-1].get("content")
    answer = _text(value)
    beside = holder.get("reasoning_content") or holder.get("reasoning")
    reasoning = beside if isinstance(beside, str) and beside is not value else ""
    prompt = _text(record.get("prompt") or _follow(record, "input.prompt")[1])
    splitter = Splitter(THINK, "opening" if reasoning else place_after(prompt or "", THINK))
    pieces = splitter.feed(answer or "", reasoning=reasoning) + splitter.flush()
    reasoning, text = ("".join(p.text for p in pieces if p.kind == kind) for kind in _PARTS)
    is_cut = any(_follow(record, each)[1] == "length" for each in _FINISH_REASON_FIELDS)
    return Output(record, None if answer is None else text, reasoning, prompt or "", is_cut)


def _follow(record: Record, field: str) -> tuple[Record, Any]:
    """Return the value at ``a.0.b``, and the object that holds it."""
    if (value := record.get(field)) is not None:
        return record, value
    holder, value = record, record.value
    for step in _steps(field):
        holder = replace(record, value=value)
        if isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            value = holder.get(step)
    return holder, value


def _steps(field: str) -> list[str]:
    return field.replace("]", "").replace("[", ".").split(".")


def _text(value: Any) -> str | None:
    """Return a string, or the text of OpenAI's content parts."""
    if isinstance(value, list) and value and all(isinstance(part, dict) for part in value):
        return "".join(part["text"] for part in value if isinstance(part.get("text"), str)) or None
    return value if isinstance(value, str) else None
