"""Random rules, texts and cuts, against a reference that sees the whole text at once."""

from __future__ import annotations

import asyncio
import itertools
import random
import re
from functools import cache, partial
from typing import NamedTuple

import pytest

from stopwhen.rules import Watcher, rule
from stopwhen.rules.regex import budget, limits
from tests.rules.watching.driven import Driven

PATTERNS = ["a+", "b(?=a)", "a[bc]", "c+(ab)?", "a.*?c", "(?<=c)b", "abc|a"]
ENDINGS = ["".join(ending) for size in range(4) for ending in itertools.product("abc", repeat=size)]
FUNCTIONS = {"ends_with": lambda out, ending: out.endswith(ending)}


class Found(NamedTuple):
    settled: int
    start: int
    order: tuple[int, ...]
    end: int
    keep: bool


@cache
def span(pattern, text, position):
    match = re.compile(pattern).search(text, position)
    return match and match.span()


def settled_at(pattern, text, position):
    """The shortest prefix after which no further text changes the match."""
    expected = span(pattern, text, position)
    for size in range(expected[1], len(text) + 1):
        if all(span(pattern, text[:size] + more, position) == expected for more in ENDINGS):
            return size
    return len(text) + 1


class Place(NamedTuple):
    """Where a search begins, and what it inherits."""

    origin: int = 0
    position: int = 0
    settled: int = 0
    strict: bool = True
    keep: bool | None = None
    order: tuple[int, ...] = ()

    def after(self, found):
        return self._replace(position=found.end, settled=max(self.settled, found.settled))


class Reference:
    def __init__(self, start, pieces, min_tokens):
        self.text = start + "".join(pieces)
        self.ends = list(itertools.accumulate(map(len, pieces), initial=len(start)))
        self.protected = self.ends[min(min_tokens, len(pieces))]

    def find(self, node, place):
        count = node.get("count", 1)
        place = place._replace(strict=place.strict or count > 1, keep=node.get("keep", place.keep))
        search = getattr(self, f"find_{node['type']}") if "rules" in node else self.find_leaf
        return self.in_turn([lambda place: search(node, place)] * count, place)

    def in_turn(self, searches, place):
        settled = 0
        for search in searches:
            if not (found := search(place)):
                return None
            place, settled = place.after(found), max(settled, found.settled)
        return found._replace(settled=settled)

    def member(self, node, index, place):
        return self.find(node["rules"][index], place._replace(order=(*place.order, index)))

    def find_any(self, node, place):
        return first(self.member(node, i, place) for i in range(len(node["rules"])))

    def find_all(self, node, place):
        each = [
            self.member(node, i, place._replace(strict=False)) for i in range(len(node["rules"]))
        ]
        last = max(each) if all(each) else None
        if not last or last.end > self.protected or not place.strict:
            return last
        found = first(
            self.member(node, i, place.after(last)._replace(position=own.end))
            for i, own in enumerate(each)
        )
        return found and found._replace(settled=max(found.settled, last.settled))

    def find_sequence(self, node, place):
        def step(index, place):
            strict = place.strict and index == len(node["rules"]) - 1
            origin = place.position if index else place.origin
            return self.member(node, index, place._replace(origin=origin, strict=strict))

        return self.in_turn([partial(step, i) for i in range(len(node["rules"]))], place)

    def find_leaf(self, node, place):
        keep = node["type"] != "text" if place.keep is None else place.keep
        matches = self.calls if node["type"] == "function" else self.matches
        return first(
            Found(settled, start, place.order, end, keep)
            for settled, start, end in matches(node, place)
            if end > self.protected or not place.strict
        )

    def calls(self, node, place):
        start = max(place.position, self.ends[0])
        for end in self.ends[1:]:
            if end > start and end >= min(place.settled, len(self.text)):
                if self.text[place.origin : end].endswith(node["args"]["ending"]):
                    yield end, start, end
                start = end

    def matches(self, node, place):
        pattern, position = node.get("pattern") or node["text"], place.position
        while found := span(pattern, self.text, position):
            yield settled_at(pattern, self.text, position), *found
            position = found[1]


def first(candidates):
    return min(filter(None, candidates), default=None)


def letters(rng, least, most):
    return "".join(rng.choices("abc", k=rng.randint(least, most)))


