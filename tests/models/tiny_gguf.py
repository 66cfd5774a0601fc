"""Tiny GGUF models of random weights, one for each kind of cache. A token is a byte."""

import numpy as np
from gguf import GGUFWriter, TokenType
from gguf.vocab import bytes_to_unicode

WIDTH, INNER, HEADS, LAYERS, WINDOW = 64, 96, 2, 4, 16
HEAD = WIDTH // HEADS
VOCABULARY = [*(bytes_to_unicode()[byte] for byte in range(256)), "ĀĀ", "<|end|>"]

_MLP = {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
_ATTENTION = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH))
_HEAD_NORMS = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}


def _norms(*names):
    return dict.fromkeys(names, (WIDTH,))


def _llama(writer):
    """Attention only."""
    writer.add_head_count_kv(HEADS)
    return [_ATTENTION | _MLP | _norms("ffn_norm")] * LAYERS


def _gemma3(writer):
    """Attention, mostly over a sliding window."""
    writer.add_head_count_kv(HEADS)
    writer.add_sliding_window(WINDOW)
    writer.add_sliding_window_pattern(2)
    norms = _norms("ffn_norm", "post_attention_norm", "post_ffw_norm")
    return [_ATTENTION | _HEAD_NORMS | _MLP | norms] * LAYERS


def _qwen35(writer):
    """A hybrid of gated delta nets and attention."""
    writer.add_head_count_kv(HEADS)
    writer.add_rope_dimension_count(HEAD)
    writer.add_rope_dimension_sections([8, 4, 4, 0])
    writer.add_full_attention_interval(2)
    _add_state(writer, inner=WIDTH, state=HEAD, rank=HEADS)
    writer.add_ssm_group_count(HEADS)
    recurrent = {
        "attn_qkv": (3 * WIDTH, WIDTH),
        "attn_gate": (WIDTH, WIDTH),
        "ssm_conv1d": (3 * WIDTH, 4),
        "ssm_dt.bias": (HEADS,),
        "ssm_a": (HEADS,),
        "ssm_alpha": (HEADS, WIDTH),
        "ssm_beta": (HEADS, WIDTH),
        "ssm_norm": (HEAD,),
        "ssm_out": (WIDTH, WIDTH),
    }
    attention = _ATTENTION | _HEAD_NORMS | {"attn_q": (2 * WIDTH, WIDTH)}
    shared = _MLP | _norms("post_attention_norm")
    return [recurrent | shared, attention | shared] * (LAYERS // 2)


def _lfm2(writer):
    """A hybrid of short convolutions and attention over a sliding window."""
    writer.add_head_count_kv([0, HEADS] * (LAYERS // 2))
    writer.add_sliding_window(WINDOW)
    writer.add_shortconv_l_cache(3)
    recurrent = {
        "shortconv.conv": (WIDTH, 3),
        "shortconv.in_proj": (3 * WIDTH, WIDTH),
        "shortconv.out_proj": (WIDTH, WIDTH),
    }
    shared = _MLP | _norms("ffn_norm")
    return [recurrent | shared, _ATTENTION | _HEAD_NORMS | shared] * (LAYERS // 2)


def _mamba(writer):
    """Recurrent only."""
    inner, state, rank = 2 * WIDTH, 16, 4
    _add_state(writer, inner=inner, state=state, rank=rank)
    layer = {
        "ssm_in": (2 * inner, WIDTH),
        "ssm_conv1d": (inner, 4),
        "ssm_conv1d.bias": (inner,),
        "ssm_x": (rank + 2 * state, inner),
        "ssm_dt": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out": (WIDTH, inner),
    }
    return [layer] * LAYERS


def _add_state(writer, *, inner, state, rank):
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)


ARCHITECTURES = {each.__name__[1:]: each for each in (_llama, _gemma3, _qwen35, _lfm2, _mamba)}


def write_model(path, architecture="llama", **writer_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = GGUFWriter(path, architecture, **writer_options)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(VOCABULARY)
    writer.add_token_types([TokenType.NORMAL] * (len(VOCABULARY) - 1) + [TokenType.CONTROL])
    writer.add_token_merges(["Ā Ā"])
    writer.add_bos_token_id(len(VOCABULARY) - 1)
    writer.add_eos_token_id(len(VOCABULARY) - 1)
    writer.add_add_bos_token(False)

    shapes = dict.fromkeys(("token_embd", "output"), (len(VOCABULARY), WIDTH))
    shapes |= _norms("token_embd_norm" if architecture == "lfm2" else "output_norm")
    for number, layer in enumerate(ARCHITECTURES[architecture](writer)):
        layer = layer | _norms("attn_norm")
        shapes |= {f"blk.{number}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(name.endswith("norm"), 0.15, shape)
        if name.endswith("ssm_a"):
            values = -np.abs(values) / 10  # A state that fades slowly shows an old mistake.
        suffix = "" if name.endswith((".bias", "ssm_a", "ssm_d")) else ".weight"
        writer.add_tensor(name + suffix, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
