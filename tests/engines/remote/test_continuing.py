"""A reply is continued in its model's own thinking markers, and from its own tokens."""

import pytest

import stopwhen as sw
from stopwhen.formats import THINK, Thinking
from tests.engines.remote.upstream import HANG, Answer, delta, says, text

MISTRAL = Thinking("[THINK]", "[/THINK]")
SEED = THINK._replace(opener="<seed:think>", closer="</seed:think>")
UNKNOWN = Thinking("<|channel|>analysis", "<|channel|>final")
THINKS = [*[delta(reasoning="hm")] * 9, HANG]
RECOVER = {"stop_when": sw.loop(action="recover")}
LAP = " The cat sat on the mat and looked at the door."

#: The tokens that the scripted tokenizer can decode but never makes. Any other is a byte.
WORDS = {
    300: "hm",
    301: " Paris",
    302: " is",
    303: LAP,
    304: "",
    305: "<|pad|>",
    306: LAP[1:] + " ",
}


def spelt(tokens):
    return "".join(WORDS[token] if token in WORDS else chr(token) for token in tokens)


def render(messages, markers, opens):
    turns = [
        (markers.opener + each["reasoning_content"] + markers.closer if markers else "")
        + each["content"]
        for each in messages
        if each["role"] == "assistant"
    ]
    return "".join(turns) + "<bot>" + (markers.opener + markers.before if opens else "")


def vllm(upstream, connect, markers=None, *, opens=False, encode=str.encode):
    def tokenize(body):
        if "messages" in body:
            return Answer({"tokens": [*render(body["messages"], markers, opens).encode()]})
        return Answer({"tokens": [*encode(body["prompt"])]})

    upstream.routes["/tokenize"] = tokenize
    upstream.routes["/detokenize"] = lambda body: Answer({"prompt": spelt(body["tokens"])})
    return connect("vllm")


def applies_template(upstream, markers):
    upstream.routes["/apply-template"] = lambda body: Answer(
        {"prompt": render(body["messages"], markers, opens=False)}
    )


def tokens(*ids):
    return [text(WORDS[token], token_ids=[token]) for token in ids]


def refusal_of(llm, **params):
    with pytest.raises(sw.RequestError) as failure:
        llm.chat("Hi", **params)
    assert (failure.value.code, failure.value.text) == ("unsupported_parameter", "")
    return failure.value


# Markers


@pytest.mark.parametrize("opens", [False, True])
@pytest.mark.parametrize("markers", [THINK, SEED, MISTRAL], ids=lambda markers: markers.opener)
def test_a_budget_closes_vllms_thinking_in_its_own_markers(upstream, connect, markers, opens):
    upstream.script = [THINKS, says("Yes")]
    llm = vllm(upstream, connect, markers, opens=opens)
    reply = llm.chat("Hi", thinking_budget=1, grammar='root ::= "Yes"')
    assert (reply.reasoning, reply.text) == ("hm", "Yes")
    second = upstream.bodies[1]
    assert spelt(second["prompt"]) == f"<bot>{markers.opener}{markers.before}hm{markers.closing}"
    assert second["structured_outputs"] == {"grammar": 'root ::= "Yes"'}


def test_a_chat_with_tools_is_continued_as_a_message_in_those_markers(upstream, connect):
    upstream.script = [THINKS, says("Yes")]
    tools = [{"type": "function", "function": {"name": "find"}}]
    vllm(upstream, connect, MISTRAL).chat("Hi", thinking_budget=1, tools=tools)
    assert upstream.bodies[1]["messages"][-1]["content"] == "[THINK]hm[/THINK]"


def test_a_grammar_resumes_at_the_answer_of_a_translated_prefill(upstream, connect):
    prefill = {"role": "assistant", "reasoning_content": "hm", "content": "Y"}
    upstream.script = [says("es")]
    llm = vllm(upstream, connect, MISTRAL)
    assert llm.chat([{"role": "user", "content": "Hi"}, prefill], grammar='root ::= "Yes"').text
    assert spelt(upstream.bodies[0]["prompt"]) == "<bot>[THINK]hm[/THINK]Y"
    assert "Y" not in upstream.bodies[0]["structured_outputs"]["grammar"]


