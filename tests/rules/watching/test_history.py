"""Going back from a snapshot is the same as reading the whole reply again, and costs far less."""

import random
from itertools import pairwise

import pytest

import stopwhen as sw
from stopwhen.formats import Piece
from stopwhen.grammar import JsonSchema
from stopwhen.grammar.checking import split
from stopwhen.rules.loop.repetition import repetition
from stopwhen.rules.watching import history as history_module
from stopwhen.rules.watching import reader as reader_module
from stopwhen.rules.watching.forking import fork
from stopwhen.rules.watching.history import Snapshot
from stopwhen.rules.watching.reader import Reader

WORDS = ["a", "b", " ", "ab", "c ", "\n", "", "[1", "]", "```\n", "Answer: 3", "a b c a b c "]


def run(queries):
    for query in queries:
        query.run()


def act(reader, back=0):
    """Take the hit's action as an editor would, `back` characters further back than it has to."""
    hit, retries = reader.hit, reader.action == "retry"
    place = hit.end if hit.leaf.keep and not retries else hit.cut - back
    run(reader.rewind(reader.way_back(reader.offset_of(place))))
    if not retries:
        run(reader.insert("" if reader.hit else hit.leaf.insert, hit.writer))


def random_rule(rng):
    count = rng.randint(2, 40)
    others = [
        sw.text("ab", count=count),
        sw.regex(r"a\w* ", count=count).then(sw.regex("b+c")),
        sw.text("cc") & sw.regex("bab", count=4),
        sw.json_value("array", count=3),
        sw.code_block(count=6),
        sw.answer(count=count),
        sw.loop(sensitivity="high"),
        repetition(3, 1, 4),
        sw.function(lambda out: out.endswith("b"), count=count, scope="all"),
        sw.function(lambda out: len(out) % 3 == 0, every="line", count=count),
        sw.require(lambda out: not out.endswith("c \n"), every="line"),
        sw.regex("b a", insert="ab", keep=rng.random() < 0.5, scope="all"),
        sw.text("]", count=2, insert="", times=3),
        sw.function(lambda out: out.tokens % 5 == 0, count=2, insert="c\n"),
        sw.text("[1", insert="]b"),
        sw.ban("c ab"),
    ]
    return sw.any_of(sw.regex("bb|a\n", action="retry", scope="all"), *rng.sample(others, 3))


def history(seed):
    """All that can be seen of a reader, after each of a reply's tokens and actions."""
    rng, seen = random.Random(seed), []
    start, part = rng.choice(["", "ab\nc"]), rng.choice(["answer", "reasoning"])
    options = {"operators": sw.regex(r"c c c |\]\]\]") if seed % 2 else None, "min_tokens": 20}
    reader = Reader(random_rule(rng), part=part, start=start, offset=len(start), **options)
    for token in range(200):
        if token == 40:
            run(reader.read([Piece("closer", "")], ()))
        word = rng.randrange(len(WORDS))
        run(reader.read([Piece(reader.part, WORDS[word])], [word]))
        while reader.hit and reader.action != "stop":
            seen.append(reader.stopped_by)
            act(reader, back=rng.choice([0, 0, 5, 60]))
        taken = reader.take(reader.part) if rng.random() < 0.1 else None
        seen.append((reader.text(), reader.held, taken, reader.stopped_by))
        if reader.hit:
            break
    return seen


@pytest.mark.parametrize("seeds", [range(first, first + 25) for first in (0, 25, 50)], ids=str)
def test_a_snapshot_leaves_every_rule_as_reading_it_all_again_would(seeds, monkeypatch):
    monkeypatch.setattr(history_module, "SNAPSHOT_INTERVAL", 8)
    from_snapshots = list(map(history, seeds))
    monkeypatch.setattr(Snapshot, "serves", lambda *_: False)
    monkeypatch.setattr(Reader, "_only_appends", lambda *_: False)
    assert from_snapshots == list(map(history, seeds))
    assert sum(isinstance(each, sw.StoppedBy) for seen in from_snapshots for each in seen) > 100


UNIQUE = split(JsonSchema({"type": "array", "uniqueItems": True}))[1]


