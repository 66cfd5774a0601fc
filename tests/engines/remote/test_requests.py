"""What each kind of server is sent, and what is refused on its behalf."""

import pytest

import stopwhen as sw
from stopwhen.engines.remote.dialects import DIALECTS
from stopwhen.params.catalogue import NAMES
from tests.engines.contract import CITY, OPTIONAL
from tests.engines.remote.upstream import DONE, HANG, Answer, delta, refusal, says, text, usage

QUESTION = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("find", "keep")]
NAMED = {"type": "function", "function": {"name": "keep"}}
STRICT = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": CITY}}
GBNF = 'root ::= "a"'


def test_dialects_name_real_parameters():
    assert all(dialect.supports <= set(NAMES) for dialect in DIALECTS.values())


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if name != "ollama"])
def test_every_parameter_reaches_the_server_or_is_refused(upstream, connect, dialect):
    llm = connect(dialect)
    llm.chat("Hi")
    plain = upstream.bodies[0]
    chat_only = {"chat_template_kwargs": {"a": 1}, "reasoning_effort": "low"}
    for name, value in (OPTIONAL | chat_only | {"add_generation_prompt": False}).items():
        try:
            llm.chat("Hi", **{name: value})
        except sw.RequestError as error:
            assert (error.param, error.code) == (name, "unsupported_parameter")
            assert DIALECTS[dialect].title in error.message
        else:
            assert name in upstream.bodies[-1] and (name in plain) == (name == "return_token_ids")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_rules_and_unset_values_stay_on_this_side(upstream, connect, dialect):
    rules = {"stop": "x", "stop_regex": "y", "stop_when": sw.loop(), "max_time": 99}
    connect(dialect).chat("Hi", n=2, seed=-1, include_stop_str_in_output=True, **rules)
    expected = {"model": "tiny", "messages": [QUESTION], "stream": True, **DIALECTS[dialect].always}
    assert upstream.bodies == [expected, expected]


