"""The tensors of the stock `ensemble` and `tensorrt_llm_bls`, under their old and new names."""

from __future__ import annotations

from typing import NamedTuple


class TensorSpec(NamedTuple):
    """A tensor's declaration, without the batch axis."""

    data_type: str
    dims: tuple[int, ...]


def _declare(data_type: str, dims: tuple[int, ...], names: str) -> dict[str, TensorSpec]:
    return dict.fromkeys(names.split(), TensorSpec(f"TYPE_{data_type}", dims))


REQUIRED = ("text_input", "max_tokens")

INPUTS = {
    **_declare("STRING", (1,), "text_input stop_when decoder_text_input"),
    **_declare("STRING", (1,), "guided_decoding_guide_type guided_decoding_guide"),
    **_declare("STRING", (-1,), "stop_words bad_words embedding_bias_words"),
    **_declare("INT32", (1,), "max_tokens min_tokens min_length end_id pad_id top_k beam_width"),
    **_declare("INT32", (1,), "num_return_sequences num_draft_tokens prompt_vocab_size"),
    **_declare("UINT64", (1,), "seed random_seed lora_task_id prompt_table_extra_id"),
    **_declare("FP32", (1,), "temperature top_p length_penalty repetition_penalty"),
    **_declare("FP32", (1,), "presence_penalty frequency_penalty"),
    **_declare("FP32", (-1,), "embedding_bias_weights"),
    **_declare("BOOL", (1,), "stream exclude_input_in_output use_draft_logits return_log_probs"),
    **_declare("BOOL", (1,), "return_context_logits return_generation_logits return_perf_metrics"),
    **_declare("FP16", (-1, -1), "prompt_embedding_table lora_weights"),
    **_declare("INT32", (-1, 3), "lora_config"),
}

OUTPUTS = {
    **_declare("STRING", (-1,), "text_output stopped_by"),
    **_declare("INT32", (1,), "batch_index sequence_index"),
    **_declare("FP32", (-1,), "cum_log_probs"),
    **_declare("FP32", (-1, -1), "output_log_probs context_logits"),
    **_declare("FP32", (-1, -1, -1), "generation_logits"),
    **_declare("INT32", (1,), "kv_cache_alloc_new_blocks kv_cache_alloc_total_blocks"),
    **_declare("INT32", (1,), "kv_cache_reused_blocks"),
    **_declare("INT64", (1,), "arrival_time_ns first_scheduled_time_ns"),
    **_declare("INT64", (1,), "first_token_time_ns last_token_time_ns"),
    **_declare("FP32", (1,), "acceptance_rate"),
    **_declare("INT32", (1,), "total_accepted_draft_tokens total_draft_tokens"),
}

#: The outputs that the drop-in model makes itself. The others are the core model's.
OWN_OUTPUTS = ("text_output", "stopped_by", "batch_index", "sequence_index")

#: Each input of the stock `preprocessing` model, and the client's input that it is given.
TO_PREPROCESSING = {
    "QUERY": "text_input",
    "DECODER_QUERY": "decoder_text_input",
    "REQUEST_OUTPUT_LEN": "max_tokens",
    "BAD_WORDS_DICT": "bad_words",
    "STOP_WORDS_DICT": "stop_words",
    "EMBEDDING_BIAS_WORDS": "embedding_bias_words",
    "EMBEDDING_BIAS_WEIGHTS": "embedding_bias_weights",
    "END_ID": "end_id",
    "PAD_ID": "pad_id",
    "PROMPT_TABLE_EXTRA_ID": "prompt_table_extra_id",
}

#: Inputs of the core model, and the output of the stock `preprocessing` model that each is given.
FROM_PREPROCESSING = {
    "input_ids": "INPUT_ID",
    "input_lengths": "REQUEST_INPUT_LEN",
    "decoder_input_ids": "DECODER_INPUT_ID",
    "decoder_input_lengths": "REQUEST_DECODER_INPUT_LEN",
    "request_output_len": "REQUEST_OUTPUT_LEN",
    "bad_words_list": "BAD_WORDS_IDS",
    "stop_words_list": "STOP_WORDS_IDS",
    "embedding_bias": "EMBEDDING_BIAS",
    "end_id": "OUT_END_ID",
    "pad_id": "OUT_PAD_ID",
    "prompt_table_extra_ids": "OUT_PROMPT_TABLE_EXTRA_IDS",
}
