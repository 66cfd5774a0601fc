"""What every engine must do, checked through `sw.LLM` on SmolLM2-135M-Instruct.

Subclass `EngineContract` as `Test...`, beside an `llm` fixture with a context of at most 4,096
tokens. A test is skipped only for something that the engine does not declare, and only after the
engine has been seen to refuse it.
"""

import json
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jsonschema
import pytest

import stopwhen as sw
from stopwhen.engines.local import LocalEngine

COUNTING = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
COUNTED = "".join(f" {number}," for number in range(13, 100))
REPEATING = "The cat sat on the mat and looked at the door. " * 6
STORY = "Once upon a time, there was a"
GREEDY = {"temperature": 0}
HOT = {"temperature": 1.5, "max_tokens": 12}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "large": {"type": "boolean"}},
    "required": ["city", "large"],
    "additionalProperties": False,
}

#: A value that changes something, for each parameter that an engine may lack.
OPTIONAL = {
    "top_k": 5,
    "top_p": 0.9,
    "min_p": 0.1,
    "typical_p": 0.9,
    "top_n_sigma": 1.0,
    "min_keep": 2,
    "dynatemp_range": 0.5,
    "xtc_probability": 0.5,
    "dry_multiplier": 0.8,
    "mirostat": 2,
    "adaptive_target": 0.5,
    "samplers": ["top_k", "temperature"],
    "repeat_penalty": 1.1,
    "repeat_last_n": -1,
    "repetition_penalty": 1.1,
    "presence_penalty": 0.5,
    "frequency_penalty": 0.5,
    "logit_bias": {"100": -5},
    "seed": 2**64 - 2,
    "stop_token_ids": [100],
    "min_tokens": 1,
    "ignore_eos": True,
    "cache_prompt": False,
    "return_token_ids": True,
}


def engine_of(llm):
    return llm._inner._engine


def needs(llm, **params):
    """Return the parameters, unless the engine lacks one: then see it refused, and skip."""
    for name, value in params.items():
        if name not in engine_of(llm).supports:
            with pytest.raises(sw.RequestError) as refusal:
                llm.complete(COUNTING, max_tokens=50, **{name: value})
            assert refusal.value.param.startswith(name)
            assert engine_of(llm).name in str(refusal.value)
            pytest.skip(f"{engine_of(llm).name} refuses {name}")
    return params


def needs_to_continue_chats(llm):
    if not engine_of(llm).continues_chat:
        with pytest.raises(sw.RequestError) as refusal:
            llm.chat("Hello", start="Well", max_tokens=1)
        assert refusal.value.param == "start"
        pytest.skip(f"{engine_of(llm).name} refuses to continue a message")


@contextmanager
def needs_grammars(llm):
    """Around a regex. If the engine takes only schemas, see it refused, and skip."""
    if "grammar" in engine_of(llm).supports:
        yield
        return
    with pytest.raises(sw.RequestError, match=f"structured_outputs.*{engine_of(llm).name}"):
        yield
    pytest.skip(f"{engine_of(llm).name} refuses a regex")


def wait_until_idle(llm):
    deadline = time.monotonic() + 60
    while (status := llm._run(engine_of(llm).status())).running or status.waiting:
        assert time.monotonic() < deadline, f"the engine is still busy: {status}"
        time.sleep(0.02)
    assert status.fault is None