@pytest.mark.parametrize(
    ("dialect", "params", "fields"),
    [
        ("vllm", {"grammar": GBNF}, {"structured_outputs": {"grammar": GBNF}}),
        ("vllm", {"guided_regex": "a+"}, {"structured_outputs": {"regex": "a+"}}),
        ("vllm", {"json_schema": CITY}, {"response_format": STRICT}),
        ("vllm", {"logit_bias": [[5, False], [6, 1]]}, {"logit_bias": {"5": -100, "6": 1}}),
        ("vllm", {"stop": "<|end|>"}, {"skip_special_tokens": False}),
        ("vllm", {"min_p": 0}, {"min_p": 0}),
        ("vllm", {"seed": 2**64 - 1}, {"seed": 2**63 - 1}),
        ("llama-server", {"seed": 2**32 - 1}, {"seed": 0}),
        ("llama-server", {"response_format": STRICT}, {"json_schema": CITY}),
        ("llama-server", {"logit_bias": [["hi", False]]}, {"logit_bias": [["hi", False]]}),
        ("llama-server", {"stop_regex": r"<\|end\|>"}, {"preserved_tokens": ["<|end|>"]}),
        ("llama-server", {"logprobs": True}, {"logprobs": True, "top_logprobs": 1}),
        (
            "llama-server",
            {"tools": TOOLS, "tool_choice": NAMED},
            {"tools": TOOLS[1:], "tool_choice": "required"},
        ),
        ("trtllm-serve", {"grammar": GBNF}, {"response_format": {"type": "ebnf", "ebnf": GBNF}}),
        (
            "trtllm-serve",
            {"response_format": STRICT},
            {"response_format": {"type": "json", "schema": CITY}},
        ),
        ("vllm", {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": None}),
        ("trtllm-serve", {"top_k": -1, "tools": TOOLS}, {"top_k": 0, "tool_choice": "auto"}),
        ("sglang", {"grammar": GBNF, "top_k": 0}, {"ebnf": GBNF, "top_k": -1}),
        (
            "sglang",
            {"stop_token_ids": [1], "include_stop_str_in_output": True},
            {"no_stop_trim": True},
        ),
        ("ollama", {"tools": TOOLS, "tool_choice": "none"}, {"tools": None, "tool_choice": None}),
        ("openai", {"tool_choice": "auto", "parallel_tool_calls": False}, {"tool_choice": None}),
        (
            "openai",
            {"response_format": {"type": "json_object"}},
            {"response_format": {"type": "json_object"}},
        ),
        ("openai", {"json_schema": CITY}, {"response_format": STRICT}),
    ],
)
def test_a_parameter_is_spelt_as_the_server_spells_it(upstream, connect, dialect, params, fields):
    upstream.script = [says("{", finish="length")]
    connect(dialect).chat("Hi", **params)
    assert {name: upstream.bodies[0].get(name) for name in fields} == fields


@pytest.mark.parametrize(
    ("dialect", "route", "params", "param"),
    [
        ("vllm", "chat", {"logit_bias": {"hi": 1}}, "logit_bias"),
        ("vllm", "chat", {"tool_choice": "required"}, "tool_choice"),
        ("llama-server", "chat", {"tools": TOOLS[:1], "tool_choice": NAMED}, "tool_choice"),
        ("llama-server", "chat", {"json_schema": {"type": "number", "minimum": 1}}, "json_schema"),
        ("llama-server", "complete", {"echo": True, "logprobs": 1}, "echo"),
        ("trtllm-serve", "chat", {"start": "Well"}, "start"),
        ("ollama", "chat", {"tools": TOOLS, "tool_choice": "required"}, "tool_choice"),
        ("openai", "chat", {"structured_outputs": {"regex": "a"}}, "structured_outputs.regex"),
        ("litellm", "complete", {"logprobs": True}, "logprobs"),
        ("openai", "chat", {"thinking_budget": 5}, "thinking_budget"),
        ("openai", "complete", {"json_schema": CITY}, "json_schema"),
    ],
)
def test_what_a_server_would_ignore_is_refused(upstream, connect, dialect, route, params, param):
    with pytest.raises(sw.RequestError) as failure:
        getattr(connect(dialect), route)("Hi", **params)
    assert (failure.value.param, upstream.bodies) == (param, [])


def test_a_final_assistant_message_is_answered_only_where_it_can_be(upstream, connect):
    messages = [QUESTION, {"role": "assistant", "content": "Hello"}]
    connect("vllm").chat(messages, continue_final_message=False)
    assert upstream.bodies[0]["messages"] == messages
    with pytest.raises(sw.RequestError, match="llama-server cannot answer a final assistant"):
        connect("llama-server").chat(messages, continue_final_message=False)


def test_a_final_assistant_message_goes_as_it_is_to_an_unknown_server(upstream, connect):
    messages = [QUESTION, {"role": "assistant", "content": "Hel", "prefix": True}]
    llm = connect()
    assert (llm.chat(messages).text, upstream.bodies[0]["messages"]) == ("ok", messages)
    with pytest.raises(sw.RequestError, match="does not support"):
        llm.chat(messages, continue_final_message=True)


def test_many_tools_and_half_a_character_in_their_output_are_served(upstream, connect):
    tools = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(300)]
    output = {"role": "tool", "tool_call_id": "a", "content": "cut \ud83d"}
    connect().chat([QUESTION, output], tools=tools)
    assert upstream.bodies[0]["tools"] == tools
    assert upstream.bodies[0]["messages"][1]["content"] == "cut \ufffd"


@pytest.mark.parametrize(
    ("dialect", "route", "more", "field"),
    [
        ("vllm", "complete", {}, "include_stop_str_in_output"),
        ("trtllm-serve", "complete", {}, "include_stop_str_in_output"),
        ("sglang", "complete", {}, "no_stop_trim"),
        ("openai", "complete", {}, None),
        ("vllm", "chat", {}, None),
        ("vllm", "complete", {"min_tokens": 1}, None),
        ("vllm", "complete", {"stop_regex": "END.*!"}, None),
    ],
)
def test_a_stop_is_sent_on_only_where_the_result_is_the_same(
    upstream, connect, dialect, route, more, field
):
    def reply(body):
        if "stop" not in body:
            return says("a", "END", "b")
        return [text("a"), text("END" if body[field] else "", "stop", stop_reason="END"), DONE]

    upstream.script = [reply]
    reply = getattr(connect(dialect), route)("Hi", stop="END", max_tokens=9, **more)
    assert (reply.text, reply.stopped_by.match) == ("a", "END")
    assert upstream.bodies[0].get("stop") == (field and ["END"])


# Length


def test_an_open_ended_completion_asks_vllm_for_the_rest_of_the_context(upstream, connect):
    upstream.owned_by("vllm", max_model_len=100)
    upstream.routes["/tokenize"] = Answer({"tokens": [1, 2, 3]})
    llm = connect()
    llm.complete("Hi")
    llm.complete([1, 2])
    llm.chat("Hi")
    assert [body.get("max_tokens") for body in upstream.bodies] == [97, 98, None]


@pytest.mark.parametrize(
    ("message", "least"),
    [
        ("This model's maximum context length is 900 tokens, however (4 in your prompt; ...", 896),
        (
            "This model's maximum context length is 900 tokens: 4 tokens from the input messages",
            896,
        ),
        ("`max_tokens` is too large", 448),
    ],
)
def test_an_unknown_context_is_found_from_the_servers_refusals(upstream, connect, message, least):
    upstream.script = [
        lambda body: refusal(400, message) if body["max_tokens"] > 896 else says("a")
    ]
    assert connect().complete("Hi").text == "a"
    assert upstream.bodies[-1]["max_tokens"] >= least


def test_vllm_behind_a_router_without_tokenize_is_still_asked_for_its_context(upstream, connect):
    upstream.owned_by("vllm", max_model_len=100)
    assert connect().complete("Hi").text == "ok"
    assert upstream.bodies[0]["max_tokens"] == 100


def test_a_length_that_the_client_chose_is_not_halved(upstream, connect):
    upstream.script = [refusal(400, "`max_tokens` is too large")]
    with pytest.raises(sw.RequestError, match="too large"):
        connect().complete("Hi", max_tokens=5000)
    assert len(upstream.bodies) == 1


def test_max_tokens_is_renamed_for_a_model_that_insists(upstream, connect):
    insisting = refusal(400, "Use 'max_completion_tokens' instead.", code="unsupported_parameter")
    upstream.script = [lambda body: insisting if "max_tokens" in body else says("a")]
    llm = connect()
    assert [llm.chat("Hi", max_tokens=5).text for _ in range(2)] == ["a", "a"]
    assert [body.get("max_completion_tokens") for body in upstream.bodies] == [None, 5, 5]
    llm.chat("Hi", max_tokens=5, model="another")
    assert upstream.bodies[3]["max_tokens"] == 5


def test_no_tokens_at_all_still_counts_the_prompt(upstream, connect):
    upstream.script = [[text("unwanted", "length", usage=usage(9, 1)), DONE]]
    reply = connect().chat("Hi", max_tokens=0)
    assert (reply.text, reply.finish_reason, reply.usage) == ("", "length", sw.Usage(9, 0))


# Prefixes


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "stopwhen"])
def test_a_start_is_a_final_message_to_continue(upstream, connect, dialect):
    upstream.script = [says("ha", "!")]
    assert connect(dialect).chat("Hi", start="ha").text == "haha!"
    (body,) = upstream.bodies
    assert body["messages"] == [QUESTION, {"role": "assistant", "content": "ha"}]
    assert body["continue_final_message"] is True


