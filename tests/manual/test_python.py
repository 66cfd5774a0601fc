"""The Python examples do what their pages say. `Example.run` checks the outputs that they state."""

import json
import re

import openai
import pytest

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.models import DEFAULT_MODEL, find_gguf
from tests.generation.templates import MAY_THINK
from tests.manual.pages import example
from tests.scripted import ScriptedEngine, scripted
from tests.serving import serving


@pytest.fixture
def start(open_model):
    """Run the block that opens a page's `llm`, and give its variables, for the blocks after it."""
    opened = []

    def start(first):
        opened.append(first.run())
        return opened[-1]

    yield start
    for names in opened:
        names["llm"].close()


def done_by(reply):
    return {(each.rule, each.action) for each in reply.actions}


def test_the_readmes_client_stops_at_the_fence(open_model):
    with serving(open_model()) as url:
        names = example("README.md", "OpenAI(").replacing("http://127.0.0.1:8080", url).run()
        names["client"].close()
    assert names["reply"].choices[0].message.content.endswith("\n```")


def test_the_readme_stops_goes_back_inserts_and_votes(start):
    names = start(example("README.md", "sw.LLM()"))
    assert names["days"].stopped_by.rule == "function"
    assert done_by(names["story"]) == {("ban", "retry")} and "a time" not in names["story"].text
    inserted = names["total"].actions[0]
    assert names["total"].text[inserted.start : inserted.end] == " 176472"
    assert len(names["poll"].choices) < 16


def test_the_python_page(start):
    names = start(example("python.md", "sw.LLM()"))
    example("python.md", "for chunk in llm").run(**names)
    names = example("python.md", "reply.error").run(**names)
    example("python.md", "row_params").run(**names)
    example("python.md", "AsyncLLM").run(**names)


def test_each_recipe_of_the_actions_page_acts(start):
    names = start(example("actions.md", "sw.LLM()"))
    assert "a time" not in example("actions.md", "sw.ban(").run(**names)["story"].text

    trip = example("actions.md", "field_validator").run(**names)["trip"]
    assert done_by(trip) == {("require", "retry")} and json.loads(trip.text)["city"] != "Paris"

    planets = example("actions.md", 'every="line"').run(**names)["planets"]
    assert done_by(planets) == {("require", "retry")}
    assert planets.text.strip() and "Earth" not in planets.text

    product = example("actions.md", "<calc>").run(**names)["product"]
    assert product.text[product.actions[0].start : product.actions[0].end] == " = 2993"


def test_thinking_is_made_longer_and_shorter(use_engine):
    longer = [
        ["<think>", "Hm.", "</think>", "Yes."],
        [" 7.", "</think>"],
        [" 11.", "</think>", "No."],
    ]
    sooner = [["<think>", "Answer: yes\n", "Answer: no\n", "Or is it?"], ["No."]]
    capped = [["<think>", *"." * 900], ["No."]]
    use_engine(ScriptedEngine(*longer, *sooner, *capped, template=MAY_THINK))
    names = example("actions.md", "thinker").run(sw=sw)
    names["thinker"].close()
    longer, sooner, capped = (names[name] for name in ("longer", "sooner", "capped"))
    assert longer.reasoning == "Hm.\nWait, 7.\nWait, 11."
    assert sooner.reasoning == "Answer: yes\nAnswer: no"
    assert re.fullmatch(r"\.{499,500}\nTime is up\.", capped.reasoning)
    assert longer.text == sooner.text == capped.text == "No."


def test_a_budget_ends_the_thinking_and_a_stop_only_the_answer(use_engine):
    thinking, answer = ["<think>", *["Hm.\n\n"] * 900], ["No.", "\n\n", "It is 7 * 11 * 13."]
    use_engine(ScriptedEngine(thinking, answer, template=MAY_THINK))
    reply = example("reasoning.md", "thinking_budget").run()["reply"]
    assert 190 < reply.reasoning.count("Hm.") <= 200
    assert reply.text == "No."


def test_each_grammar_shapes_its_reply(start):
    names = start(example("grammars.md", "sw.LLM()"))
    assert names["cold"].text in ("yes", "no") and re.fullmatch(r"\d{4}", names["year"].text)
    example("grammars.md", "is Par").run(**names)
    example("grammars.md", "Basket").run(**names)
    fruits = example("grammars.md", "item{3}").run(**names)["fruits"]
    assert re.fullmatch(r"(- [A-Z][a-z]{2,11}\n){3}", fruits.text)
    mood = example("grammars.md", "guided_choice").run(**names)["mood"]
    assert mood.text in ("positive", "negative")


def test_the_cache_is_laid_out_as_shown():
    folder, *files = (line.split()[0] for line in example("models.md", "v1").code.splitlines())
    entry = find_gguf(DEFAULT_MODEL).parent
    assert entry.match(folder.replace("<hash", "*"))
    assert all((entry / name).is_file() for name in files)


def test_a_vote_settles_early(start):
    assert len(start(example("evaluations.md", "vote=True"))["reply"].choices) < 16


def test_a_loop_is_left_behind(start):
    reply = start(example("loops.md", "recover"))["reply"]
    assert reply.stopped_by is None
    assert reply.text.count("The cat sat on the mat.") < 4 < len(reply.text.split())


def test_vllms_repetition_detection_ends_a_reply_at_three_copies():
    params = json.loads(example("loops.md", "repetition_detection").code)
    with scripted([Step(each, [ord(each)], tokens=1) for each in "So: " + "ab" * 50]) as (llm, _):
        reply = llm.complete("Well?", **params)
    assert (reply.text, reply.finish_reason) == ("So: ababab", "length")
    assert reply.stopped_by.rule == "repetition"


def test_watch_ends_the_sdks_stream_at_the_fence():
    engine = ScriptedEngine("So:\n```\ncode\n```\nThis means")
    with serving(engine) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        given = {"client": client, "model": "any", "messages": [{"role": "user", "content": "Hi"}]}
        printed = example("rules.md", "client.chat").run(sw=sw, **given)["printed"]
    assert printed == "So:\n```\ncode\n```"


@pytest.mark.transformers
def test_the_three_ways_to_use_transformers():
    replies = example("transformers.md", "StopWhen(").run()["stop"].replies()
    assert [each.stopped_by.match for each in replies] == ["6", "f"]
    assert example("transformers.md", "from_criteria(").run()["reply"].stopped_by.rule == "function"
    example("transformers.md", 'engine="transformers"').run()
