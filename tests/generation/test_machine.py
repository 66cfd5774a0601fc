"""The state machine of a choice, by itself and under its driver."""

import asyncio
import multiprocessing
import time

import pytest

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.engines.template import CHATML
from stopwhen.formats import CallDelta
from stopwhen.generation import plan as planning
from stopwhen.generation.commands import Constrain, GoBack, Insert, Stop
from stopwhen.generation.generation import Generation
from stopwhen.generation.machine import ChoiceMachine, Phase
from stopwhen.generation.plan import Planner
from stopwhen.generation.replies import Chunk
from stopwhen.params import parse_params
from stopwhen.rules.watching.queries import Query
from stopwhen.transcript import TokenSpan
from tests.generation.templates import MAY_THINK, OPENS_THINKING
from tests.generation.test_llm import endless
from tests.scripted import ScriptedEngine, cuts, scripted

YES = 'root ::= "yes"'


def plan_for(engine, **params):
    return Planner(engine, parse_params(params, chat=True), chat=True).plan("Hi")


def machine_for(**params):
    machine = ChoiceMachine(plan_for(ScriptedEngine(template=MAY_THINK), **params), 0)
    assert list(machine.begin()) == []
    return machine


def commands(machine, text, **more):
    seen = []
    outcome = machine.receive(Step(text, tokens=1, **more))
    for event in () if isinstance(outcome, Chunk) else outcome:
        if isinstance(event, Query):
            event.run()
        elif isinstance(event, Stop | GoBack | Insert | Constrain):
            seen.append(type(event))
    return seen


def test_a_choice_goes_through_its_phases_with_no_event_loop():
    machine, seen = machine_for(grammar=YES), []
    for text, finish in [("\n", None), ("<think>", None), ("</think>", None), ("yes", "stop")]:
        seen.append((commands(machine, text, finish=finish), machine.phase))
    assert seen == [
        ([], Phase.OPENING),
        ([], Phase.THINKING),
        ([Insert, Constrain], Phase.ANSWER),
        ([Stop], Phase.ENDED),
    ]
    assert machine.transcript.text == "\n<think></think>\n\nyes"


def test_a_loop_makes_it_go_back():
    machine = machine_for(stop_when=sw.loop(action="recover"))
    assert commands(machine, "Well. " + "I cannot help with that. " * 200) == [GoBack]
    assert (machine.transcript.text.rstrip(), machine.phase) == (
        "Well. I cannot help with that.",
        Phase.ANSWER,
    )


def test_a_continued_reply_is_sent_with_the_tokens_that_the_model_wrote():
    with scripted(["a", "b", "c"], "Yes", template=OPENS_THINKING) as (llm, engine):
        llm.chat("Hi", start="<think>So ", thinking_budget=2)
    assert engine.requests[1].prefix == "So ab\n</think>\n\n"
    assert engine.requests[1].generated == [TokenSpan(3, 5, [0, 1])]


def test_text_that_is_held_when_a_budget_closes_the_thinking_is_kept():
    with scripted(["1 ", "<", "2"], "Yes", template=OPENS_THINKING) as (llm, engine):
        reply = llm.chat("Hi", thinking_budget=2, stop_when=sw.text(" <!", scope="all"))
    assert (reply.reasoning, reply.text, reply.choices[0].token_ids[:2]) == ("1 <", "Yes", [0, 1])
    assert engine.requests[1].prefix == "1 <\n</think>\n\n"


@pytest.mark.parametrize("text", ["Let me look.\n", "\n", "<th"])
def test_text_that_is_held_when_a_servers_call_begins_is_sent_first(text):
    call = Step(calls=[CallDelta(0, "{}", "a", "now")], tokens=1)
    for pieces in cuts(text):
        with scripted([*pieces, call, " Done."], template=None) as (llm, _):
            chunks = list(llm.chat("Hi", stop="\n\n", stream=True))
        at = next(index for index, chunk in enumerate(chunks) if chunk.tool_calls)
        assert "".join(chunk.text for chunk in chunks[: at + 1]) == text
        assert "".join(chunk.text for chunk in chunks[at + 1 :]) == " Done."


def thought(text):
    return Step(reasoning=text, tokens=1)


@pytest.mark.parametrize("template", [CHATML, MAY_THINK])
@pytest.mark.parametrize(
    ("start", "text"), [("", "  x = 1"), ("def f():", "\n  pass"), ("a", " b")]
)
def test_stop_tokens_cost_the_answer_none_of_its_white_space(template, start, text):
    with scripted(text, template=template) as (llm, _):
        assert llm.chat("Hi", start=start, stop_token_ids=[99]).text == start + text


@pytest.mark.parametrize("script", [[thought("Hm"), "A."], ["<think>Hm", "</think>A."]])
def test_the_token_that_begins_the_answer_is_one_of_its_own(script):
    seen = []
    with scripted([*script, " b.", " c"], template=None) as (llm, _):
        reply = llm.chat("Hi", stop=".", min_tokens=2, stop_when=seen.append, logprobs=True)
    assert reply.text == "A. b"
    with scripted(script, template=None) as (llm, _):
        llm.chat("Hi", stop_when=seen.append, logprobs=True)
    assert (seen[-1], seen[-1].tokens, seen[-1].logprobs) == ("A.", 1, [-1.0])


