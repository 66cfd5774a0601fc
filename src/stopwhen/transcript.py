"""The text of one choice with its tokens, under one kind of offset."""

from __future__ import annotations

import io
import marshal
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, NamedTuple


@dataclass(frozen=True, slots=True)
class Logprob:
    """A token, with the log probability that the model gave it before any sampler ran.

    Attributes:
        bytes: The token exactly, which may be part of a character.
        logprob: None for the first token of a prompt.
        top: The likeliest tokens at this place, best first.
    """

    token: str
    bytes: bytes
    logprob: float | None
    id: int | None = None
    top: Sequence[Logprob] = ()


class Alternatives(Sequence[Logprob]):
    """A token's `top`, kept as one string of bytes and unpacked whenever it is read.

    As objects, a reply's million alternatives would take 275 MB, and stop every thread for a fifth
    of a second at each full collection.

    Args:
        rows: The `token`, `bytes`, `logprob` and `id` of each.
    """

    __slots__ = ("_count", "_packed")

    def __init__(self, rows: list[tuple[str, bytes, float | None, int | None]]) -> None:
        self._count, self._packed = len(rows), marshal.dumps(rows)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Logprob]:
        return starmap(Logprob, marshal.loads(self._packed))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __eq__(self, other: object) -> bool:
        return list(self) == other

    def __repr__(self) -> str:
        return repr(list(self))


class TokenSpan(NamedTuple):
    """The tokens that spell the characters from `start` to `end`."""

    start: int
    end: int
    ids: Sequence[int]


@dataclass(slots=True)
class _Entry:
    """One token, or several that came together. `whole` is false once its end has been cut."""

    start: int
    end: int
    ids: Sequence[int]
    logprobs: Sequence[Logprob]
    whole: bool = True
    mid_character: bool = False
    hidden: bool = False


class _Run(NamedTuple):
    """Entries of whole tokens that follow one another, and all their ids."""

    entries: list[_Entry]
    ids: list[int]

    def span(self) -> TokenSpan | None:
        count = len(self.ids)
        for last in reversed(self.entries):
            if last.start < last.end:
                return TokenSpan(self.entries[0].start, last.end, self.ids[:count])
            count -= len(last.ids)  # The rest of its character is gone.
        return None


