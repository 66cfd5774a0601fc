"""`add_stop_when` on a real `vllm.LLM`. vLLM's own uncut replies are the oracle."""

from __future__ import annotations

import pytest
from vllm import RequestOutput, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

from stopwhen.errors import RequestError
from stopwhen.integrations.vllm import add_stop_when
from stopwhen.rules import json_value, loop, regex, text
from tests.manual.pages import example
from tests.vllm_server import vllm_offline

pytestmark = pytest.mark.vllm

COUNTING = "1, 2, 3, 4,"
LETTERS = "a b c d e f"


def greedy(**options):
    return SamplingParams(**{"temperature": 0, "max_tokens": 24, **options})


@pytest.fixture(scope="module")
def running():
    with vllm_offline() as (llm, steps):
        yield add_stop_when(llm), steps


@pytest.fixture
def llm(running):
    yield running[0]
    processor = running[0].llm_engine.output_processor
    assert not (processor.request_states or processor.parent_requests or processor.external_req_ids)


def test_a_rule_cuts_the_reply_with_its_ids_and_logprobs(llm):
    whole = llm.generate(COUNTING, greedy(logprobs=1))[0].outputs[0]
    [result] = llm.generate(COUNTING, greedy(logprobs=1), stop_when=regex(r", 7\b", keep=False))
    cut = result.outputs[0]
    assert type(result) is RequestOutput
    assert whole.stopped_by is None
    assert cut.text == whole.text[: whole.text.index(", 7")]
    assert llm.get_tokenizer().decode(cut.token_ids) == cut.text
    expected = [at[token].logprob for at, token in zip(whole.logprobs, cut.token_ids, strict=False)]
    assert len(cut.logprobs) == len(expected)
    assert cut.cumulative_logprob == pytest.approx(sum(expected), abs=0.1)
    assert (cut.finish_reason, cut.stopped_by.match) == ("stop", ", 7")


def test_each_prompt_can_have_its_own_rule_or_none(llm):
    rules = [text("6"), None, lambda out: out.source.prompt == LETTERS and len(out.token_ids) == 2]
    results = llm.generate([COUNTING, COUNTING, LETTERS], greedy(), stop_when_each=rules)
    first, second, third = (result.outputs[0] for result in results)
    assert first.text == second.text.partition("6")[0]
    assert (second.finish_reason, second.stopped_by) == ("length", None)
    assert (len(third.token_ids), third.stopped_by.rule) == (2, "function")


def test_every_choice_stops_by_itself(llm):
    def after_its_index(out):
        return len(out.token_ids) > 2 * out.source.outputs[0].index

    sampling = SamplingParams(n=3, seed=1, max_tokens=24, ignore_eos=True)
    results = llm.generate([COUNTING, LETTERS], sampling, stop_when_each=[after_its_index, loop()])
    lengths = [[len(choice.token_ids) for choice in result.outputs] for result in results]
    assert lengths == [[1, 3, 5], [24, 24, 24]]


def test_matches_inside_min_tokens_are_skipped(llm):
    choice = llm.generate(COUNTING, greedy(min_tokens=7), stop_when=text(","))[0].outputs[0]
    assert choice.text == " 5, 6, 7"


def test_a_rule_stops_a_reply_that_ignores_its_end_token(llm):
    end = llm.get_tokenizer().eos_token_id
    sampling = greedy(ignore_eos=True, logit_bias={end: 100})
    [result] = llm.generate(COUNTING, sampling, stop_when=lambda out: len(out.token_ids) == 3)
    assert result.outputs[0].token_ids == [end] * 3


def test_a_failing_function_fails_its_own_request_alone(llm):
    rules = [lambda out: out.missing, text("6")]
    failed, fine = llm.generate([COUNTING] * 2, greedy(), stop_when_each=rules)
    assert failed.outputs[0].finish_reason == "error"
    assert "AttributeError" in str(failed.outputs[0].error)
    assert (fine.outputs[0].text, fine.outputs[0].error) == (" 5, ", None)


def test_chat_reads_the_message_that_it_continues(llm):
    messages = [
        {"role": "user", "content": "Give the capital of France as JSON."},
        {"role": "assistant", "content": '{"capital": "'},
    ]
    options = {"continue_final_message": True, "add_generation_prompt": False}
    [result] = llm.chat(messages, greedy(), stop_when=json_value(), **options)
    assert result.outputs[0].stopped_by.match == '{"capital": "' + result.outputs[0].text


def test_queued_prompts_keep_their_rules(llm):
    add_stop_when(llm).enqueue(COUNTING, greedy(), stop_when=text("6"))
    llm.enqueue(COUNTING, greedy(), stop_when=text("7"))
    assert [result.outputs[0].text for result in llm.wait_for_completion()] == [" 5, ", " 5, 6, "]


async def waits(out):
    return True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_when": "END"}, "ambiguous"),
        ({"stop_when": waits}, "async"),
        ({"stop_when": loop(action="recover")}, "rewind"),
        ({"stop_when": text("a", scope="reasoning")}, "reasoning parser"),
        ({"stop_when_each": [text("a")]}, "each of the 2 prompts"),
        ({"stop_when_each": [None, {"type": "txt"}]}, r"stop_when_each\[1\].type"),
        ({"stop_when": text("a"), "stop_when_each": [None, None]}, "together"),
        (
            {"stop_when": text("a"), "sampling_params": [greedy(), greedy(detokenize=False)]},
            "detokenize",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_leaves_nothing_queued(llm, options, message):
    with pytest.raises(RequestError, match=message):
        llm.generate([COUNTING, LETTERS], **options)


def test_a_rule_frees_the_worker_as_a_stop_string_does(llm, running):
    steps = running[1]
    steps.by_request()
    steps.clear()
    llm.generate(COUNTING, greedy(max_tokens=500), stop_when=text("6"))
    # The match is the fifth token. How many more run before the abort lands is a race.
    assert 5 <= steps.count() < 15


def test_the_manuals_example_prints_what_it_says(llm, monkeypatch):
    monkeypatch.setattr("vllm.LLM", lambda *arguments, **options: llm)
    example("vllm.md", "add_stop_when").run()


WRITES_CALLS = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "</tool_call>{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_a_call_is_spared_where_the_chat_has_tools(llm):
    call = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
    city = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": city}}]
    params = greedy(max_tokens=100, structured_outputs=StructuredOutputsParams(choice=[call]))

    def reply(**options):
        messages = [{"role": "user", "content": "Weather?"}]
        options |= {"chat_template": WRITES_CALLS, "stop_when": text("Oslo")}
        return llm.chat(messages, params, **options)[0].outputs[0].text

    assert reply(tools=tools) == call
    assert reply() == call[: call.index("Oslo")]
