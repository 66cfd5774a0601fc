"""vLLM's real output processor and tokenizer, given steps that are written in advance."""

from __future__ import annotations

import gc
import inspect
import random
import re
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from transformers import AutoTokenizer
from vllm import RequestOutput, SamplingParams
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest, FinishReason
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.outputs import LogprobsLists

from stopwhen.errors import RequestError
from stopwhen.integrations.vllm.hook import assigning, install
from stopwhen.integrations.vllm.job import Job, Markers
from stopwhen.rules import function, json_value, loop, regex, rule, text
from tests.vllm_server import MODEL

pytestmark = pytest.mark.vllm

TOKENIZER = AutoTokenizer.from_pretrained(MODEL)
TOKENIZER.add_tokens(["<think>", "</think>"])
MARKERS = Markers(*TOKENIZER.convert_tokens_to_ids(["<think>", "</think>"]), TOKENIZER)
EOS = TOKENIZER.eos_token


def encode(string):
    return TOKENIZER.encode(string, add_special_tokens=False)


class Script:
    """One request. Token number `i` has the logprob `-i`."""

    def __init__(self, stop_when, *, stream=False, prompt="Hi", job=None, **sampling):
        switch = {"log_stats", "collect_stats"} & {*inspect.signature(OutputProcessor).parameters}
        self.processor = OutputProcessor(TOKENIZER, **dict.fromkeys(switch, False))
        install(SimpleNamespace(output_processor=self.processor))
        kind = RequestOutputKind.DELTA if stream else RequestOutputKind.FINAL_ONLY
        params = SamplingParams(max_tokens=999, logprobs=0, output_kind=kind, **sampling)
        request = EngineCoreRequest(
            "inner", encode(prompt), None, params, None, 0.0, None, None, None
        )
        request.external_req_id = "outer"
        with assigning(lambda choice: Job(rule(stop_when), **{"markers": None, **(job or {})})):
            self.processor.add_request(request, None)
        self.chunks, self.aborted, self.tokens = [], False, 0

    def step(self, token_ids, finish=None):
        numbers = np.arange(self.tokens, self.tokens + len(token_ids))
        self.tokens += len(token_ids)
        logprobs = LogprobsLists(np.array(token_ids)[:, None], -1.0 * numbers[:, None], numbers)
        step = EngineCoreOutput("inner", list(token_ids), logprobs, finish_reason=finish)
        result = self.processor.process_outputs([step])
        self.chunks += [output.outputs[0] for output in result.request_outputs]
        self.aborted |= bool(result.reqs_to_abort)

    def run(self, output, stride=1):
        token_ids = encode(output)
        finish = FinishReason.STOP if output.endswith(EOS) else FinishReason.LENGTH
        for start in range(0, len(token_ids), stride):
            if self.processor.has_unfinished_requests():
                is_last = start + stride >= len(token_ids)
                self.step(token_ids[start : start + stride], finish if is_last else None)
        assert not self.processor.has_unfinished_requests()
        self.last = self.chunks[-1]
        self.text = "".join(chunk.text for chunk in self.chunks)
        self.token_ids = [token for chunk in self.chunks for token in chunk.token_ids]
        return self


both_ways = pytest.mark.parametrize("stream", [False, True])


@both_ways
@pytest.mark.parametrize("flat", [False, True])
def test_a_step_of_several_tokens_is_cut_in_its_middle(stream, flat):
    script = Script(text(" X"), stream=stream, flat_logprobs=flat).run("z a X b c d e f", 4)
    assert (script.text, script.token_ids) == ("z a", encode("z a"))
    assert [list(position) for position in script.last.logprobs] == [[n] for n in encode("z a")]
    assert script.last.cumulative_logprob == -1
    assert (script.last.finish_reason, script.last.stop_reason) == ("stop", "text")
    assert script.aborted


def test_random_outputs_end_where_re_says_however_they_are_stepped():
    generator = random.Random(6)
    words = ["a", " b", "42", " ", "\n", "END", " EN", "🦊", "é", "Answer: "]
    patterns = [r"\d+", "END", "🦊+", r"Answer: \d+", r"b\n+a", r"(?s)é.*?é"]
    for _ in range(400):
        output = "".join(generator.choices(words, k=generator.randint(1, 25)))
        pattern, keep = generator.choice(patterns), generator.random() < 0.5
        script = Script(regex(pattern, keep=keep), stream=generator.random() < 0.7)
        script.run(output + generator.choice(["", EOS]), generator.randint(1, 5))
        match = re.search(pattern, output)
        assert script.text == (
            output[: match.end() if keep else match.start()] if match else output
        )
        assert getattr(script.last.stopped_by, "match", None) == (match and match[0])
        for chunk in script.chunks:
            assert [next(iter(position)) for position in chunk.logprobs] == list(chunk.token_ids)
        for chunk in script.chunks[:-1]:
            assert TOKENIZER.decode(chunk.token_ids) == chunk.text
        assert TOKENIZER.decode(script.token_ids).startswith(script.text)
        if match and script.token_ids and script.text != output:
            shorter = TOKENIZER.decode(script.token_ids[:-1])
            assert shorter.endswith("\ufffd") or not shorter.startswith(script.text)