@pytest.mark.parametrize(
    "pieces", [["\nSure, it", " is"], ["\nSu", "re,", " it is"], ["Sure, it is"], [" it", " is"]]
)
def test_llama_servers_copy_of_the_start_is_removed(upstream, connect, pieces):
    upstream.script = [says(*pieces)]
    assert connect("llama-server").chat("Hi", start="\nSure,").text == "\nSure, it is"


@pytest.mark.parametrize("pieces", [[" Paris"], [" ", "Paris"], ["Paris"]])
def test_a_final_space_is_left_for_the_model_to_write(upstream, connect, pieces):
    upstream.script = [says(*pieces)]
    assert connect().complete("Q", start=" It is ").text == " It is Paris"
    assert upstream.bodies[0]["prompt"] == "Q It is"


@pytest.mark.parametrize("pieces", [[" 4", "2", "!"], [" ", "4", "2"]])
def test_a_final_space_costs_none_of_max_tokens(upstream, connect, pieces):
    upstream.script = [says(*pieces, finish="length")]
    reply = connect().complete("Q", start="A: ", max_tokens=2)
    assert (reply.text, reply.finish_reason, reply.usage.completion_tokens) == (
        "A: 42",
        "length",
        2,
    )
    assert upstream.bodies[0]["max_tokens"] == 3


def test_a_thinking_budget_continues_the_message_after_its_thinking(upstream, connect):
    upstream.script = [[*[delta(reasoning="hm ")] * 9, HANG], says("Yes")]
    reply = connect("sglang").chat("Hi", thinking_budget=2)
    assert (reply.reasoning, reply.text) == ("hm hm ", "Yes")
    assert upstream.bodies[1]["messages"][-1]["content"] == "<think>\nhm hm \n</think>\n\n"
    assert upstream.hung_up.wait(30)


@pytest.mark.parametrize("turn", ["<bot>", "<bot><think>", "<bot><think>\n"])
def test_vllm_gets_the_thinking_past_a_template_that_would_drop_it(upstream, connect, turn):
    def tokenize(body):
        return Answer({"tokens": [*(turn if "messages" in body else body["prompt"]).encode()]})

    upstream.routes["/tokenize"] = tokenize
    upstream.routes["/detokenize"] = lambda body: Answer({"prompt": bytes(body["tokens"]).decode()})
    upstream.script = [[*[delta(reasoning="hm")] * 9, HANG], says("Yes")]
    reply = connect("vllm").chat("Hi", thinking_budget=1, grammar='root ::= "Yes"')
    assert (reply.reasoning, reply.text) == ("hm", "Yes")
    assert bytes(upstream.bodies[1]["prompt"]) == b"<bot><think>\nhm\n</think>\n\n"
    assert upstream.bodies[1]["structured_outputs"] == {"grammar": 'root ::= "Yes"'}


@pytest.mark.parametrize("dialect", ["vllm", "llama-server", "sglang"])
def test_recovery_goes_on_from_the_kept_text_with_a_penalty(upstream, connect, dialect):
    lap = " The cat sat on the mat and looked at the door."
    upstream.script = [says(*[lap] * 100), says(" The end.")]
    reply = connect(dialect).chat("Hi", stop_when=sw.loop(action="recover"))
    first, second = upstream.bodies
    assert (reply.text, reply.recoveries) == (lap + " The end.", 1)
    assert second["messages"][-1]["content"] == lap
    assert any("penalty" in name for name in second.keys() - first.keys())
