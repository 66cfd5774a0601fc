"""The options of the actions: how they are given, inherited and refused."""

import pytest

import stopwhen as sw
from stopwhen.rules.options import leaves


@sw.stop_function
def shout(text):
    return "!"


@pytest.mark.parametrize(
    "form",
    [
        {"type": "regex", "pattern": "a", "action": "retry", "retries": 2},
        {"type": "text", "text": "a", "insert": {"function": "shout"}, "times": 3, "keep": False},
        {"type": "end", "scope": "reasoning", "insert": "\nWait,"},
        {"type": "require", "name": "shout", "every": "line"},
        {"type": "require", "expr": "size(text) > 3"},
        {"type": "loop", "action": "retry"},
        {"type": "any", "rules": [{"type": "json"}], "action": "answer"},
    ],
)
def test_the_json_form_goes_there_and_back(form):
    assert sw.rule(form).to_json() == form


@pytest.mark.parametrize(
    ("form", "fault"),
    [
        ({"action": "insert"}, "insert: is required"),
        ({"action": "retry", "insert": "x"}, "insert: cannot go with"),
        ({"action": "answer", "scope": "answer"}, "scope: must be"),
        ({"action": "undo"}, "action: must be one of"),
        ({"retries": 1}, "retries: needs"),
        ({"times": 1}, "times: needs"),
        ({"action": "retry", "retries": 10**6}, "MAX_ACTIONS"),
        ({"insert": 7}, "insert: must be a text"),
        ({"insert": "x" * 10**5}, "MAX_INSERT_LENGTH"),
        ({"insert": "\ud800"}, "surrogate"),
        ({"insert": {"function": "os.system"}}, "insert.function: 'os.system' is not a known"),
        ({"type": "end", "text": None}, "insert: is required"),
        ({"type": "require", "text": None}, "name: is required"),
    ],
)
def test_what_cannot_be_honoured_is_refused(form, fault):
    with pytest.raises(sw.RequestError, match=fault):
        sw.rule({"type": "text", "text": "a"} | form)


def test_a_function_that_is_not_marked_has_no_json_form():
    for rule in (sw.text("a", insert=lambda hit: "b"), sw.require(str.isupper)):
        with pytest.raises(sw.RequestError, match="no JSON form"):
            rule.to_json()


def test_a_combination_gives_its_action_to_those_that_have_none():
    rule = sw.any_of(sw.text("a"), sw.loop(), sw.text("b", insert="c"), action="recover", retries=5)
    first, second, third = leaves(rule)
    assert [each.action for each in (first, second, third)] == ["retry", "retry", "insert"]
    assert (first.allowance, first.account) == (5, second.account)
    assert (first.keep, third.keep) == (False, True)


@pytest.mark.parametrize(
    "rule", [sw.ban("a"), sw.require(bool), sw.end(insert="a"), sw.text("a", action="answer")]
)
def test_what_only_watches_refuses_an_action(rule):
    with pytest.raises(sw.RequestError, match="rewind"):
        sw.Watcher(sw.text("b") | rule)


@pytest.mark.parametrize("allowance", ["retries", "times"])
def test_a_combination_is_refused_an_allowance_that_no_rule_in_it_could_use(allowance):
    with pytest.raises(sw.RequestError, match=f"stop_when.{allowance}: needs"):
        sw.Watcher(sw.any_of(sw.text("a"), sw.loop(), **{allowance: 3}))
    inside = sw.text("a").then(sw.ban("b")) | sw.text("c", insert="d")
    assert getattr(sw.rule(sw.any_of(inside, **{allowance: 3})), allowance) == 3


@pytest.mark.parametrize(
    ("outer", "inner"), [({"action": "retry"}, {"retries": 2}), ({"insert": "b"}, {"times": 2})]
)
def test_an_allowance_may_be_for_an_action_from_further_out(outer, inner):
    built = sw.any_of(sw.any_of(sw.text("a"), **inner), **outer)
    (leaf,) = leaves(sw.rule(built.to_json()))
    assert leaf.allowance == 2
