"""The edits that rules make to a choice: going back, and writing on the model's behalf."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial

from stopwhen.formats import Splitter
from stopwhen.generation.backtracking import Backtracker
from stopwhen.generation.commands import Event, GoBack, Insert, Spell
from stopwhen.generation.replies import Action
from stopwhen.rules import StoppedBy, calling
from stopwhen.rules.base import Insertion, check_insert
from stopwhen.rules.loop import Loop
from stopwhen.rules.named_functions import label_of
from stopwhen.rules.options import Resolved
from stopwhen.rules.watching.queries import Query
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Logprob, Transcript


class Editor:
    """Keeps a choice's reader, splitter and transcript in step through each edit.

    Args:
        scored: Whether tokens need logprobs.

    Attributes:
        actions: What the rules have done to the text that is still there.
        inserted: Where in the transcript each inserted text begins and ends.
    """

    def __init__(
        self, reader: Reader, splitter: Splitter, transcript: Transcript, *, scored: bool
    ) -> None:
        self.backtracker = Backtracker(reader, transcript)
        self.inserted: list[tuple[int, int]] = []
        self._reader = reader
        self._splitter = splitter
        self._transcript = transcript
        self._scored = scored
        self._actions: list[tuple[int, Action]] = []  # Each with the offset at which it begins.

    @property
    def actions(self) -> list[Action]:
        return [action for _, action in self._actions]

    def retry(self) -> Generator[Event, None, bool]:
        """Go back from the reader's hit, and return whether there was anywhere to go."""
        reader, hit = self._reader, self._reader.hit
        assert hit
        if is_loop := isinstance(hit.leaf.rule, Loop):
            # It has no one token at fault, so the engine is told of the whole of it.
            offset = reader.way_back(reader.offset_of(hit.cut))
            discarded = self._transcript.text[offset : reader.text_end]
            yield GoBack("" if reader.part == "reasoning" else discarded)
        elif (place := self.backtracker.rule_out_hit()) is not None:
            offset = place
            yield GoBack()
        else:
            return False
        yield from self._go_back(offset)
        self._note(hit.leaf, "retry", "")
        yield from self._spell("", heals=is_loop)
        return True

    def write(self) -> Generator[Event, None, bool]:
        """Insert at the reader's hit, and return whether no other rule has fired there first."""
        reader, hit, match = self._reader, self._reader.hit, self._reader.stopped_by
        assert hit and match
        yield Insert()
        yield from self._go_back(
            reader.way_back(reader.offset_of(hit.end if hit.leaf.keep else hit.cut))
        )
        texts: list[str] = []
        if not reader.hit:
            yield _query(hit.leaf.insert or "", match, texts.append)
            self._note(hit.leaf, hit.leaf.action, texts[0])
        yield from self.insert("".join(texts), hit.writer)
        return bool(texts)

    def insert(self, text: str, writer: int | None = None) -> Iterator[Event]:
        """Add text at the end of the present part. None of it is markup, whatever it spells."""
        reader = self._reader
        self.inserted.append((reader.offset, reader.offset + len(text)))
        yield from self._spell(text)
        yield from reader.insert(text, writer)
        self._splitter.go_back(reader.part, reader.text(whole=True))

    def cut(self) -> Iterator[Event]:
        """End the transcript with the safe text. If the rest was a fault, no id shows it."""
        reader = self._reader
        self._truncate(reader.safe_offset)
        if reader.hit is None or (reader.hit.leaf.rejects and not reader.hit.leaf.keep):
            yield from self._spell("")

    def drop(self, start: int, end: int) -> None:
        """Take out of the reply, though not out of the transcript, the text ahead of a call."""
        self._transcript.hide(start, end)
        self._end_actions_at(start)

    def _go_back(self, offset: int) -> Iterator[Event]:
        reader = self._reader
        yield from reader.rewind(offset)
        self._splitter.go_back(reader.part, reader.text(whole=True))
        self.backtracker.go_back(offset)
        self._truncate(offset)

    def _truncate(self, offset: int) -> None:
        """Discard text, and the inserts in it."""
        self._transcript.truncate(offset)
        inserted = self.inserted
        del inserted[bisect_left(inserted, (offset,)) :]
        if inserted and inserted[-1][1] > offset:
            inserted[-1] = inserted[-1][0], offset
        self._end_actions_at(offset)

    def _end_actions_at(self, offset: int) -> None:
        """Forget the inserts after an offset. A retry that was there is now at the end."""
        actions = self._actions
        first = bisect_right(actions, offset, key=lambda each: each[0] + _length(each[1]))
        actions[first:], later = [], actions[first:]
        for start, action in later:
            if action.action == "retry" or start < offset:
                last = action.start + offset - start
                shortened = replace(action, start=min(action.start, last), end=last)
                actions.append((min(start, offset), shortened))

    def _note(self, leaf: Resolved, action: str, text: str) -> None:
        reader = self._reader
        start, end = reader.length, reader.length + len(text)
        report = Action(leaf.rule.type, leaf.name, action, reader.part, start, end)
        self._actions.append((reader.offset, report))

    def _spell(self, text: str, *, heals: bool = False) -> Iterator[Event]:
        """Append a text with tokens of its own, which also spell any that was cut just before."""
        spelling = Spell(self._transcript.drop_cut_token(heals=heals) + text, inserted=text)
        if not spelling.text:
            return
        yield spelling
        logprobs = []
        if self._scored:  # Nothing else could have been written here.
            tokens: Sequence[tuple[int | None, bytes]] = spelling.tokens or [
                (None, spelling.text.encode())
            ]
            logprobs = [
                Logprob(piece.decode(errors="replace"), piece, 0.0, token)
                for token, piece in tokens
            ]
        self._transcript.append(spelling.text, [token for token, _ in spelling.tokens], logprobs)


def _length(action: Action) -> int:
    return action.end - action.start


def _query(insert: Insertion, match: StoppedBy, answer: Callable[[str], object]) -> Query:
    """Ask for the text to insert."""
    if isinstance(insert, str):
        return Query(lambda: insert, lambda: False, answer)

    def checked(text: object) -> str:
        return "" if text is None else check_insert(text)

    label = f"the insert function {label_of(insert)}"
    asking = partial(calling.call, partial(insert, match), label, checked)
    return Query(asking, lambda: not calling.is_async(insert), answer)
