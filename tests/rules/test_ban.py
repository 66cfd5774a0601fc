import pickle
import random
import re

import pytest

import stopwhen as sw
from stopwhen.params import parse_params
from stopwhen.params.stops import rule_of
from stopwhen.rules import limits
from stopwhen.rules.ban import Ban
from tests.scripted import cuts


def found(rule, text):
    """The match, which is the same at every cut, and before which exactly the text is sent."""
    matches = set()
    for pieces in cuts(text):
        stream = sw.watch(pieces, sw.any_of(rule, action="stop"))
        sent, stop = "".join(stream), stream.stopped_by
        assert sent == (text[: stop.start] if stop else text)
        matches.add(stop and stop.match)
    (match,) = matches
    return match


@pytest.mark.parametrize(
    ("phrase", "text", "match"),
    [
        ("delve", "Let us DELVE in", "DELVE"),
        ("delve", "delve", "delve"),
        ("delve", "_delve_", "delve"),
        ("delve", "She delves, undelve", None),
        ("as an AI", "Well, As  an\u00a0ai, I", "As  an\u00a0ai"),
        ("as an AI", "has an aim", None),
        ("it's", "It’s so", "It’s"),
        ("straße", "STRASSE 1", "STRASSE"),
        ("café", "a cafe\u0301 here", "cafe\u0301"),
        ("cafe", "a cafe\u0301 here", None),
        ("кот", "котик и КОТ.", "КОТ"),
        ("人工智能", "作为人工智能助手", "人工智能"),
        ("AI", "作为AI助手", "AI"),
        ("แมว", "ฉันรักแมวมาก", "แมว"),
        ("—", "so—yes", "—"),
        ("C++", "in C++11", "C++"),
        ("❤", "I ❤\ufe0f it", "❤"),
        ("42", "1420 or 42.", "42"),
    ],
)
def test_a_phrase_matches_in_any_case_and_as_whole_words(phrase, text, match):
    assert found(sw.ban(phrase), text) == match


def test_it_finds_what_re_does():
    rng = random.Random(0)
    for _ in range(300):
        words = lambda most: " ".join(rng.choices(["a", "ab", "B", "ba"], k=rng.randint(1, most)))  # noqa: E731
        phrases, text = [words(3) for _ in range(3)], words(6) + "." + words(3)
        spans = (re.search(rf"(?i)\b{phrase}\b", text) for phrase in phrases)
        first = min(filter(None, spans), key=lambda each: each.span()[::-1], default=None)
        assert found(sw.ban(phrases), text) == (first and first[0]), (phrases, text)


@pytest.mark.parametrize(
    ("param", "text", "match"),
    [
        ("banned_strings", "conCATenate", "CAT"),
        ("bad_words", "a Cat, a category, a cat", "cat"),
        ("bad_words", "a Cat, a category", None),
    ],
)
def test_other_servers_parameters_match_as_they_do_there(param, text, match):
    rule = rule_of(parse_params({param: ["", "cat"]}, chat=True))
    assert found(rule, text) == match


def test_a_list_is_compiled_once_for_many_requests():
    form = {"type": "ban", "phrases": [f"phrase number {number}" for number in range(10_000)]}
    assert sw.rule(form)._compiled is sw.rule(form)._compiled


def test_it_has_a_json_form_and_can_be_pickled():
    rule = sw.ban("a", ["b", "c"], retries=3)
    assert rule.to_json() == {"type": "ban", "phrases": ["a", "b", "c"], "retries": 3}
    assert sw.rule(rule.to_json()) == pickle.loads(pickle.dumps(rule)) == rule


@pytest.mark.parametrize(
    ("phrases", "fault"),
    [
        ([], "stop_when.phrases: must be from 1"),
        ("delve", "stop_when.phrases: must be a list"),
        (["a", ""], r"phrases\[1\]"),
        ([7], r"phrases\[0\]"),
        (["a"] * (limits.MAX_PHRASES + 1), "MAX_PHRASES"),
        (["a" * (limits.MAX_PHRASE_LENGTH + 1)], "MAX_PHRASE_LENGTH"),
        (["a" * 500] * 1_001, "MAX_PHRASES_LENGTH"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_list_is_refused(phrases, fault):
    with pytest.raises(sw.RequestError, match=fault):
        sw.rule({"type": Ban.type, "phrases": phrases})
