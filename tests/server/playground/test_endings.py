"""The page says how a reply ended, in the form's words."""

import pytest

import stopwhen as sw
from tests.engines.remote.upstream import DONE, delta, says
from tests.scripted import ScriptedEngine
from tests.server.playground.page import parts, run

pytestmark = pytest.mark.playground

LOOP = ["I am going round again. "] * 100
GRAMMAR = 'root ::= "abcdef"'


def test_a_rule_that_never_fired_is_named(visit):
    page = visit(ScriptedEngine("abcdef"))
    for fields, never in [
        ({"rule": "regex", "pattern": "x"}, "the regex never matched"),
        ({"rule": "text", "text": "x"}, "the text never appeared"),
        ({"rule": "ban", "phrases": "x"}, "no banned phrase appeared"),
        ({"rule": "answer"}, "no final answer was given"),
        ({"rule": "code_block"}, "no code block closed"),
        ({"rule": "json"}, "no JSON object was complete"),
        ({"rule": "loop"}, "it never looped"),
        ({"rule": "expr", "expr": "false"}, "the expression was never true"),
        (
            {"rule": "custom", "custom": '[{"type": "json"}, {"type": "loop"}]'},
            "the rule never fired",
        ),
    ]:
        assert run(page, **fields) == f"The model was done, and {never}."
    assert run(page, max_tokens=2) == "Reached Max tokens, and the rule never fired."


def test_every_action_that_the_form_offers_is_one_that_the_server_takes(visit):
    page = visit(ScriptedEngine("abc"))
    needs = {"regex": "pattern", "text": "text", "ban": "phrases", "expr": "expr"}
    for rule in page.eval_on_selector_all("[name=rule] option", "all => all.map(o => o.value)"):
        page.select_option("[name=rule]", rule)
        offered = page.locator("[name=action] option:not([disabled])")
        for action in offered.evaluate_all("all => all.map(option => option.value)"):
            fields = {needs[rule]: "false"} if rule in needs else {}
            fields |= {"insert": "!"} if action == "insert" else {}
            assert run(page, action=action, **fields).startswith("The model was done"), rule


def test_a_grammar_is_said_to_be_whole_or_cut_short(visit):
    page = visit(ScriptedEngine("abcdef"))
    assert run(page, grammar=GRAMMAR) == "The model was done. The reply fits the grammar."
    assert run(page, max_tokens=4) == "Reached Max tokens. The grammar was cut short."
    for pattern in ["b", "f"]:  # The page cannot tell that the second leaves the text whole.
        assert run(page, rule="regex", pattern=pattern, max_tokens=9) == (
            "Stopped when the regex matched. The grammar may have been cut short."
        )


@pytest.mark.parametrize(
    "fields",
    [
        {"rule": "loop", "action": "retry"},
        {
            "rule": "custom",
            "custom": '{"type": "any", "action": "recover", "rules": [{"type": "loop"}]}',
        },
    ],
)
def test_a_recovery_that_failed_says_so(visit, fields):
    page = visit(ScriptedEngine(LOOP))
    assert run(page, **fields) == (
        "Gave up: the model looped, and the rule had no more ways to try. Went back twice."
    )


def test_a_ban_or_a_check_that_ran_out_says_of_what(visit):
    page = visit(ScriptedEngine([" bad", "."]))
    said = run(page, rule="custom", custom='{"type": "ban", "phrases": ["bad"], "retries": 1}')
    assert said.startswith("Gave up: a banned phrase appeared, and the rule had no more ways")
    assert parts(page).endswith("{bad}")
    said = run(page, rule="ban", phrases="bad", max_tokens=4)
    assert said.startswith("Reached Max tokens just as a banned phrase appeared.")
    assert run(page, action="stop", max_tokens=9).startswith("Stopped when a banned phrase")
    check = '{"type": "require", "expr": "false", "retries": 1, "name": "mine"}'
    assert run(page, rule="custom", custom=check).startswith(
        "Gave up: the answer did not pass (mine)"
    )


def test_the_operators_limits_are_not_taken_for_the_forms(visit):
    page = visit(ScriptedEngine("abc", "0123456789"), always=sw.regex("b"), max_tokens_cap=5)
    assert run(page, rule="regex", pattern="x") == "Stopped by the server's own rule."
    assert run(page, rule="none") == "Reached the server's limit on length."


def test_a_remote_servers_filter_and_refusal_are_reported(upstream, visit_gateway):
    page = visit_gateway("tiny")
    upstream.script = [says("So", finish="content_filter")]
    assert run(page, rule="json") == "The server's content filter cut the reply short."
    upstream.script = [[delta(refusal="No."), delta("stop"), DONE]]
    assert (run(page), parts(page)) == ("The model refused.", "No.")


def test_errors_are_shown_and_cleared(visit):
    page = visit(ScriptedEngine(["So far", 0.05, sw.EngineError("<b>it broke</b>")], "Fine."))
    assert run(page) == "Failed."
    assert (page.text_content("#error"), parts(page)) == ("<b>it broke</b>", "So far")
    run(page, rule="regex", pattern=r"(a)\1")
    assert "backreferences" in page.text_content("#error")
    run(page, rule="custom", custom="{")
    assert "not valid JSON" in page.text_content("#error")
    assert run(page, rule="none") == "The model was done."
    assert page.is_hidden("#error")
    page.context.set_offline(True)
    run(page)
    assert "No connection" in page.text_content("#error")