class EngineContract:
    #: Tokens that the engine may sample after it was told to stop. It is loose, for busy machines.
    overrun = 40
    #: Whether the prompt is counted before the reply's end. If not, a stop leaves the count at 0.
    counts_prompt_first = True
    #: Whether the engine has a tokenizer to share.
    shares_tokenizer = True
    #: Whether a raw completion can have logprobs, where a chat can.
    scores_completions = True

    @pytest.fixture
    def sampled(self, llm):
        """A function that counts every token sampled so far. Override it for a remote engine."""
        engine = engine_of(llm)
        return (lambda: engine.scheduler.sampled) if isinstance(engine, LocalEngine) else None

    def past_a_stop(self, llm):
        """A local engine is paced by its rules, so it wastes one token however busy it is."""
        return 1 if isinstance(engine_of(llm), LocalEngine) else self.overrun

    # Text

    def test_a_completion_runs_to_max_tokens(self, llm):
        reply = llm.complete(COUNTING, max_tokens=12, **GREEDY)
        assert reply.text == " 13, 14, 15,"
        assert (reply.finish_reason, reply.stopped_by) == ("length", None)
        assert reply.usage.completion_tokens == 12
        assert reply.usage.prompt_tokens == len(COUNTING)  # Each digit, comma and space is one.

    def test_a_chat_ends_by_itself_without_showing_its_end_token(self, llm):
        reply = llm.chat("What is the capital of France? Answer in one sentence.", **GREEDY)
        assert "Paris" in reply.text and "<|" not in reply.text
        assert (reply.finish_reason, reply.stopped_by) == ("stop", None)

    def test_a_stream_joined_is_the_whole_reply(self, llm):
        params = {"stop": "16, 17", **GREEDY}
        chunks = list(llm.complete(COUNTING, stream=True, **params))
        assert "".join(chunk.text for chunk in chunks) == llm.complete(COUNTING, **params).text
        assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]

    def test_without_max_tokens_a_reply_goes_past_any_default(self, llm):
        reply = llm.complete(COUNTING, stop=" 24", **GREEDY)
        assert reply.text == COUNTED[: COUNTED.index(" 24")]

    def test_a_character_split_over_tokens_arrives_whole(self, llm):
        params = {"stop_when": sw.text("😀", count=3, keep=True), "max_tokens": 12, **GREEDY}
        chunks = llm.complete("😀" * 12, stream=True, **params)  # Each is three tokens.
        assert "".join(chunk.text for chunk in chunks) == "😀😀😀"

    def test_max_tokens_may_be_zero(self, llm):
        reply = llm.complete(COUNTING, max_tokens=0)
        assert (reply.text, reply.finish_reason, reply.usage.completion_tokens) == ("", "length", 0)

    def test_a_prompt_past_the_context_is_refused(self, llm):
        with pytest.raises(sw.RequestError) as refusal:
            llm.complete("1, " * 4000, max_tokens=1)
        assert (refusal.value.status, refusal.value.code) == (400, "context_length_exceeded")

    def test_max_tokens_may_be_more_than_the_context_holds(self, llm):
        assert llm.complete(COUNTING, max_tokens=10**6, stop="14", **GREEDY).text == " 13, "
        assert llm.chat("Hi", max_tokens=10**6, stop_regex=r"\w", **GREEDY).stopped_by

    # Rules

    def test_a_stop_string_is_cut_and_usage_ends_there(self, llm):
        reply = llm.complete(COUNTING, stop=" 15", max_tokens=60, **GREEDY)
        assert (reply.text, reply.finish_reason) == (" 13, 14,", "stop")
        assert (reply.stopped_by.rule, reply.stopped_by.start) == ("text", 8)
        assert 11 <= reply.usage.completion_tokens <= 14  # A busy server sends several at once.
        assert reply.usage.prompt_tokens == (len(COUNTING) if self.counts_prompt_first else 0)

    def test_a_regex_waits_until_its_match_is_settled(self, llm):
        reply = llm.complete(COUNTING, stop_regex=r"14, \d+", max_tokens=60, **GREEDY)
        assert (reply.text, reply.stopped_by.match) == (" 13, 14, 15", "14, 15")

    def test_a_function_stops_a_reply(self, llm):
        reply = llm.complete(COUNTING, stop_when=lambda out: out.count(",") >= 2, **GREEDY)
        assert reply.text.startswith(" 13, 14,") and "16" not in reply.text
        assert reply.stopped_by.rule == "function"

    def test_a_function_that_raises_fails_its_own_request_alone(self, llm):
        with pytest.raises(sw.StopwhenError) as failure:
            llm.complete(COUNTING, stop_when=lambda out: "14" in out and 1 / 0, **GREEDY)
        assert failure.value.text.startswith(" 13, 1")
        assert llm.complete(COUNTING, max_tokens=3, **GREEDY).text == " 13"

    def test_a_stop_wins_over_max_tokens_in_the_same_step(self, llm):
        reply = llm.complete(COUNTING, stop=",", max_tokens=4, **GREEDY)
        assert (reply.text, reply.finish_reason) == (" 13", "stop")

    def test_a_loop_is_stopped(self, llm):
        reply = llm.complete(REPEATING.strip(), stop_when=sw.loop(), max_tokens=500, **GREEDY)
        assert (reply.finish_reason, reply.stopped_by.rule) == ("length", "loop")

    def test_recovery_leaves_a_loop_even_when_greedy(self, llm):
        rule = sw.loop(action="recover")
        reply = llm.complete(REPEATING.strip(), stop_when=rule, max_tokens=260, **GREEDY)
        assert reply.recoveries >= 1
        assert reply.text.count("The cat sat on the mat and looked at the door") < 5

    def test_max_time_cuts_a_reply_short(self, llm):
        reply = llm.complete(COUNTING, max_time=0.2, **GREEDY)
        assert reply.finish_reason == "length" and COUNTED.startswith(reply.text[:200])
        wait_until_idle(llm)

    # Rules that act

    def test_a_banned_word_is_gone_back_from_even_when_greedy(self, llm):
        word = llm.complete(STORY, max_tokens=4, **GREEDY).text.split()[1]
        reply = llm.complete(STORY, stop_when=sw.ban(word), stop=".", max_tokens=40, **GREEDY)
        assert reply.text.strip() and word not in re.findall(r"\w+", reply.text)
        assert reply.actions[0].action == "retry"
        assert not (reply.stopped_by and reply.stopped_by.rule == "ban")

    def test_a_retry_under_a_grammar_takes_the_other_way(self, llm):
        params = needs(llm, grammar='root ::= " cat" | " dog"') | GREEDY
        plain = llm.complete(STORY, max_tokens=12, **params).text
        reply = llm.complete(STORY, stop_when=sw.ban(plain.strip()), max_tokens=12, **params)
        assert {plain, reply.text} == {" cat", " dog"} and reply.finish_reason == "stop"

    def test_the_model_goes_on_after_an_insert(self, llm):
        rule = sw.text("13,", insert=" 14, 15,", times=1)
        reply = llm.complete(COUNTING, stop_when=rule, stop=" 17", max_tokens=30, **GREEDY)
        (action,) = reply.actions
        assert (reply.text, reply.text[action.start : action.end]) == (COUNTED[:16], " 14, 15,")

    def test_an_insert_that_spells_a_control_token_stays_in_the_text(self, llm):
        rule = sw.text("13,", insert="<|im_end|>", times=1)
        reply = llm.complete(COUNTING, stop_when=rule, max_tokens=8, **GREEDY)
        assert reply.text.startswith(" 13,<|im_end|>")

    # Freeing the engine

    @pytest.mark.parametrize("how", ["a rule", "leaving the loop", "cancel"])
    def test_an_ended_request_frees_the_engine(self, llm, sampled, how):
        wait_until_idle(llm)
        before = sampled and sampled()
        stop = ["14"] if how == "a rule" else []
        stream = llm.complete(COUNTING, stream=True, stop=stop, max_tokens=1000, **GREEDY)
        for _ in stream:
            if how == "leaving the loop":
                break
            if how == "cancel":
                stream.cancel()
        wait_until_idle(llm)
        assert llm.complete(COUNTING, max_tokens=3, **GREEDY).text == " 13"
        if sampled:
            allowed = self.past_a_stop(llm) if how == "a rule" else self.overrun
            assert sampled() - before <= 7 + 3 + allowed  # " 13, 14", and then " 13"

    @pytest.mark.parametrize("rule", [sw.regex(r"14, \d+"), lambda out: "14" in out, sw.text("3")])
    def test_few_tokens_are_sampled_past_any_kind_of_stop(self, llm, sampled, rule):
        wait_until_idle(llm)
        before = sampled and sampled()
        reply = llm.complete(COUNTING, stop_when=rule, max_tokens=1000, **GREEDY)
        wait_until_idle(llm)
        assert reply.stopped_by
        if sampled:
            assert sampled() - before <= reply.usage.completion_tokens + self.past_a_stop(llm)

    # Several at once

    def test_each_row_of_a_batch_ends_by_itself(self, llm):
        prompts = [COUNTING, COUNTING + " 13, 14, 15,", "1, " * 4000]
        first, second, third = llm.complete(prompts, stop="17", max_tokens=10, **GREEDY)
        assert (first.text, first.finish_reason) == (" 13, 14, 1", "length")
        assert (second.text, second.finish_reason) == (" 16, ", "stop")
        assert third.error.code == "context_length_exceeded"

    def test_threads_get_their_own_replies(self, llm):
        def count_to(last):
            return llm.complete(COUNTING, stop_regex=f" {last},", **GREEDY).text

        with ThreadPoolExecutor(4) as pool:
            texts = list(pool.map(count_to, range(13, 17)))
        assert texts == [COUNTED[:length] for length in (4, 8, 12, 16)]

    def test_choices_differ_and_are_counted_together(self, llm):
        reply = llm.complete(STORY, n=3, **HOT)
        assert [choice.index for choice in reply.choices] == [0, 1, 2]
        assert len({choice.text for choice in reply.choices}) > 1
        assert reply.usage.prompt_tokens == 8 and 12 < reply.usage.completion_tokens <= 36

    # Parameters

    @pytest.mark.parametrize("name", OPTIONAL)
    def test_a_parameter_is_taken_or_refused_by_name(self, llm, name):
        params = needs(llm, **{name: OPTIONAL[name]})
        assert llm.complete(STORY, max_tokens=2, **params).finish_reason in ("length", "stop")

    def test_a_value_that_changes_nothing_is_always_taken(self, llm):
        neutral = {"mirostat": 0, "min_p": 0, "top_k": 0, "typical_p": 1, "min_tokens": 0}
        neutral |= {"ignore_eos": False, "logit_bias": {}, "seed": -1, "logprobs": False}
        assert llm.complete(COUNTING, max_tokens=3, **GREEDY, **neutral).text == " 13"

    def test_top_k_of_one_is_greedy_at_any_temperature(self, llm):
        params = needs(llm, top_k=1)
        assert llm.complete(COUNTING, max_tokens=8, temperature=2, **params).text == " 13, 14,"

    def test_a_seed_repeats_a_reply_and_no_seed_does_not(self, llm):
        params = needs(llm, seed=7) | HOT
        # The first is left out: a prompt that comes from a cache can be rounded differently.
        _, first, second = (llm.complete(STORY, **params).text for _ in range(3))
        assert first == second
        assert len({llm.complete(STORY, **HOT).text for _ in range(3)}) > 1

    def test_logit_bias_bans_and_forces(self, llm):
        space, comma = 216, 28
        params = needs(llm, logit_bias={str(comma): 100})
        assert llm.complete(COUNTING, max_tokens=3, **GREEDY, **params).text == ",,,"
        assert llm.complete(COUNTING, max_tokens=1, logit_bias={space: False}, **GREEDY).text != " "

    def test_a_stop_token_ends_the_reply_unseen(self, llm):
        reply = llm.complete(COUNTING, max_tokens=20, **GREEDY, **needs(llm, stop_token_ids=[28]))
        assert (reply.text, reply.finish_reason) == (" 13", "stop")

    def test_ignore_eos_runs_to_max_tokens(self, llm):
        reply = llm.chat("Say hi.", max_tokens=40, **GREEDY, **needs(llm, ignore_eos=True))
        assert (reply.finish_reason, reply.usage.completion_tokens) == ("length", 40)

    def test_min_tokens_holds_off_a_rule(self, llm):
        reply = llm.complete(COUNTING, stop=",", **GREEDY, **needs(llm, min_tokens=6))
        assert reply.text == " 13, 14"

    # Forced starts

    def test_a_start_leads_a_completion_and_counts_as_prompt(self, llm):
        reply = llm.complete(COUNTING, start=" 13, 14,", stop=" 17", **GREEDY)
        assert reply.text == " 13, 14, 15, 16,"
        if not self.counts_prompt_first:
            reply = llm.complete(COUNTING, start=" 13, 14,", max_tokens=1)
        assert reply.usage.prompt_tokens >= len(COUNTING) + 7

    def test_a_start_may_end_in_a_space(self, llm):
        prompt = "Q: What is the capital of France?\nA:"
        reply = llm.complete(prompt, start=" The capital of France is ", max_tokens=2, **GREEDY)
        assert reply.text.startswith(" The capital of France is Paris")

    def test_a_final_space_that_is_a_token_of_its_own_is_not_generated(self, llm):
        reply = llm.complete(COUNTING, start=" 13, ", max_tokens=2, **GREEDY)
        assert (reply.text, reply.usage.completion_tokens) == (" 13, 14", 2)

    def test_a_start_is_returned_once_and_a_prefill_is_not(self, llm):
        needs_to_continue_chats(llm)
        question = {"role": "user", "content": "What is the capital of France?"}
        start, params = "The capital of France is", {"stop": ".", "max_tokens": 8, **GREEDY}
        prefilled = [question, {"role": "assistant", "content": start}]
        assert llm.chat([question], start=start, **params).text == f"{start} Paris"
        assert llm.chat(prefilled, **params).text == " Paris"
        assert llm.chat(prefilled, echo=True, **params).text == f"{start} Paris"

    # Grammars

    def test_a_gbnf_grammar_shapes_the_reply_and_ends_it(self, llm):
        params = needs(llm, grammar='root ::= "<" [a-c]{3} ">"')
        reply = llm.complete(STORY, max_tokens=20, **params)
        assert re.fullmatch("<[a-c]{3}>", reply.text) and reply.finish_reason == "stop"

    def test_a_schema_gives_a_valid_value(self, llm):
        params = needs(llm, json_schema=CITY)
        reply = llm.chat("Name a city, in JSON.", max_tokens=80, **GREEDY, **params)
        jsonschema.validate(json.loads(reply.text), CITY)

    def test_a_regex_and_a_choice_shape_the_reply(self, llm):
        params = needs(llm, structured_outputs={"regex": r"[0-9]{2}-(x|y)"})
        with needs_grammars(llm):
            reply = llm.complete(STORY, max_tokens=20, **params)
        assert re.fullmatch(r"[0-9]{2}-(x|y)", reply.text)
        choice = {"choice": ['a "red" one', "é\\"]}
        assert llm.chat("Pick.", structured_outputs=choice, max_tokens=20).text in choice["choice"]

    def test_a_grammar_that_is_cut_short_says_so(self, llm):
        reply = llm.complete(STORY, max_tokens=3, **needs(llm, grammar="root ::= [0-9]{20}"))
        assert re.fullmatch("[0-9]{3}", reply.text) and reply.finish_reason == "length"

    def test_a_finished_grammar_wins_over_min_tokens_and_ignore_eos(self, llm):
        params = needs(llm, json_schema={"type": "boolean"}, ignore_eos=True)
        if "min_tokens" in engine_of(llm).supports:
            params["min_tokens"] = 20
        reply = llm.complete("Is it so? Answer:", max_tokens=40, **GREEDY, **params)
        assert json.loads(reply.text) in (True, False) and reply.finish_reason == "stop"

    @pytest.mark.parametrize("start", ['{"city":', '{"city": ', '{"city": "Pa'])
    def test_a_schema_resumes_after_a_start_or_is_refused(self, llm, start):
        params = needs(llm, json_schema=CITY)
        try:
            reply = llm.chat("Name a city, in JSON.", start=start, max_tokens=80, **params)
        except sw.RequestError as refusal:
            assert (refusal.param, refusal.code) == ("start", "unsupported_parameter")
        else:
            assert reply.text.startswith(start)
            jsonschema.validate(json.loads(reply.text), CITY)

    def test_a_start_outside_the_grammar_is_refused(self, llm):
        with pytest.raises(sw.RequestError) as refusal:
            llm.complete(STORY, start="maybe", **needs(llm, grammar='root ::= "yes" | "no"'))
        assert refusal.value.param == "start"

    # Tokens

    @pytest.mark.parametrize("route", ["complete", "chat"])
    def test_logprobs_spell_the_text_and_are_cut_with_it(self, llm, route):
        params = needs(llm, logprobs=True, top_logprobs=3) | GREEDY
        prompt = COUNTING if route == "complete" else "Count to ten, with commas."
        if route == "complete" and not self.scores_completions:
            with pytest.raises(sw.RequestError, match=r"logprobs: .* in a chat only"):
                llm.complete(prompt, **params)
            pytest.skip(f"{engine_of(llm).name} refuses logprobs on a completion")
        reply = getattr(llm, route)(prompt, stop=[",", "."], max_tokens=30, **params)
        logprobs = reply.choices[0].logprobs
        assert reply.text and b"".join(each.bytes for each in logprobs).decode() == reply.text
        for each in logprobs:
            scores = [other.logprob for other in each.top]
            assert len(scores) == 3 and scores == sorted(scores, reverse=True)
            assert each.logprob == pytest.approx(scores[0], abs=1e-4)
            assert sum(map(math.exp, scores)) <= 1.001

    def test_the_end_token_has_no_logprob(self, llm):
        reply = llm.chat("Say hi.", max_tokens=100, **GREEDY, **needs(llm, logprobs=True))
        logprobs = reply.choices[0].logprobs
        assert reply.finish_reason == "stop"
        assert "".join(each.token for each in logprobs) == reply.text
        assert reply.usage.completion_tokens == len(logprobs) + 1
        assert not any(each.top for each in logprobs)

    def test_token_ids_are_those_of_the_text(self, llm):
        params = needs(llm, return_token_ids=True) | GREEDY
        ids = llm.complete(COUNTING, max_tokens=4, **params).choices[0].token_ids
        assert ids == [216, 33, 35, 28]

    def test_a_prompt_may_be_token_ids(self, llm):
        if not self.shares_tokenizer:
            with pytest.raises(sw.RequestError, match="does not share its tokenizer"):
                llm._run(engine_of(llm).tokenize(COUNTING))
            pytest.skip(f"{engine_of(llm).name} refuses to tokenize")
        ids = llm._run(engine_of(llm).tokenize(COUNTING))
        assert llm._run(engine_of(llm).detokenize(ids)) == COUNTING.encode()
        assert llm.complete(ids, start=" 13,", max_tokens=3, **GREEDY).text.startswith(" 13, 14")

    def test_echo_returns_the_prompt_ahead_of_the_reply(self, llm):
        assert llm.complete(COUNTING, echo=True, max_tokens=3, **GREEDY).text == COUNTING + " 13"

    def test_echo_scores_the_prompt_or_is_refused(self, llm):
        try:
            reply = llm.complete(STORY, echo=True, max_tokens=0, **needs(llm, logprobs=1))
        except sw.RequestError as refusal:
            assert (refusal.param, refusal.code) == ("echo", "unsupported_parameter")
        else:
            first, *rest = logprobs = reply.choices[0].logprobs
            assert "".join(each.token for each in logprobs) == reply.text == STORY
            assert first.logprob is None and all(each.logprob < 0 for each in rest)
            assert rest[3].logprob > math.log(0.5)  # The comma after "Once upon a time"

    # About the engine

    def test_the_engine_names_its_model(self, llm):
        assert llm.model in llm._run(engine_of(llm).models())
