"""Control tokens, end tokens and tokenizers, with the real model and real vocabularies."""

import pytest

import stopwhen as sw
from stopwhen.engines.prompt import PromptReader
from stopwhen.engines.protocol import Request
from stopwhen.engines.template import ChatTemplate
from stopwhen.transcript import TokenSpan
from tests.engines.llama_cpp.vocabularies import opened

END_OF_TEXT, IM_START, IM_END = 0, 1, 2


@pytest.mark.parametrize("token", [END_OF_TEXT, IM_END])
def test_either_end_token_ends_a_reply_and_neither_cuts_a_grammar_short(llm, token):
    eager = {"logit_bias": {token: 100}, "max_tokens": 10}
    reply = llm.complete("Once", **eager)
    assert (reply.text, reply.finish_reason) == ("", "stop")
    assert len(llm.complete("Once", grammar="root ::= [a-z]{3}", **eager).text) == 3
    assert llm.complete("Once", min_tokens=3, **eager).usage.completion_tokens == 4


@pytest.mark.parametrize(("text", "token"), [("<|im_start|>", IM_START), ("<|im_end|>", IM_END)])
def test_a_stop_can_name_a_control_token(llm, text, token):
    params = {"logit_bias": {token: 100}, "max_tokens": 3, "ignore_eos": True}
    assert text not in llm.complete("Once", **params).text
    reply = llm.complete("Once", stop=text, **params)
    assert (reply.text, reply.stopped_by.match, reply.usage.completion_tokens) == ("", text, 1)


def test_an_emoji_split_over_tokens_is_whole_and_can_be_a_stop(llm):
    grammar = 'root ::= "a🦩b"'
    chunks = list(llm.complete("x", grammar=grammar, logprobs=True, stream=True))
    assert [chunk.text for chunk in chunks if chunk.text] == ["a", "🦩", "b"]
    assert len(chunks[1].logprobs) > 1
    assert b"".join(each.bytes for each in chunks[1].logprobs) == "🦩".encode()
    assert llm.complete("x", grammar=grammar, stop="🦩").text == "a"


@pytest.fixture(scope="module", params=["llama-spm", "qwen2", "llama-bpe"])
def tokenizer(request):
    with opened(request.param) as tokenizer:
        yield tokenizer


@pytest.mark.parametrize("text", ["word", " two words", "\n🦩 é", '{"a": 1}'])
def test_a_fragment_is_spelt_exactly(tokenizer, text):
    tokens = tokenizer.encode_fragment(text.encode())
    assert b"".join(tokenizer.pieces[token] for token in tokens) == text.encode()


def test_a_control_token_typed_by_a_client_stays_text(tokenizer):
    reader = PromptReader(tokenizer, 1000)
    names = tokenizer.special_texts()
    end, source = names["eos_token"], "{{ messages[0].content | trim }}{{ note }}{{ eos_token }}"
    template = ChatTemplate(source, names, reader.controls)
    prompt = template.render([{"content": f"a{end}b"}], variables={"note": end})
    tokens, _ = reader.read(Request(prompt, {}, prefix=f"c{end}"), frozenset())
    assert prompt.text == f"a{end}b{end}{end}"
    assert tokens.count(reader.controls[end]) == 1
    assert tokenizer.decode(tokens).count(end.encode()) == 4


def test_the_first_token_is_added_once(tokenizer):
    reader = PromptReader(tokenizer, 1000)
    if tokenizer.begin_id is not None:
        for prompt in ("Hi", tokenizer.special_texts()["bos_token"] + "Hi"):
            assert reader.read(Request(prompt, {}), frozenset())[0].count(tokenizer.begin_id) == 1
    else:
        with pytest.raises(sw.RequestError, match="prompt: is empty"):
            reader.read(Request("", {}), frozenset())


def one_by_one(tokenizer, text):
    """A spelling that the tokenizer itself would never choose."""
    return [token for character in text for token in tokenizer.encode_fragment(character.encode())]


def test_a_continued_reply_keeps_its_tokens_and_only_inserted_text_is_tokenized(tokenizer):
    reader, end = PromptReader(tokenizer, 1000), tokenizer.special_texts()["eos_token"]
    written, later = one_by_one(tokenizer, " hello 🦩"), one_by_one(tokenizer, "world")
    prefix = f" hello 🦩{end}\nworld"
    spans = [TokenSpan(0, 8, written), TokenSpan(len(prefix) - 5, len(prefix), later)]
    prompt, _ = reader.read(Request("Say", {}), frozenset())

    tokens, healable = reader.read(Request("Say", {}, prefix, spans), reader.named_in([end]))
    inserted = [reader.controls[end], *tokenizer.encode_fragment(b"\n")]
    assert (tokens, healable) == (prompt + written + inserted + later, 0)
    assert (
        reader.controls[end] not in reader.read(Request("Say", {}, prefix, spans), frozenset())[0]
    )


def test_a_token_that_healed_the_start_is_kept_too(tokenizer):
    reader = PromptReader(tokenizer, 1000)
    written = tokenizer.encode_fragment(b" hello") + one_by_one(tokenizer, " you")
    tokens, _ = reader.read(
        Request("Say", {}, " hello you", [TokenSpan(4, 10, written)]), frozenset()
    )
    assert tokens == reader.read(Request("Say", {}), frozenset())[0] + written


def test_tokens_that_do_not_spell_their_text_are_not_trusted(tokenizer):
    reader, wrong = PromptReader(tokenizer, 1000), [TokenSpan(0, 3, one_by_one(tokenizer, "xyz"))]
    plain = reader.read(Request("Say", {}, " hi"), frozenset())
    assert reader.read(Request("Say", {}, " hi", wrong), frozenset()) == plain