@pytest.mark.parametrize("markers", [THINK, UNKNOWN], ids=["think", "unknown"])
def test_llama_server_writes_its_markers_itself(upstream, connect, markers):
    applies_template(upstream, markers)
    upstream.script = [THINKS, [delta(reasoning="hm"), *says("Yes")]]
    reply = connect("llama-server").chat("Hi", thinking_budget=1)
    assert (reply.reasoning, reply.text) == ("hm", "Yes")
    last = {"role": "assistant", "content": "", "reasoning_content": "hm"}
    assert upstream.bodies[1]["messages"][-1] == last
    assert upstream.bodies[1]["continue_final_message"] == "content"


def test_a_llama_server_with_no_field_for_thinking_shows_its_template(upstream, connect):
    applies_template(upstream, None)
    upstream.routes["/props"] = Answer({"chat_template": "{{ text.split('[/THINK]')[-1] }}"})
    upstream.script = [THINKS, says("Yes")]
    assert connect("llama-server").chat("Hi", thinking_budget=1).text == "Yes"
    assert upstream.bodies[1]["messages"][-1]["content"] == "[THINK]hm[/THINK]"


def test_another_stopwhen_is_sent_its_own_markers(upstream, connect):
    applies_template(upstream, SEED)
    upstream.script = [THINKS, says("Yes")]
    connect("stopwhen").chat("Hi", thinking_budget=1)
    assert upstream.bodies[1]["messages"][-1]["content"] == "<seed:think>\nhm\n</seed:think>\n\n"


def test_another_gateway_is_left_to_translate_the_markers(upstream, connect):
    upstream.routes["/tokenize"] = Answer({"tokens": [1, 2, 3]})
    upstream.script = [THINKS, says("Yes")]
    connect("stopwhen").chat("Hi", thinking_budget=1)
    assert upstream.bodies[1]["messages"][-1]["content"] == "<think>\nhm\n</think>\n\n"


@pytest.mark.parametrize("params", [{"thinking_budget": 1}, RECOVER], ids=["budget", "recovery"])
def test_unknown_markers_are_refused_before_the_first_token(upstream, connect, params):
    upstream.script = [[text("", token_ids=[304]), *THINKS]]
    assert [refusal_of(vllm(upstream, connect, UNKNOWN), **params).param] == [*params]
    assert len(upstream.bodies) == 1 and upstream.hung_up.wait(30)


def test_unknown_markers_are_no_obstacle_until_the_thinking_is_to_be_continued(upstream, connect):
    llm = vllm(upstream, connect, UNKNOWN)
    assert llm.chat("Hi", thinking_budget=1, **RECOVER).text == "ok"
    assert refusal_of(llm, start="<think>\nhm").param == "start"
    upstream.script = [[delta(reasoning="hm"), *says("Yes")]]
    assert llm.chat("Hi").reasoning == "hm"


@pytest.mark.parametrize("markers", [MISTRAL, UNKNOWN], ids=["known", "unknown"])
def test_a_model_that_is_seen_to_write_think_gets_that_back(upstream, connect, markers):
    upstream.script = [[*map(text, ["<th", "ink>", *["hm"] * 9]), HANG], says("Yes")]
    assert vllm(upstream, connect, markers).chat("Hi", thinking_budget=1).text == "Yes"
    assert spelt(upstream.bodies[1]["prompt"]) == "<bot><think>hm\n</think>\n\n"


def test_a_budget_is_refused_if_other_markers_come_unparsed(upstream, connect):
    upstream.script = [says("[", "THINK]", "hm", "[/THINK]", "Yes")]
    assert "reasoning parser" in str(
        refusal_of(vllm(upstream, connect, MISTRAL), thinking_budget=1)
    )


