"""The key, the model and the drafts."""

import json

import pytest

from tests.engines.remote.upstream import refusal
from tests.scripted import ScriptedEngine
from tests.server.playground.page import (
    PHONE,
    SHELLS,
    copy,
    ending,
    fill,
    is_in_view,
    parts,
    paste,
    run,
    run_example,
)

pytestmark = pytest.mark.playground

KEY = "sésame✓"
DRAFT = {"prompt": "Mine", "rule": "text", "text": "x", "action": "insert", "insert": "y"}


def values(page):
    return page.eval_on_selector("form", "form => Object.fromEntries(new FormData(form))")


@pytest.mark.parametrize("screen", [(1100, 800), PHONE])
def test_a_wrong_key_is_called_wrong_and_the_right_one_runs_on_enter(visit, screen):
    page = visit(ScriptedEngine("In."), screen, api_key=KEY)
    run(page)
    assert page.text_content("#key-note") == "This server needs an API key."
    assert is_in_view(page, "#key-note")
    page.keyboard.type("wrong\n")
    assert ending(page) == "Failed."
    assert page.text_content("#key-note") == "That API key is wrong."
    assert is_in_view(page, "#key-note")
    page.fill("#key", KEY)
    page.keyboard.press("Enter")
    assert (ending(page), parts(page)) == ("The model was done.", "In.")
    assert is_in_view(page, "#answer")
    assert page.text_content("#key-note") == ""


def test_a_key_with_no_prompt_is_checked_and_leads_to_the_prompt(visit):
    page = visit(ScriptedEngine("In."), api_key=KEY)
    page.focus("#key")
    page.keyboard.type("wrong\n")
    page.wait_for_selector("#key-note:has-text('wrong')")
    page.fill("#key", KEY)
    page.keyboard.press("Enter")
    page.wait_for_selector("#prompt:focus")
    assert page.text_content("#model") == "scripted"


def test_a_key_that_the_remote_server_refuses_is_not_taken_for_the_pages(upstream, visit_gateway):
    page = visit_gateway("tiny")
    refused = refusal(401, "Incorrect API key provided", code="invalid_api_key")
    upstream.script = [refused]
    for _ in ("when it is asked for a reply", "when it is asked for its models"):
        assert run(page) == "Failed."
        assert "Incorrect API key provided" in page.text_content("#error")
        assert "--engine-key" in page.text_content("#error")
        assert page.is_hidden("#access")
        upstream.routes["/v1/models"] = refused
    assert len(upstream.bodies) == 1


def test_the_key_is_never_stored(visit):
    page = visit(ScriptedEngine("In."), api_key="sesame")
    page.fill("#key", "sesame")
    run(page, prompt="Mine")
    stored = json.dumps(page.evaluate("[{...sessionStorage}, {...localStorage}, document.cookie]"))
    assert "Mine" in stored
    assert "sesame" not in stored + page.url
    page.reload()
    assert page.input_value("#key") == ""


def test_one_of_several_models_has_to_be_picked(upstream, visit_gateway):
    page = visit_gateway("small", "<b>big</b>")
    assert run(page) == "Pick a model first."
    assert not upstream.bodies
    page.select_option("#models", "<b>big</b>")
    assert run(page) == "The model was done."
    for kind in SHELLS:
        paste(kind, copy(page, kind))
    assert [body["model"] for body in upstream.bodies] == ["<b>big</b>"] * 3
    page.select_option("#models", "small")
    assert page.is_hidden("#snippet")


def test_the_servers_default_model_is_picked_at_first(upstream, visit_gateway):
    run(visit_gateway("small", "big", default="big"))
    assert upstream.bodies[0]["model"] == "big"


def test_what_was_typed_outlasts_a_reload(visit):
    page = visit(ScriptedEngine("Done."))
    fill(page, **DRAFT, keep=False, vote=True, n=5)
    typed = values(page)
    page.reload()
    assert values(page) == typed
    assert page.is_visible("[name=insert]")


def test_no_draft_is_lost_to_an_example(visit):
    page = visit(ScriptedEngine("Done."))
    fill(page, **DRAFT)
    first = values(page)
    run_example(page, "Three items")
    run_example(page, "Ban words")
    fill(page, prompt="An example, edited")
    second = values(page)
    run_example(page, "Take a vote")
    page.reload()
    for draft in [second, first, second]:
        page.get_by_role("button", name="Back to your draft").click()
        assert values(page) == draft


def test_the_page_works_with_storage_turned_off(visit):
    page = visit(ScriptedEngine("Done."))
    page.add_init_script("delete window.sessionStorage")
    page.reload()
    fill(page, prompt="Mine")
    run_example(page, "Three items")
    page.click("#restore")
    assert page.input_value("#prompt") == "Mine"
    assert page.evaluate("onbeforeunload !== null")


def test_a_rule_in_json_begins_as_the_one_that_was_picked(visit):
    page = visit(ScriptedEngine("Done."))
    fill(page, **DRAFT, keep=False)
    fill(page, rule="custom")
    written = json.loads(page.input_value("[name=custom]"))
    assert written == {"type": "text", "text": "x", "insert": "y", "keep": False}
