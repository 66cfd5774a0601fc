"""The vocabularies in llama.cpp's source, as tokenizers."""

import contextlib

import llama_cpp

from stopwhen.engines.llama_cpp import log
from stopwhen.engines.llama_cpp.tokenizer import LlamaTokenizer
from tests.upstream import llama_cpp_source


@contextlib.contextmanager
def opened(name):
    log.capture()
    settings = llama_cpp.llama_model_default_params()
    settings.vocab_only = True
    path = llama_cpp_source() / "models" / f"ggml-vocab-{name}.gguf"
    model = llama_cpp.llama_model_load_from_file(bytes(path), settings)
    yield LlamaTokenizer(llama_cpp.llama_model_get_vocab(model))
    llama_cpp.llama_model_free(model)