def random_rule(rng, kinds, depth=0):
    if depth < 3 and rng.random() < 0.6 / (depth + 1):
        members = [random_rule(rng, kinds, depth + 1) for _ in range(rng.randint(1, 3))]
        node = {"type": rng.choice(["any", "any", "all", "sequence"]), "rules": members}
    else:
        node = {
            "text": {"type": "text", "text": letters(rng, 1, 3)},
            "regex": {"type": "regex", "pattern": rng.choice(PATTERNS)},
            "function": {
                "type": "function",
                "name": "ends_with",
                "args": {"ending": letters(rng, 1, 2)},
            },
        }[rng.choice(kinds)]
    if rng.random() < 0.3:
        node["keep"] = rng.random() < 0.5
    if rng.random() < 0.2:
        node["count"] = rng.randint(2, 3)
    return node


def random_case(rng, kinds):
    pieces = [letters(rng, 1, 4) for _ in range(rng.randint(1, 10))]
    start = letters(rng, 1, 5) if rng.random() < 0.3 else ""
    return random_rule(rng, kinds), start, pieces, rng.choice([0, 0, 1, 3])


def outcome(watcher, released):
    stop = watcher.stopped_by
    return "".join(released), stop and (stop.start, stop.end, stop.match)


@pytest.mark.parametrize(
    ("kinds", "rests"),
    [("text", 0), ("text regex", 0), ("text regex function", 0), ("text regex function", 1)],
)
def test_the_text_the_match_and_the_moment_are_those_of_the_reference(kinds, rests, monkeypatch):
    rng, kinds = random.Random(1), kinds.split()
    if rests:  # With nothing cached, a search then rests at every character.
        monkeypatch.setattr(budget, "_STEPS_BETWEEN_RESTS", 0)
        monkeypatch.setattr(limits, "MAX_DFA_CACHE", 0)
    for _ in range(1000 if rests else 3000):
        case = node, start, pieces, min_tokens = random_case(rng, kinds)
        reference = Reference(start, pieces, min_tokens)
        found = reference.find(node, Place())
        watcher = Watcher(rule(node, functions=FUNCTIONS), start=start, min_tokens=min_tokens)

        released = []
        for piece, end in zip(pieces, reference.ends[1:], strict=True):
            released.append(watcher.feed(piece))
            assert bool(watcher.stopped_by) == bool(found and found.settled <= end), case
        released.append(watcher.finish())

        text = reference.text
        expected = text[len(start) :], None
        if found:
            cut = found.end if found.keep else found.start
            expected = (
                text[len(start) : cut],
                (found.start, found.end, text[found.start : found.end]),
            )
        assert outcome(watcher, released) == expected, case


def test_the_result_does_not_depend_on_the_cuts_even_in_long_pieces():
    rng = random.Random(2)
    for _ in range(150):
        node = random_rule(rng, ["text", "regex"]) | {"count": rng.randint(1, 30)}
        text, start = letters(rng, 200, 600), letters(rng, 0, 300)
        outcomes = []
        for size in (1, 7, 150, len(text)):
            watcher = Watcher(node, start=start)
            released = [watcher.feed(text[i : i + size]) for i in range(0, len(text), size)]
            outcomes.append(outcome(watcher, [*released, watcher.finish()]))
        assert len(set(outcomes)) == 1, (node, start, text)


def test_texts_hold_back_exactly_the_longest_end_that_could_begin_a_cut():
    rng = random.Random(3)
    for _ in range(2000):
        stops = {letters(rng, 2, 6): rng.random() < 0.3 for _ in range(rng.randint(1, 5))}
        watcher = Watcher(
            [{"type": "text", "text": stop, "keep": keep} for stop, keep in stops.items()]
        )
        beginnings = {stop[:size] for stop in stops if not stops[stop] for size in range(len(stop))}
        seen = ""
        while watcher.stopped_by is None:
            held = max((len(text) for text in beginnings if seen.endswith(text)), default=0)
            assert watcher.held == held, (stops, seen)
            seen += (piece := letters(rng, 0, 3))
            watcher.feed(piece)


def test_the_two_watchers_release_the_same_pieces():
    async def compare(node, start, pieces, min_tokens):
        built = rule(node, functions=FUNCTIONS)
        plain = Watcher(built, start=start, min_tokens=min_tokens)
        awaited = Driven(built, start=start, min_tokens=min_tokens)
        for piece in pieces:
            assert await awaited.feed(piece) == plain.feed(piece)
        assert await awaited.finish() == plain.finish()
        assert awaited.stopped_by == plain.stopped_by

    async def main():
        rng = random.Random(4)
        for _ in range(500):
            await compare(*random_case(rng, ["text", "regex", "function"]))

    asyncio.run(main())
