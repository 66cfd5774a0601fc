"""A streaming parser from the text of tool calls, in any format, to deltas of JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from stopwhen.formats.calls import CallDelta, Tags, Toolset
from stopwhen.formats.limits import MAX_WORD_LENGTH
from stopwhen.formats.markup import KEY, NAME, Match, atoms, match
from stopwhen.formats.scanner import Malformed, ValueScanner
from stopwhen.formats.schemas import Schema, branches, fits, parameters

_T = TypeVar("_T")
_Parsing: TypeAlias = Generator[None, None, _T]


class CallParser(ValueScanner):
    """Reads one run of calls, from its opening to its closing.

    Args:
        index: That of its first call.

    Attributes:
        index: That of the next call.
        state: `whole` once the closing has been read, and `malformed` if the text is no call.
    """

    def __init__(self, tools: Toolset, index: int = 0) -> None:
        super().__init__()
        self.index = index
        self.state = "reading"
        self._tools = tools
        self._deltas: list[CallDelta] = []
        self._parsing = self._calls()

    def read(self, text: str, start: int, *, final: bool) -> tuple[int, list[CallDelta]]:
        """Read on from `start`. Return where the unread text begins, and the deltas."""
        self.text, self.at, self.final = text, start, final
        try:
            next(self._parsing)
        except StopIteration:
            self.state = "whole"
        except Malformed:
            self.state = "malformed"
        self._send_arguments()
        deltas, self._deltas = self._deltas, []
        return self.at, deltas

    def _send_arguments(self) -> None:
        if arguments := "".join(self.output):
            self._deltas.append(CallDelta(self.index - 1, arguments))
        self.output.clear()

    def _calls(self) -> _Parsing[None]:
        form = self._tools.format
        onward = [form.between + NAME + each for each in form.middles if form.between is not None]
        found = yield from self._markup(form.headers)
        while found.pattern != form.closing:
            name = found.word
            if name not in self._tools.schemas:
                raise Malformed
            self._send_arguments()
            self._deltas.append(CallDelta(self.index, id=form.new_id(), name=name))
            self.index += 1
            yield from self._tagged(name, form.tags) if form.tags else self.value('"')
            found = yield from self._markup([*onward, form.closing])
        for atom in atoms(form.ending):
            if not (atom.isspace() or (yield from self._optional([atom]))):
                break

    def _tagged(self, name: str, tags: Tags) -> _Parsing[None]:
        form, root = self._tools.format, self._tools.schemas[name]
        named, _, others = parameters(root)
        keys = [tags.opener + KEY + infix for infix in dict.fromkeys(tags.infixes)]
        onward = [tags.closer + tags.separator + key for key in keys]
        ends = (tags.empty, tags.closer + tags.end)
        # Some templates leave the quotes inside a string unescaped, so what follows one decides.
        odd_keys = [key for key in named if not re.fullmatch(r"\w+", key, re.ASCII)]
        followers = [onward[0].replace(KEY, key) for key in (NAME, *odd_keys)]
        followers += [ends[1] + each for each in (form.closing, (form.between or "") + NAME)]

        self.output.append("{")
        found = yield from self._markup([tags.empty], [tags.lead + key for key in keys])
        while found.pattern not in ends:
            self.output.append(json.dumps(found.word, ensure_ascii=False) + ": ")
            options = branches(named.get(found.word, others), root)
            rivals = [each for each in options if each["type"] != "string"]
            is_text = len(rivals) < len(options)
            if tags.is_typed:
                is_text, rivals = found.pattern.endswith(tags.infix("string")), []
            if not (tags.raw and is_text):
                yield from self.value(tags.quote, () if tags.raw else followers)
            else:
                yield from self._raw(tags, rivals, root)
            found = yield from self._markup([ends[1]], onward)
            self.output.append("" if found.pattern in ends else ", ")
        self.output.append("}")

    def _raw(self, tags: Tags, rivals: list[Schema], root: Schema) -> _Parsing[None]:
        """Read a string that has no quotes, unless it spells a value that fits a rival schema."""
        opener, closer = tags.wrapper
        wrapped = bool(opener) and (yield from self.skip(opener))
        kinds = {each["type"] for each in rivals}
        if kinds and not wrapped and (yield from self._may_be(kinds, tags)):
            parts: list[str] = []
            yield from self.until(tags.terminators, parts.append)
            self.output.append(_typed("".join(parts), rivals, root, tags.quote))
            return
        self.output.append('"')
        terminators = [closer + each for each in tags.terminators if wrapped] + tags.terminators
        yield from self.until(terminators, self.write_escaped)
        self.output.append('"')
        if wrapped:
            yield from self.skip(closer)

    def _may_be(self, kinds: set[str], tags: Tags) -> _Parsing[bool]:
        """Whether a raw value may be of one of the kinds. A long text is no scalar."""
        while kinds.isdisjoint(("array", "object")):
            ahead = self.text[self.at : self.at + MAX_WORD_LENGTH]
            if any(each in ahead for each in tags.terminators):
                break
            if self.final or len(ahead) == MAX_WORD_LENGTH:
                return False
            yield
        return True

    def _markup(self, *choices: Sequence[str]) -> _Parsing[Match]:
        """Read a pattern from the first of the lists that has one which fits."""
        for patterns in choices:
            if found := (yield from self._optional(patterns)):
                return found
        raise Malformed

    def _optional(self, patterns: Sequence[str]) -> _Parsing[Match | None]:
        while True:
            whole, begun = match(patterns, self.text, self.at)
            end = whole.end if whole else self.at
            if not begun or (self.final and not self.text[end:].strip()):
                self.at = end
                return whole
            yield


def _typed(text: str, rivals: list[Schema], root: Schema, quote: str) -> str:
    """As JSON: the value that a text spells, if that fits one of the schemas, or else the text."""
    scanner = ValueScanner(text.strip(), final=True)
    try:
        if next(scanner.value(quote), "done") and scanner.at == len(scanner.text):
            spelt = "".join(scanner.output)
            if fits(json.loads(spelt), {"anyOf": rivals}, root):
                return spelt
    except (Malformed, ValueError, RecursionError):
        pass
    return json.dumps(text, ensure_ascii=False)
