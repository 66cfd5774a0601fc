"""The quick model: one layer of random weights, over a real vocabulary.

A pass takes about as long on a CPU as a real model's does on a GPU, so it shows the cost of
everything around the model. What it writes is noise.
"""

import tempfile
from pathlib import Path

import numpy as np
from gguf import GGUFReader, GGUFValueType, GGUFWriter

from stopwhen.engines.template import CHATML
from stopwhen.models import find_gguf
from tests.upstream import CACHE, llama_cpp_source

WIDTH = 32

#: By their rough size, the files that have the vocabularies of SmolLM2 and of Qwen2.
_VOCABULARIES = {
    49_000: lambda: find_gguf("HuggingFaceTB/SmolLM2-135M-Instruct"),
    150_000: lambda: llama_cpp_source() / "models" / "ggml-vocab-qwen2.gguf",
}
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def quick_model(vocabulary=49_000):
    """The path of its GGUF file, which is written the first time."""
    path = CACHE / "gguf" / f"quick-{vocabulary}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            _write(Path(scratch, path.name), GGUFReader(_VOCABULARIES[vocabulary]()))
            Path(scratch, path.name).replace(path)
    return path


def _write(path, source):
    writer = GGUFWriter(path, "llama")
    writer.add_context_length(32_768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_chat_template(CHATML)
    for name, field in source.fields.items():
        if name.startswith("tokenizer.ggml."):
            items = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
            writer.add_key_value(name, field.contents(), field.types[0], items)

    size = len(source.fields["tokenizer.ggml.tokens"].data)
    shapes = {"token_embd": (size, WIDTH)} | {f"blk.0.{name}": (WIDTH, WIDTH) for name in _MATRICES}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(np.float16))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
