"""Tiny checkpoints with a SentencePiece vocabulary, through `sw.LLM`."""

import json
import sys

import pytest

import stopwhen as sw
from stopwhen.engines import llama_package
from tests.engines.contract import engine_of
from tests.engines.transformers.tiny import save_tiny, tiny_config
from tests.models.checkpoints import edit_json

real = pytest.mark.transformers

PROMPTS = ["the cat sat on the mat.", "a", "1, 2, 3", "the cat sat on the hat, and so on"]


def load(folder, **options):
    return sw.LLM(str(folder), engine="transformers", **options)


def ids_of(llm, prompt=PROMPTS[0], **params):
    params = {"max_tokens": 20, "return_token_ids": True} | params
    return llm.complete(prompt, **params).choices[0].token_ids


def generated(model, tokenizer, prompt=PROMPTS[0], **options):
    inputs = tokenizer(prompt, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=20, **options)
    tokens = output[0, inputs.input_ids.shape[1] :].tolist()
    return tokens[:-1] if tokens[-1] == tokenizer.eos_token_id else tokens


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(sw.ModelError, match=r"needs torch.*pip install '\.\[transformers\]'"):
        sw.LLM(engine="transformers")


def test_an_option_of_another_engine_is_refused():
    with pytest.raises(sw.RequestError, match="dialect: does not apply to transformers"):
        sw.LLM(engine="transformers", dialect="vllm")


@real
@pytest.mark.parametrize("architecture", ["llama", "mistral", "mamba"])
def test_a_batch_gives_what_generate_gives_for_each_prompt(tmp_path, architecture):
    model, tokenizer = save_tiny(tmp_path, architecture)
    with load(tmp_path, parallel=3) as llm:
        replies = llm.complete(PROMPTS * 2, max_tokens=20, return_token_ids=True)
    expected = [generated(model, tokenizer, prompt) for prompt in PROMPTS]
    assert [reply.choices[0].token_ids for reply in replies] == expected * 2


@real
def test_the_model_s_penalty_and_suppressed_tokens_are_followed(tmp_path):
    banned = list(range(100, 259))
    generation = {"repetition_penalty": 3.0, "suppress_tokens": banned}
    model, tokenizer = save_tiny(tmp_path, generation=generation)
    plain = generated(model, tokenizer, repetition_penalty=1.0)
    with load(tmp_path) as llm:
        assert ids_of(llm) == generated(model, tokenizer) != plain
        assert ids_of(llm, repetition_penalty=1) == plain


@real
@pytest.mark.parametrize("with_llama_cpp", [True, False])
def test_sampling_draws_from_the_tokens_that_generate_would(tmp_path, monkeypatch, with_llama_cpp):
    monkeypatch.setattr(llama_package, "is_usable", lambda: with_llama_cpp)
    generation = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.7}
    model, tokenizer = save_tiny(tmp_path, generation=generation)
    inputs = tokenizer(PROMPTS[0], return_tensors="pt")
    options = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    possible = model.generate(**inputs, **options).scores[0][0].isfinite().nonzero().flatten()
    with load(tmp_path) as llm:
        drawn = {ids_of(llm, max_tokens=1, seed=seed)[0] for seed in range(150)}
    assert drawn == set(possible.tolist()) and len(drawn) > 1


@real
def test_the_model_s_order_of_samplers_does_not_drop_adaptive_p(tmp_path):
    save_tiny(tmp_path, generation={"do_sample": True})
    with load(tmp_path) as llm:
        assert ids_of(llm, seed=1, adaptive_target=0.01) != ids_of(llm, seed=1)


@real
def test_a_setting_that_is_not_followed_is_logged(tmp_path, caplog):
    save_tiny(tmp_path, generation={"no_repeat_ngram_size": 3})
    load(tmp_path).close()
    assert "not followed in: no_repeat_ngram_size" in caplog.text


@real
def test_any_of_several_end_tokens_ends_a_reply(tmp_path):
    _, tokenizer = save_tiny(tmp_path, generation={"eos_token_id": [270, 271]})
    with load(tmp_path) as llm:
        for token in (270, 271, tokenizer.eos_token_id):
            reply = llm.complete("a", logit_bias={token: 100}, max_tokens=5)
            assert (reply.text, reply.finish_reason) == ("", "stop")


@real
def test_sentencepiece_tokens_are_exact_bytes(tmp_path):
    _, tokenizer = save_tiny(tmp_path)
    text = " the  cat\né日🙂"
    with load(tmp_path) as llm:
        tokens = llm._run(engine_of(llm).tokenize(text, add_special=True))
        assert tokens == tokenizer(text).input_ids
        assert llm.complete("a", structured_outputs={"choice": [text]}).text == text
        assert llm.complete("a", start=" the c", grammar='root ::= " the cat"').text == " the cat"
        assert llm.complete(tokens, echo=True, max_tokens=0).text.endswith(text)


@real
def test_logits_past_the_tokenizer_are_never_sampled(tmp_path):
    _, tokenizer = save_tiny(tmp_path, vocab_size=3000)
    with load(tmp_path) as llm:
        assert max(ids_of(llm, temperature=2, seed=0, ignore_eos=True)) < len(tokenizer)


@real
def test_a_token_with_no_embedding_is_read_as_text(tmp_path):
    _, tokenizer = save_tiny(tmp_path)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<image>"]})
    tokenizer.save_pretrained(tmp_path)
    with load(tmp_path) as llm:
        assert llm.complete("<image>", max_tokens=1).usage.prompt_tokens > len("<image>")
        with pytest.raises(sw.RequestError, match="is not a token id"):
            llm.complete([len(tokenizer) - 1], max_tokens=1)


@real
def test_a_chat_is_rendered_with_the_model_s_template(tmp_path):
    model, tokenizer = save_tiny(tmp_path)
    tokenizer.chat_template = "{{ bos_token }}the {{ messages[0].content }}{{ eos_token }} a"
    tokenizer.save_pretrained(tmp_path)
    messages = [{"role": "user", "content": "cat"}]
    inputs = tokenizer.apply_chat_template(messages, return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=5)[0, -5:].tolist()
    with load(tmp_path) as llm:
        reply = llm.chat(messages, max_tokens=5, return_token_ids=True)
        assert llm.model == tmp_path.name
    assert reply.choices[0].token_ids == expected


@real
def test_code_that_comes_with_a_model_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(sw.ModelError, match="code from its own repository"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


@real
def test_missing_weights_are_not_filled_with_noise(tmp_path):
    save_tiny(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers=3)
    with pytest.raises(sw.ModelError, match=r"lacks 9 weights, such as model\.layers\.2"):
        load(tmp_path)


@real
def test_what_is_not_a_decoder_s_folder_is_refused(tmp_path):
    with pytest.raises(sw.ModelError, match="transformers cannot load"):
        load(tmp_path)
    with pytest.raises(sw.ModelError, match="for GGUF, use the default engine"):
        load(tmp_path / "model.gguf")
    with pytest.raises(sw.ModelError, match="there is no folder"):
        load(tmp_path / "absent")
    tiny_config("t5").save_pretrained(tmp_path)
    with pytest.raises(sw.ModelError, match="not a decoder-only language model"):
        load(tmp_path)


@real
def test_a_context_past_a_table_of_positions_is_refused(tmp_path):
    save_tiny(tmp_path, "gpt2")
    with pytest.raises(sw.RequestError, match="context: must be at most 512"):
        load(tmp_path, context=513)
    with load(tmp_path) as llm:
        reply = llm.complete([7] * 505, ignore_eos=True)
    assert (reply.finish_reason, reply.usage.completion_tokens) == ("length", 7)