@pytest.mark.parametrize(
    ("rule", "text", "aside"),
    [
        (sw.loop(), "".join(f"Step {n}: check it again. " for n in range(99)), "new words " * 30),
        (sw.code_block(), "x\n```py\ncode\n```\n", "\n"),
        (sw.json_value(), 'x {"a": [1, {"b": 2}]}', "]"),
        (sw.ban("as an AI"), "so as an  AI I", "y z"),
        (UNIQUE, '[1, {"a": [2]}, "x", 3, "x"]', "3,"),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_a_fork_of_a_matcher_is_unaffected_by_what_the_other_reads(rule, text, aside):
    expected = rule.matcher("", True).feed(text)
    for cut in range(1, expected.settled, 1 + len(text) // 40):
        matcher = rule.matcher("", True)
        matcher.feed(text[:cut])
        twin = fork(matcher, {})
        matcher.feed(aside)
        assert twin.feed(text[cut:]) == expected


@pytest.mark.parametrize("sends", [True, False], ids=["streamed", "held"])
@pytest.mark.parametrize("start", ["", "x" * 2_000], ids=["no start", "a long start"])
@pytest.mark.parametrize("action", [{"action": "retry"}, {"insert": "?"}], ids=["retry", "insert"])
def test_an_action_reads_again_little_more_than_it_discards(action, start, sends, monkeypatch):
    regex, read = sw.regex("!", **action), []
    matcher = type(regex.matcher("", True))
    feed = matcher.feed
    monkeypatch.setattr(
        matcher, "feed", lambda self, text: read.append(len(text)) or feed(self, text)
    )
    reader = Reader(regex | sw.regex("never"), start=start, offset=len(start))
    for token in ["!"] * 10 + (["word "] * 39 + ["!"]) * 100:
        run(reader.read([Piece("answer", token)]))
        if reader.hit:
            act(reader)
        if sends:
            reader.take("answer")
    assert reader.length >= len(start) + 100 * 39 * 5
    assert sum(read) < 2 * 2.1 * reader.length


def test_an_insert_at_the_end_of_a_token_copies_no_rule(monkeypatch):
    monkeypatch.delattr(reader_module, "fork")
    reader = Reader(sw.text("!", insert="?") | sw.text("? a b"))
    for token in [" a", "!"] * 100 + [" a", " b"]:
        run(reader.read([Piece("answer", token)]))
        if reader.hit and reader.action != "stop":
            act(reader)
    assert reader.text() == " a!?" * 100 + " a b"
    assert reader.stopped_by.match == "? a b"


def test_an_insert_that_waited_for_the_operators_rule_is_made_once(monkeypatch):
    monkeypatch.setattr(history_module, "SNAPSHOT_INTERVAL", 1)
    rule = sw.text("!", action="retry") | sw.text("=", insert=" 4")
    reader, matches = Reader(rule, operators=sw.text("= secret")), []
    for token in ["a", "!", "2 + 2 ", "=", "?"]:
        run(reader.read([Piece("answer", token)]))
        while reader.hit and reader.action != "stop":
            matches.append(reader.stopped_by.match)
            act(reader)
    assert (matches, reader.text()) == (["!", "="], "a2 + 2 = 4")


def test_a_long_reply_keeps_few_snapshots_and_has_one_near_any_place():
    reader = Reader(sw.text("!", action="retry"))
    run(reader.read([Piece("answer", "!")]))
    act(reader)
    for _ in range(20_000):
        run(reader.read([Piece("answer", "word ")]))
    ages = [reader._history.read - each.read for each in reader._history.snapshots]
    assert len(ages) < 25
    assert all(older <= 2 * newer + 600 for older, newer in pairwise(ages))


def test_a_rule_rests_once_a_reply_has_had_all_the_inserted_text_that_it_may(monkeypatch):
    monkeypatch.setattr(reader_module, "MAX_INSERTED_LENGTH", 6)
    reader = Reader(sw.text("a", insert="###"))
    for _ in range(4):
        run(reader.read([Piece("answer", "a")]))
        if reader.hit:
            act(reader)
    assert reader.text() == "a###a###aa"


@pytest.mark.parametrize("state", [(each for each in "ab"), iter("ab"), [iter("ab")]])
def test_a_fork_does_not_share_what_it_cannot_copy(state):
    with pytest.raises(TypeError, match="cannot be forked"):
        fork(state, {})
