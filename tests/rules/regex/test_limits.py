"""What a pattern may cost, alone and beside others."""

from __future__ import annotations

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from stopwhen.errors import RequestError
from stopwhen.formats import Piece
from stopwhen.rules import Watcher, any_of
from stopwhen.rules.regex import limits, regex
from stopwhen.rules.regex.cache import CACHE
from stopwhen.rules.watching.pacer import Pause
from stopwhen.rules.watching.reader import Reader
from tests.rules.regex.reading import first_match, searched, streamed

PROSE = "It was a dark and stormy night, and the rain fell in torrents. Nobody came!\n" * 100
WORDS = [f"{letter}{number}word" for letter in "abcdefghijklmnopqrst" for number in range(40)]


def tokens(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def coin_flips(seed, count):
    return "".join(Random(seed).choices("ab", k=count))


@pytest.mark.parametrize(
    ("limit", "pattern"),
    [
        ("MAX_PATTERN_LENGTH", "a" * (limits.MAX_PATTERN_LENGTH + 1)),
        ("MAX_PATTERN_SIZE", "(?:a{1000}){1000}"),
        ("MAX_PATTERN_SIZE", "(?:){1000000}a"),
        ("MAX_PATTERN_NESTING", "(" * 65 + "a" + ")" * 65),
        ("MAX_PATTERN_NESTING", "(" * 4000 + "a" + ")" * 4000),
        ("MAX_CLASSES", "".join(f"[a{chr(0x100 + n)}]" for n in range(257))),
        ("MAX_CLASS_SPAN", "".join(f"[{start}-\uffff]" for start in "abcde")),
        ("MAX_LOOKBEHIND", "(?<=a{256})b"),
    ],
    ids=lambda value: value[:20],
)
def test_a_pattern_past_a_limit_is_refused_when_built(limit, pattern):
    with pytest.raises(RequestError, match=limit):
        regex(pattern)


@pytest.mark.parametrize(
    ("limit", "pattern", "pieces"),
    [
        ("MAX_WORK_PER_TOKEN", "(?:a?){30000}b", ["a"]),
        ("MAX_WORK_PER_PIECE", "a{3000}b", ["a" * 3000]),
        ("MAX_WORK_PER_REPLY", "a{3000}c", tokens("a" * 3000)),
    ],
)
def test_a_costly_search_is_refused(limit, pattern, pieces):
    with pytest.raises(RequestError, match=limit) as refusal:
        first_match(regex(pattern), pieces)
    assert refusal.value.param == "stop_when"


@pytest.mark.parametrize("template", ["(?:a?){{2000}}{}", "(?i)[\u0100-\uffff{}]"])
def test_patterns_that_pass_alone_can_exhaust_the_budget_that_they_share(template):
    first, *others = [regex(template.format(chr(0x4E00 + number))) for number in range(50)]
    assert first_match(first, "a") is None
    with pytest.raises(RequestError, match="MAX_WORK_PER_TOKEN"):
        Watcher(others).feed("a")


def test_a_long_forced_start_is_one_piece():
    with pytest.raises(RequestError, match="MAX_WORK_PER_PIECE"):
        Watcher(regex("[ab]*a[ab]{20}c"), start=coin_flips(1, 50_000)).feed("a")


def test_hundreds_of_ordinary_patterns_fit_in_one_budget():
    watcher = Watcher([regex(rf"(?i)\bstep {number}: (\w+)\.") for number in range(300)])
    for piece in tokens(PROSE[:400] + " Step 299: rest."):
        watcher.feed(piece)
    assert watcher.stopped_by.groups == {1: "rest"}


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*b", "(a*)*b", "(.*a){20}b"])
def test_a_pattern_that_makes_re_backtrack_is_linear(pattern):
    assert first_match(regex(pattern), tokens("a" * 10_000)) is None


def test_groups_do_not_backtrack_either():
    text = "a" * 10_000 + "c"
    assert streamed(regex("(a+)+b|(a+)c"), [text]) == ((0, 10_001), {1: None, 2: text[:-1]})


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?s)(.{5000,}?)\.",
        r"(?s).{5000}",
        r"(?:\S+\s+){1000}",
        r"(?s)(?:.*?[.!?]\s){100}",
        r"(?s).{0,200}\bEND",
        rf"(?i)\b(?:{'|'.join(WORDS)})\b",
    ],
    ids=lambda pattern: pattern[:30],
)
def test_the_limits_are_above_what_users_bring(pattern):
    text = PROSE + "END t39Word"
    assert streamed(regex(pattern), tokens(text)) == searched(pattern, text) is not None


def test_a_warm_pattern_does_no_work(monkeypatch):
    pattern = r"(?i)\bnobody (\w+)\?"
    first_match(regex(pattern), tokens(PROSE[:400]))
    monkeypatch.setattr(limits, "MAX_WORK_PER_REPLY", 0)
    monkeypatch.setattr(limits, "MAX_WORK_PER_CHARACTER", 0)
    assert regex(pattern).matcher("", cutting=False).feed(PROSE) is None


def test_the_cache_stays_bounded_and_searches_outlive_it(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DFA_CACHE", 2_000)
    pattern, text = "(?<=b.)(a[ab]{12})c", coin_flips(0, 3_000) + "bba" + "b" * 12 + "c"
    matcher = regex(pattern).matcher("", cutting=True)
    for piece in tokens(text[:-1]):
        assert matcher.feed(piece) is None
        assert CACHE.size < 2_500
    assert matcher.feed("c")[:2] == searched(pattern, text)[0]


def test_only_the_latest_patterns_outlive_their_rules(monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEPT_PATTERNS", 4)
    monkeypatch.setattr(CACHE, "_latest", {})
    automata = []
    for word in WORDS[:10]:
        rule = regex(f"{word}+!")
        rule.matcher("", cutting=False).feed(word)
        automata.append(weakref.ref(rule._automaton))
    assert [each() is not None for each in automata] == [False] * 6 + [True] * 4


def test_many_new_patterns_pause_in_the_middle_of_one_token(monkeypatch):
    reader = Reader(any_of(*(regex(rf"(?i)\b{word}\w{{0,9}}\?") for word in WORDS[:200])))
    monkeypatch.setattr("stopwhen.rules.watching.reader.SLICE", 0)
    pauses = 0
    for query in reader.read([Piece("answer", "A0word?")]):
        pauses += isinstance(query, Pause)
        query.run()
    assert pauses > 10
    assert reader.stopped_by.match == "A0word?"


def test_threads_share_a_pattern_while_its_cache_is_being_dropped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DFA_CACHE", 3_000)
    rule = regex(r"(a[ab]{5})(b*)\b")
    texts = [coin_flips(seed, 150) for seed in range(48)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda text: streamed(rule, tokens(text)), texts))
    finally:
        sys.setswitchinterval(interval)
    assert results == [searched(rule.pattern, text) for text in texts]