@pytest.mark.parametrize("rest", [" world", "\n\nworld"])
def test_a_servers_thinking_in_mid_answer_leaves_the_answer_whole(rest):
    with scripted(["Hello", *map(thought, "abc"), rest], template=None) as (llm, engine):
        reply = llm.chat("Hi", thinking_budget=2)
    assert (reply.text, reply.reasoning, len(engine.requests)) == ("Hello" + rest, "abc", 1)


def test_a_stop_after_a_servers_call_does_not_hide_the_call():
    call = Step(calls=[CallDelta(0, "{}", "a", "now")], tokens=1)
    with scripted([call, *map(thought, "abc"), "a END b"], template=None) as (llm, engine):
        reply = llm.chat("Hi", stop="END", thinking_budget=2)
    assert (reply.text, reply.finish_reason, len(engine.requests)) == ("a ", "tool_calls", 1)


def test_a_budget_holds_for_a_model_that_thinks_under_a_plain_template():
    with scripted(["<think>", "a", "b", "c"], "Yes", template=CHATML) as (llm, _):
        reply = llm.chat("Hi", thinking_budget=2)
    assert (reply.reasoning, reply.text) == ("ab", "Yes")


def test_a_budget_is_refused_where_the_thinking_has_unknown_markers():
    template = "{% if enable_thinking %}Reason inside <<< >>>.{% endif %}" + CHATML
    with scripted("", template=template) as (llm, _), pytest.raises(sw.RequestError) as caught:
        llm.chat("Hi", thinking_budget=2)
    assert (caught.value.param, caught.value.code) == ("thinking_budget", "unsupported_parameter")


def test_an_error_of_ours_inside_a_stop_function_fails_the_request():
    with scripted(endless()) as (llm, _), pytest.raises(sw.StopwhenError, match="max_tokenz"):
        llm.chat("Hi", stop_when=lambda out: llm.chat(out, max_tokenz=1))


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, GeneratorExit, BaseException])
def test_a_stop_function_that_raises_more_than_an_exception_fails_the_request(error):
    def plain(out):
        raise error

    async def awaited(out):
        raise error

    with scripted("abc") as (llm, _):
        for function in (plain, awaited):
            with pytest.raises(sw.StopwhenError, match=f"raised {error.__name__}"):
                llm.chat("Hi", stop_when=function)
        assert llm.chat("Hi").text == "abc"


def test_one_choice_can_be_ended_without_the_others():
    async def main():
        engine = ScriptedEngine(endless(), [0.01, *"abc"])
        generation = await Generation.start(engine, [plan_for(engine, n=2)], time.monotonic())
        generation.cancel(0)
        reply = await generation.reply()
        assert (reply.choices[-1].text, reply.choices[-1].finish_reason) == ("abc", "stop")
        assert (reply.error, engine.open) == (None, 0)

    asyncio.run(main())


class OneSlot(ScriptedEngine):
    """A server that answers a request, even with its headers, only when the last is over."""

    def generate(self, request):
        slot, steps = vars(self).setdefault("slot", asyncio.Lock()), super().generate(request)

        class InTurn:
            async def __aenter__(self):
                await slot.acquire()
                return await steps.__aenter__()

            async def __aexit__(self, *error):
                slot.release()
                return await steps.__aexit__(*error)

        return InTurn()


def test_choices_and_prompts_that_a_server_takes_one_at_a_time_all_finish():
    async def main():
        engine = OneSlot("a" * 1100 + "!b")
        plans = [plan_for(engine, n=2, stop="!")] * 2
        reply = await (await Generation.start(engine, plans, time.monotonic())).reply()
        assert [choice.text for choice in reply.choices] == ["a" * 1100] * 4

    asyncio.run(asyncio.wait_for(main(), 120))


def test_a_batch_builds_its_rule_and_checks_its_grammar_once(monkeypatch):
    built, rule_of = [], planning.rule_of
    monkeypatch.setattr(planning, "rule_of", lambda params: built.append("rule") or rule_of(params))
    monkeypatch.setattr("stopwhen.generation.shape.check", lambda grammar: built.append("grammar"))
    with scripted("yes") as (llm, _):
        replies = llm.chat(["a", "b", "c"], stop="s", grammar=YES)
    assert ([reply.text for reply in replies], sorted(built)) == (["ye"] * 3, ["grammar", "rule"])


_before_the_fork = []


def ask_in_the_child(prompt):
    return _before_the_fork[0].chat(prompt).text


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_model_from_before_a_fork_says_what_to_do():
    with scripted("a") as (llm, _):
        _before_the_fork[:] = [llm]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            with pytest.raises(sw.EngineError, match="open it inside each worker"):
                pool.apply_async(ask_in_the_child, ["Hi"]).get(120)
        assert llm.chat("Hi").text == "a"


def ask_in_the_child_without_blocking(prompt):
    return asyncio.run(_before_the_fork[0].chat(prompt)).text


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_so_does_an_async_model_in_this_process(llm):
    _before_the_fork[:] = [llm._inner]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        with pytest.raises(sw.EngineError, match="open it inside each worker"):
            pool.apply_async(ask_in_the_child_without_blocking, ["Hi"]).get(120)


def test_the_prompt_is_counted_when_time_runs_out_before_the_first_token(llm):
    late = llm.chat("Hi", start="Well,", max_time=1e-9)
    assert (late.text, late.finish_reason, late.usage.completion_tokens) == ("Well,", "length", 0)
    assert (
        late.usage.prompt_tokens == llm.chat("Hi", start="Well,", max_tokens=1).usage.prompt_tokens
    )
