"""Each kind of cache, against the logits of the same model with no cache and no batch."""

import pytest

import stopwhen as sw
from stopwhen.engines.local import BatchEntry
from tests.engines.transformers.exercise import worst_error
from tests.engines.transformers.tiny import tiny_model

pytestmark = pytest.mark.transformers

MIXED = ["sliding_attention", "full_attention"]
HYBRID = ["linear_attention", "full_attention"]
SMALL_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8}

BATCHED = {
    "llama": {},
    "gpt2": {},  # a table of positions
    "bloom": {},  # ALiBi
    "mistral": {},  # a sliding window
    "gemma3_text": {"layer_types": MIXED},
    "gemma3n_text": {  # layers that read the keys of others
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": MIXED * 2,
        "vocab_size_per_layer_input": 400,
    },
    "gpt_oss": {},  # attention sinks, and experts
    "llama4_text": {"intermediate_size_mlp": 32},  # attention in chunks
    "deepseek_v3": {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "head_dim": 64},
}
SEPARATE = {
    "mamba": {},
    "rwkv": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": {"layer_types": HYBRID, **SMALL_LINEAR},
}


def runner_for(model, slots=3):
    from stopwhen.engines.transformers.trial import choose_runner

    return choose_runner(model, slots, 512)


@pytest.mark.parametrize("architecture", BATCHED | SEPARATE)
def test_sequences_that_join_leave_and_go_back_get_the_model_s_own_logits(architecture):
    model = tiny_model(architecture, **(BATCHED | SEPARATE)[architecture])
    runner = runner_for(model)
    assert runner.copy(0, 1) == (architecture in BATCHED)
    assert worst_error(model, runner) < 2e-3


def test_sequences_of_different_lengths_share_one_call_of_the_model():
    model = tiny_model("llama")
    runner = runner_for(model)
    runner.run([BatchEntry(slot, 0, [7] * (3 + slot), 1) for slot in range(3)])
    calls = []
    model.register_forward_hook(lambda _, __, output: calls.append(output.logits.shape[:2]))
    runner.run([BatchEntry(slot, 3 + slot, [9], 1) for slot in range(3)])
    assert calls == [(3, 1)]


@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_a_long_sequence_read_in_parts_gives_the_same_logits(architecture):
    import torch

    model = tiny_model(architecture)
    runner, tokens = runner_for(model), list(range(3, 306))
    runner.run([BatchEntry(1, 0, tokens[:200], 0)])
    runner.run([BatchEntry(1, 200, tokens[200:300], 1)])
    (found,) = runner.run([BatchEntry(1, 300, tokens[300:], 2)])
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0, -2:].numpy()
    assert found == pytest.approx(expected, abs=2e-3)


def test_half_precision_is_still_batched():
    assert runner_for(tiny_model("llama").bfloat16()).copy(0, 1)


def test_a_model_that_padding_would_mislead_is_not_batched():
    model = tiny_model("gpt2")

    def forget_positions(_, arguments, options):
        return arguments, options | {"position_ids": None}

    model.register_forward_pre_hook(forget_positions, with_kwargs=True)
    runner = runner_for(model)
    assert not runner.copy(0, 1)
    assert worst_error(model, runner) < 2e-3


def test_a_model_that_reads_both_ways_is_refused():
    with pytest.raises(sw.ModelError, match="BertLMHeadModel cannot be run a token at a time"):
        runner_for(tiny_model("bert"))