def test_only_text_that_might_be_cut_is_held_back():
    script = Script(text(" two three"), stream=True).run("one two two four")
    assert [chunk.text for chunk in script.chunks] == ["one", " two", " two four"]


@both_ways
def test_a_match_that_the_token_limit_settles_wins(stream):
    script = Script(regex(r"\d+", keep=False), stream=stream).run("It is 42")
    assert (script.text, script.last.finish_reason) == ("It is ", "stop")
    assert not script.aborted


@both_ways
def test_vllms_own_stop_strings_work_beside_a_rule(stream):
    first = Script(regex(r"four"), stream=stream, stop=["two three"]).run("one two three four")
    assert (first.text, first.last.stop_reason, first.last.stopped_by) == (
        "one ",
        "two three",
        None,
    )
    second = Script(text("two"), stream=stream, stop=["three"]).run("one two three four")
    assert (second.text, second.last.stopped_by.match) == ("one ", "two")


def test_a_loop_is_an_unfinished_reply():
    last = Script(loop()).run("Well. " + "It goes round and round again. " * 100).last
    assert (last.finish_reason, last.stopped_by.rule) == ("length", "loop")


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("stride", [1, 5])
def test_a_function_is_asked_after_each_token_of_a_step(flat, stride):
    seen = []

    def third(out):
        choice = out.source.outputs[0]
        assert isinstance(out.source, RequestOutput)
        seen.append((out.prompt, choice.text, out.logprobs, choice.cumulative_logprob))
        assert choice.token_ids == out.token_ids
        assert len(choice.logprobs) == len(choice.token_ids)
        return len(out.token_ids) == 3

    script = Script(third, flat_logprobs=flat).run("a b c d e f", stride)
    assert seen == [
        ("Hi", "a", [0], 0),
        ("Hi", "a b", [0, -1], -1),
        ("Hi", "a b c", [0, -1, -2], -3),
    ]
    assert script.token_ids == encode("a b c")


@both_ways
def test_a_failure_keeps_the_text_so_far_and_frees_the_engine(stream):
    script = Script(lambda out: "c" in out and 1 / 0, stream=stream).run("a b c d e")
    assert (script.text, script.last.finish_reason, script.aborted) == ("a b c", "error", True)
    assert isinstance(script.last.error.__cause__, ZeroDivisionError)


def test_a_request_without_text_is_refused():
    with pytest.raises(RequestError, match="detokenize=True"):
        Script(text("a"), detokenize=False)


def test_a_finished_request_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        script = Script(text("b"))
        state = weakref.ref(script.processor.request_states["inner"])
        script.run("a b c")
        assert state() is None
    finally:
        gc.enable()


@both_ways
@pytest.mark.parametrize(("prompt", "opening"), [("Hi", "<think>"), ("Hi<think>\n", "")])
def test_rules_skip_the_thinking_unless_their_scope_says_so(stream, prompt, opening):
    output = f"{opening}maybe 12 or 3</think>It is 42, surely."

    def run(stop_when):
        return Script(stop_when, stream=stream, prompt=prompt, job={"markers": MARKERS}).run(output)

    answer = run(regex(r"\d+"))
    assert answer.text == f"{opening}maybe 12 or 3</think>It is 42"
    assert (answer.last.stopped_by.scope, answer.last.stopped_by.start) == ("answer", 6)
    thinking = run(regex(r"or \d+", scope="reasoning"))
    assert (thinking.text, thinking.last.stopped_by.scope) == (
        f"{opening}maybe 12 or 3",
        "reasoning",
    )
    assert thinking.token_ids == encode(thinking.text)
    assert run(regex(r"\d+", scope="all", count=3, keep=False)).text.endswith("</think>It is ")
    assert run(function(lambda out: out.startswith("It is"))).text.endswith("</think>It is")


def test_a_marker_quoted_in_the_answer_stays_text():
    script = Script(regex(r"\d+"), job={"markers": MARKERS}).run("Write <think> 1 time")
    assert script.text == "Write <think> 1"


@pytest.mark.parametrize(
    ("prefill", "output"),
    [
        ('{"a":', " 1} more"),
        ('<think>{}</think>{"a":', " 1} more"),
        ("<think>{", '}</think>{"a": 1}!'),
    ],
)
def test_rules_read_a_continued_message(prefill, output):
    script = Script(json_value(), job={"markers": MARKERS, "prefill": prefill}).run(output)
    assert script.last.stopped_by.match == '{"a": 1}'
    assert script.text.endswith(" 1}")
