import pytest

import stopwhen as sw
from tests.conftest import MODEL
from tests.engines.contract import EngineContract

pytestmark = pytest.mark.transformers


@pytest.fixture(scope="module")
def llm():
    with sw.LLM(MODEL, engine="transformers", context=2048) as llm:
        yield llm


class TestTransformers(EngineContract):
    pass


def test_a_batch_of_chats_gives_what_generate_gives(llm):
    import torch
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL, padding_side="left")
    questions = ["Hi", "What is  12 + 30?", "Translate 'naïve café' into 日本語, and say why."]
    chats = [[{"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    output = model.generate(**inputs, max_new_tokens=16)[:, inputs.input_ids.shape[1] :]

    replies = llm.chat(chats, max_tokens=16)
    assert [each.text for each in replies] == tokenizer.decode(output, skip_special_tokens=True)
    assert [each.usage.prompt_tokens for each in replies] == inputs.attention_mask.sum(1).tolist()


def test_a_long_prompt_is_read_once(llm):
    prompt = "The quick brown fox jumps over the lazy dog. " * 10
    first, second = (llm.complete(prompt, max_tokens=4) for _ in range(2))
    assert second.text == first.text
    assert second.usage.cached_tokens == second.usage.prompt_tokens - 1