class Transcript:
    """Everything that a choice has written and kept. Offsets count its characters, markup included.

    Args:
        keeps_boundaries: Whether to note where each text begins, even if it has no ids.

    Attributes:
        length: How many characters it has.
    """

    def __init__(self, *, keeps_boundaries: bool = False) -> None:
        self.length = 0
        self._keeps_boundaries = keeps_boundaries
        self._text = io.StringIO()
        self._entries: list[_Entry] = []
        self._taken = 0
        self._runs: list[_Run] = []  # `spans` keeps them, so that it goes over no entry twice.
        self._in_runs = 0
        self._spans: list[TokenSpan | None] = []  # Those of the first runs, which are unchanged.
        self._space: int | None = None  # The offset of a space that `drop_cut_token` has left.
        self._passed: _Entry | None = None  # Tokens that are passed on in a row share one entry.
        self._passed_ids: list[int] = []

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def is_taken(self) -> bool:
        """Whether every token has been handed over."""
        return self._taken == len(self._entries)

    def append(
        self,
        text: str,
        ids: Sequence[int] = (),
        logprobs: Sequence[Logprob] = (),
        mid_character: bool = False,
    ) -> None:
        """Add text, with the tokens that spell it if they are known."""
        start = self.length
        self.length += self._text.write(text)
        if len(logprobs) > 1 and sum(len(each.bytes) for each in logprobs) == len(text.encode()):
            # A server sent several tokens at once, and their logprobs show where each one ends.
            first, spelt = start, b""
            for index, logprob in enumerate(logprobs):
                spelt += logprob.bytes
                end = first + len(spelt.decode(errors="ignore"))
                split = end - first < len(spelt.decode(errors="replace"))
                self._add(_Entry(start, end, ids[index : index + 1], [logprob], True, split))
                start = end
                if not split:
                    first, spelt = end, b""
        elif ids or logprobs or (text and self._keeps_boundaries):
            self._add(_Entry(start, self.length, ids, logprobs, True, mid_character))

    def pass_on(self, text: str, ids: Sequence[int]) -> None:
        """Add text whose tokens are handed over at once. All before them must have been taken."""
        start = self.length
        self.length += self._text.write(text)
        if not ids:
            return
        if (passed := self._passed) and passed.end == start and passed is self._entries[-1]:
            passed.end = self.length
            self._passed_ids += ids
        else:
            self._passed_ids = [*ids]
            self._passed = _Entry(start, self.length, self._passed_ids, ())
            self._entries.append(self._passed)
            self._taken += 1

    def _add(self, entry: _Entry) -> None:
        if self._space is not None:
            # Token healing has the model write that space again, as the beginning of this token.
            if self._space == entry.start - 1:
                entry.start -= 1
                entry.logprobs = [
                    *(_with_space(each) for each in entry.logprobs[:1]),
                    *entry.logprobs[1:],
                ]
            self._space = None
        self._entries.append(entry)

    def truncate(self, offset: int) -> None:
        """Forget what follows `offset`. A token that spans it is kept, for its first part."""
        self.length = self._text.seek(offset)
        self._text.truncate()
        self._passed = None
        entries, runs = self._entries, self._runs
        while runs and ((last := runs[-1].entries[-1]).start >= offset or last.end > offset):
            del runs[-1].entries[-1], runs[-1].ids[-len(last.ids) :]
            if not runs[-1].entries:
                runs.pop()
        while entries and entries[-1].start >= offset:
            entries.pop()
        self._taken = min(self._taken, len(entries))
        self._in_runs = min(self._in_runs, len(entries))
        del self._spans[max(0, len(runs) - 1) :]
        if entries and (last := entries[-1]).end > offset:
            if len(last.logprobs) == 1 and len(last.logprobs[0].token) == last.end - last.start:
                kept = last.logprobs[0].token[: offset - last.start]
                last.logprobs = [replace(last.logprobs[0], token=kept, bytes=kept.encode())]
            last.end, last.whole = offset, False

    def drop_cut_token(self, *, heals: bool = False) -> str:
        """Take out the token that `truncate` has just cut, and return what was left of its text.

        Args:
            heals: Whether a space that is all that was left stays, for the next token to spell.
        """
        entries = self._entries
        if len(entries) == self._taken or entries[-1].whole or entries[-1].end < self.length:
            return ""
        start = self.boundary(entries[-1].start)
        rest = self.text[start:]
        self.truncate(start)
        if not (heals and rest == " "):
            return rest
        self._space = start
        self.length += self._text.write(rest)
        return ""

    def hide(self, start: int, end: int) -> None:
        """Keep the tokens of a stretch for the model to go on from, but never hand them over."""
        for entry in self._entries[self._taken :]:
            entry.hidden |= entry.start < end and start < entry.end + entry.mid_character

    def take(self, offset: int | None = None) -> tuple[list[int], list[Logprob]]:
        """Hand over, once, the tokens that end by `offset`, or all of them.

        A token without text, such as the first half of a character, waits for the next.
        """
        ids: list[int] = []
        logprobs: list[Logprob] = []
        entries, index = self._entries, self._taken
        while index < len(entries) and (offset is None or entries[index].end <= offset):
            index += 1
        if offset is not None:
            while index > self._taken and entries[index - 1].start == entries[index - 1].end:
                index -= 1
        for entry in entries[self._taken : index]:
            if not entry.hidden:
                ids += entry.ids
                logprobs += entry.logprobs
            entry.logprobs = ()  # A long stream need not keep them.
        self._taken = index
        return ids, logprobs

    def boundary(self, offset: int, back: int = 0) -> int:
        """Where the token that spans `offset` begins, or else `offset`; or `back` tokens before.

        It is between two characters' tokens, and not in tokens that have been taken.
        """
        entries, first = self._entries, self._taken
        spanning = bisect_right(entries, offset, first, key=lambda entry: entry.end)
        index = max(first, spanning - back)
        while index > first and entries[index - 1].mid_character:
            index -= 1
        return min(offset, entries[index].start) if index < len(entries) else offset

    def spans(self) -> list[TokenSpan]:
        """Each unbroken run of whole tokens, from which a model can go on exactly where it was."""
        runs, spans = self._runs, self._spans
        for entry in self._entries[self._in_runs :]:
            if entry.ids and entry.whole:
                if not runs or runs[-1].entries[-1].end != entry.start:
                    runs.append(_Run([], []))
                runs[-1].entries.append(entry)
                runs[-1].ids.extend(entry.ids)
        self._in_runs, self._passed = len(self._entries), None
        spans += (run.span() for run in runs[len(spans) : -1])
        return list(filter(None, [*spans, runs[-1].span()])) if runs else []


def _with_space(logprob: Logprob) -> Logprob:
    return replace(logprob, token=" " + logprob.token, bytes=b" " + logprob.bytes)
