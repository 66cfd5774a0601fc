"""A copied request is the page's own, and is never stale."""

import json

import pytest

from tests.scripted import ScriptedEngine
from tests.server.playground.page import SHELLS, copy, fill, paste, run, run_example

pytestmark = pytest.mark.playground

AWKWARD = "It's \"$HOME\" `id` \\n \\' 😀\n\t!{x} </script>"


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("kind", SHELLS)
def test_a_copy_makes_the_same_request_and_leaves_out_the_key(visit, raw, kind):
    page = visit(engine := ScriptedEngine("Done."), api_key="sesame")
    page.fill("#key", "sesame")
    rule = json.dumps([{"type": "text", "text": AWKWARD, "keep": True, "name": None}])
    run(page, prompt=AWKWARD, raw=raw, start=AWKWARD, rule="custom", custom=rule, temperature=0.7)
    snippet = copy(page, kind)
    assert "sesame" not in snippet
    assert "Done." in paste(kind, snippet, STOPWHEN_API_KEY="sesame").stdout
    by_page, by_copy = engine.requests
    assert by_copy.prefix == by_page.prefix == AWKWARD
    assert by_copy.prompt == by_page.prompt
    assert by_copy.params.items() >= by_page.params.items()
    assert by_page.params["seed"] >= 0
    assert by_page.params["cache_prompt"] is False


def test_each_run_has_a_new_seed_unless_the_form_names_one(visit):
    page = visit(engine := ScriptedEngine("Done."))
    for seed in ["", "", "", "5", "5"]:
        run(page, temperature=1, seed=seed)
    seeds = [request.params["seed"] for request in engine.requests]
    assert len(set(seeds[:3])) > 1
    assert seeds[3:] == [5, 5]
    assert page.text_content("#cost").endswith("seed 5")


@pytest.mark.parametrize("kind", SHELLS)
def test_a_copy_for_a_server_with_a_key_says_to_set_the_variable(visit, kind):
    page = visit(engine := ScriptedEngine("Done."), api_key="sesame")
    fill(page)
    pasted = paste(kind, copy(page, kind))
    assert "Set STOPWHEN_API_KEY" in page.text_content("#copy-note")
    assert pasted.returncode
    assert "STOPWHEN_API_KEY: set it" in pasted.stderr
    assert not engine.requests


@pytest.mark.parametrize("kind", SHELLS)
def test_a_copied_vote_prints_its_tally(visit, kind):
    page = visit(ScriptedEngine(["Answer: 42"]))
    fill(page, rule="answer", vote=True, n=5, lead=2)
    assert "counts:{42:2}" in paste(kind, copy(page, kind)).stdout.translate(dict.fromkeys(b" '\""))


@pytest.mark.parametrize("kind", SHELLS)
def test_japanese_is_readable_in_a_copy_and_in_what_it_prints(visit, kind):
    page = visit(ScriptedEngine("東京です。"))
    fill(page, prompt="日本の首都は？")
    assert "日本の首都は？" in (snippet := copy(page, kind))
    assert "東京です。" in paste(kind, snippet).stdout


def test_a_snippet_goes_as_soon_as_it_is_out_of_date(visit):
    page = visit(ScriptedEngine("Done."))
    fill(page)
    for change in [
        lambda: page.fill("#prompt", "Another"),
        lambda: page.select_option("[name=rule]", "json"),
        lambda: page.check("[name=raw]"),
        lambda: run(page),
        lambda: run_example(page, "Three items"),
        lambda: page.click("#restore"),
    ]:
        assert copy(page, "curl") == page.inner_text("#snippet")
        change()
        assert page.inner_text("#copied") == ""


def test_a_broken_rule_is_not_copied(visit):
    page = visit(ScriptedEngine("Done."))
    fill(page)
    copy(page, "curl")
    fill(page, rule="custom", custom="{")
    page.click("#python")
    assert page.inner_text("#copied").startswith("Nothing was copied. The rule is not valid JSON")
    assert page.is_hidden("#snippet")


def test_without_a_clipboard_the_snippet_is_selected(visit):
    page = visit(ScriptedEngine("Done."))
    page.evaluate("delete Navigator.prototype.clipboard")
    fill(page)
    page.click("#curl")
    page.wait_for_selector("#copy-note:has-text('selected')")
    assert page.evaluate("getSelection().toString()") == page.text_content("#snippet")


@pytest.mark.parametrize("kind", SHELLS)
def test_a_copy_works_in_front_of_a_server_that_lists_no_models(upstream, visit_gateway, kind):
    page = visit_gateway()
    run(page)
    assert "ok" in paste(kind, copy(page, kind)).stdout
    by_page, by_copy = upstream.bodies
    assert by_copy == by_page


def test_a_server_that_cannot_skip_its_cache_is_not_asked_to(upstream, visit_gateway):
    page = visit_gateway("tiny")
    assert run(page) == "The model was done."
    assert "ok" in paste("python", copy(page, "python")).stdout
    assert "may differ" in page.text_content("#copy-note")
    by_page, by_copy = upstream.bodies
    assert by_page["seed"] == by_copy["seed"]