def test_without_a_template_the_vocabulary_tells(upstream, connect):
    llm, upstream.script = connect("sglang"), [THINKS, THINKS, says("Yes")]
    upstream.routes["/tokenize"] = Answer({"tokens": [1, 2, 3]})
    assert refusal_of(llm, thinking_budget=1).param == "thinking_budget"
    upstream.routes["/tokenize"] = Answer({"tokens": [1]})
    assert llm.chat("Hi", thinking_budget=1).text == "Yes"


# Tokens


def continued(upstream, llm, first, **params):
    """The prompt with which a completion of the token 1 recovers from a loop."""
    upstream.script = [[*first, HANG], says("End")]
    assert llm.complete([1], max_tokens=999, **RECOVER, **params).recoveries == 1
    return upstream.bodies[1]["prompt"]


def test_thinking_that_a_budget_closes_keeps_its_tokens(upstream, connect):
    step = {"choices": [{"delta": {"reasoning": "hm"}, "token_ids": [300]}]}
    upstream.script = [[*[step] * 9, HANG], says("Yes")]
    vllm(upstream, connect, MISTRAL).chat("Hi", thinking_budget=2)
    assert upstream.bodies[1]["prompt"] == [*b"<bot>[THINK]", 300, 300, *b"[/THINK]"]


def test_a_token_that_healed_the_starts_space_is_kept_with_it(upstream, connect):
    first = tokens(301, *[303] * 99)
    prompt = continued(upstream, vllm(upstream, connect), first, start="In ")
    assert prompt == [1, *b"In", 301, 303]


def test_a_final_space_in_the_models_own_token_stays(upstream, connect):
    assert continued(upstream, vllm(upstream, connect), tokens(*[306] * 99)) == [1, 306]


def test_tokens_that_do_not_spell_their_text_are_made_again(upstream, connect):
    first = [*tokens(301), text("", token_ids=[305]), *tokens(302, *[303] * 99)]
    prompt = continued(upstream, vllm(upstream, connect), first)
    assert prompt == [1, *f" Paris is{LAP}".encode()]


def test_tokens_are_not_joined_to_a_part_that_gained_a_space(upstream, connect):
    llm = vllm(upstream, connect, encode=lambda part: f" {part}".encode())
    prompt = continued(upstream, llm, tokens(*[303] * 99), start="So")
    assert prompt == [1, *f" So{LAP}".encode()]


def test_a_router_without_detokenize_is_sent_the_text_tokenized(upstream, connect):
    llm = vllm(upstream, connect)
    del upstream.routes["/detokenize"]
    assert continued(upstream, llm, tokens(*[303] * 99)) == [1, *LAP.encode()]


@pytest.mark.parametrize(
    ("start", "sent"),
    [("Well", "<think>\n\n</think>\n\nWell"), ("<think>\nHm", "<think>\nHm")],
)
@pytest.mark.parametrize("tokenizes_chats", [True, False])
def test_sglang_is_continued_past_the_thinking_that_its_template_opens(
    upstream, connect, start, sent, tokenizes_chats
):
    def tokenize(body):
        if "messages" in body and not tokenizes_chats:
            return Answer({"message": "prompt is required"}, 400)
        text = "<bot><think>\n" if "messages" in body else body["prompt"]
        return Answer({"tokens": [0] if text == "</think>" else [*text.encode()]})

    upstream.routes["/tokenize"] = tokenize
    upstream.routes["/detokenize"] = lambda body: Answer({"text": bytes(body["tokens"]).decode()})
    llm = connect("sglang", opens_thinking=not tokenizes_chats)
    reply = llm.chat("Hi", start=start, max_tokens=5)
    assert (reply.reasoning, reply.text) == (("", "Wellok") if start == "Well" else ("Hmok", ""))
    (body,) = upstream.bodies
    if tokenizes_chats:
        assert bytes(body["prompt"]).decode() == f"<bot>{sent}"
    else:
        assert "<think>\n" + body["messages"][-1]["content"] == sent
