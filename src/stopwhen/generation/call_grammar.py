"""The grammar that holds a model's tool calls to its format and to the tools' schemas."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from stopwhen.formats import CallFormat
from stopwhen.formats.markup import ID, INDEX, NAME, atoms, common_prefix
from stopwhen.grammar import Arguments, Chain, Grammar, OneOf, Part, Regex, Repeat

_SLOTS = {
    ID: Regex("[A-Za-z0-9_-]{1,40}", param="tools"),
    INDEX: Regex("[0-9]{1,4}", param="tools"),
}


def call_grammar(
    form: CallFormat, tools: Mapping[str, Arguments], *, parallel: bool, rethinking: str = ""
) -> Grammar:
    """One call or, if they may be parallel, several.

    Args:
        rethinking: The markup with which the model may go back to thinking, between calls.
    """
    call = _any_call(form.middles, tools)
    parts: list[Part] = [OneOf([_markup(opening) for opening in form.openings]), call]
    endings = [_any_beginning(atoms(form.ending))]
    if parallel and form.between is not None:
        end = common_prefix(form.between, form.closing)
        between = Chain([_loose(end), _optional("\n"), _markup(form.between.removeprefix(end))])
        parts.append(_optional(Repeat(Chain([between, call]))))
        endings += [Chain([_optional("\n"), rethinking])] if rethinking else []
    return Chain([*parts, _loose(form.closing), OneOf(endings)])


def _any_call(middles: Sequence[str], tools: Mapping[str, Arguments]) -> Part:
    return OneOf(
        [
            Chain([name, OneOf([_markup(each.replace(NAME, name)) for each in middles]), arguments])
            for name, arguments in tools.items()
        ]
    )


def _markup(pattern: str) -> Part:
    return Chain([_SLOTS.get(part, part) for part in re.split(f"([{ID}{INDEX}])", pattern)])


def _loose(pattern: str) -> Part:
    """Markup whose line breaks may be left out."""
    parts = re.split(r"(\n\s*)", pattern)
    return Chain([_optional(each) if each.isspace() else _markup(each) for each in parts])


def _any_beginning(parts: Sequence[str]) -> Part:
    """The reply may end after any of them, since only the vocabulary knows the end token."""
    return _optional(Chain([parts[0], _any_beginning(parts[1:])])) if parts else ""


def _optional(part: Part) -> Part:
    return OneOf(["", part])
