"""Building the rule: its JSON form, and the patterns that it refuses."""

from __future__ import annotations

import copy
import pickle
import re

import pytest

from stopwhen.errors import RequestError
from stopwhen.rules.regex import Regex, regex
from tests.rules.regex.reading import searched, streamed


def test_it_is_a_value():
    rule = regex(r"\d+", keep=False)
    assert rule.to_json() == {"type": "regex", "pattern": r"\d+", "keep": False}
    assert {rule} == {regex(re.compile(r"\d+"), keep=False)}
    assert rule != regex(r"\d+")


def test_it_can_be_copied_and_sent_to_another_process_after_use():
    rule = regex(r"(\d+)")
    expected = streamed(rule, "a 12 b")
    for twin in copy.deepcopy(rule), pickle.loads(pickle.dumps(rule)):
        assert twin == rule
        assert streamed(twin, "a 12 b") == expected


@pytest.mark.parametrize(
    ("compiled", "written"),
    [
        (re.compile("^a.b", re.I | re.M | re.S), "(?ims)^a.b"),
        (re.compile(r"\w{2}", re.A), r"(?a)\w{2}"),
        (re.compile("(?i)b"), "(?i)b"),
        (re.compile("(?i)a.b", re.S), "(?s)(?i)a.b"),
        (re.compile("(?i:a)\nb", re.I), "(?i)(?i:a)\nb"),
        (re.compile(" A \\n B # (", re.X), "(?x) A \\n B # ("),
    ],
)
def test_a_compiled_pattern_keeps_its_flags_in_json(compiled, written):
    pattern = regex(compiled).to_json()["pattern"]
    assert pattern == written
    text = "éé\nA\nB ok"
    assert streamed(Regex(pattern), text) == searched(compiled, text) is not None


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a)\1", "backreferences .* use a loop rule or a function"),
        ("(?P<x>a)(?P=x)", "backreferences"),
        ("(a)?(?(1)b|c)", "conditional groups"),
        ("(?>a+)b", "atomic groups|not a valid"),
        ("a++b", "possessive repeats|not a valid"),
        ("a(?<=a)b", "lookbehind is supported only at the start"),
        ("a?(?<!b)c", "lookbehind is supported only at the start"),
        ("(?:(?<=a)b)+", "lookbehind is supported only at the start"),
        ("(?<=a+)b", "fixed width"),
        ("(?=a)a", "lookahead is supported only at the end"),
        ("(?:a(?=b)|c)d", "lookahead is supported only at the end"),
        ("(?:a(?!b))+", "lookahead is supported only at the end"),
        ("a(?=b(?!c))", "inside another"),
        ("a*", "empty string"),
        ("a|", "empty string"),
        (r"\b", "empty string"),
        ("(?=a)", "empty string"),
        ("", "empty"),
        ("(a", "not a valid regular expression: missing \\), .* position 0"),
        ("a{99999999999999999999}", "not a valid"),
        ("(?a)(?u)a", "not a valid"),
        ("(?L)a", "not a valid"),
        (None, "must be a string"),
        (re.compile(b"a"), "must be a string"),
    ],
)
def test_a_refusal_gives_its_reason(pattern, reason):
    with pytest.raises(RequestError, match=reason) as refusal:
        regex(pattern)
    assert refusal.value.param == "pattern"


@pytest.mark.parametrize(
    ("pattern", "warnings"),
    [
        (r"```.+?```|once", 1),
        (r"```python\n(.*?)\n```|once", 1),
        (r"`{3}.*`{3}|once", 1),
        (r"(?s)```.+?```", 0),
        (re.compile(r"```.+?```", re.DOTALL), 0),
        (r"```.*\n[\s\S]*?```", 0),
        (r"```.*\n(?:.*\n)*?```", 0),
        (r"```(?:.|\n)+?```", 0),
        (r"```.*", 0),
    ],
)
def test_a_fence_whose_dot_cannot_cross_lines_is_warned_of_once(pattern, warnings, caplog):
    assert regex(pattern) == regex(pattern)
    assert caplog.text.count("(?s)") == warnings
