"""The loader, which turns a model's name into a running engine."""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path
from typing import Any

import llama_cpp as llama

from stopwhen.engines.llama_cpp import log
from stopwhen.engines.llama_cpp.offload import model_settings
from stopwhen.engines.llama_cpp.runner import is_recurrent, make_runner
from stopwhen.engines.llama_cpp.tokenizer import LlamaTokenizer
from stopwhen.engines.local import LocalEngine, Model
from stopwhen.engines.local.sizes import Sizes
from stopwhen.engines.options import EngineOptions, check_options, template_source
from stopwhen.engines.template import CHATML, ChatTemplate
from stopwhen.errors import ModelError, RequestError
from stopwhen.models import DEFAULT_MODEL, find_gguf
from stopwhen.params.samplers import sampler_names

_OPTIONS = ("parallel", "context", "threads", "gpu_layers", "mmap", "speculation", "chat_template")

#: The sampling values that a GGUF file can set, under `general.sampling.`, and our names for them.
_SAMPLING: dict[str, tuple[str, Any]] = {
    "sequence": ("samplers", lambda text: sampler_names(text.split(";"))),
    "top_k": ("top_k", int),
    "top_p": ("top_p", float),
    "min_p": ("min_p", float),
    "xtc_probability": ("xtc_probability", float),
    "xtc_threshold": ("xtc_threshold", float),
    "temp": ("temperature", float),
    "penalty_last_n": ("repeat_last_n", int),
    "penalty_repeat": ("repeat_penalty", float),
    "mirostat": ("mirostat", int),
    "mirostat_tau": ("mirostat_tau", float),
    "mirostat_eta": ("mirostat_eta", float),
}


def load(name: str | None, options: EngineOptions) -> LocalEngine:
    check_options(options, "llama.cpp", _OPTIONS)
    if (options.get("parallel") or 0) > (most := llama.llama_max_parallel_sequences()):
        raise RequestError(f"llama.cpp runs at most {most} requests at once", param="parallel")
    name = name or DEFAULT_MODEL
    source = template_source(options)
    handle = _open(find_gguf(name), options)
    try:
        sizes = Sizes.choose(options, trained=llama.llama_model_n_ctx_train(handle))
        vocabulary = llama.llama_model_get_vocab(handle)
        tokenizer = LlamaTokenizer(vocabulary)
        defaults, speculates = _sampling_defaults(handle), _speculates(handle, options)
        model = Model(tokenizer, sizes.context, defaults, vocabulary, speculates=speculates)
        template = ChatTemplate(
            source or _metadata(handle, "tokenizer.chat_template") or CHATML,
            tokenizer.special_texts(),
            model.prompts.controls,
        )
        runner = make_runner(handle, sizes)
    except BaseException:
        llama.llama_model_free(handle)
        raise
    # A path says more about this machine than a client needs to know.
    shown = Path(name).resolve().name if Path(name).exists() else name
    return LocalEngine(
        name="llama.cpp", model_name=shown, model=model, runner=runner, template=template
    )


def _open(path: Path, options: EngineOptions) -> Any:
    log.capture()
    llama.llama_backend_init()
    # The model's own context is not known yet, and can only lower the default.
    settings = model_settings(path, Sizes.choose(options, trained=0), options.get("gpu_layers"))
    if options.get("mmap") is False:
        settings.load_mode = llama.LLAMA_LOAD_MODE_NONE
    handle = llama.llama_model_load_from_file(os.fsencode(path), settings)
    if not handle:
        on_gpu = settings.n_gpu_layers and llama.llama_supports_gpu_offload()
        advice = ". If the GPU is out of memory, lower `gpu_layers`" if on_gpu else ""
        raise ModelError(f"llama.cpp cannot load {path}: {log.last_errors()}{advice}")
    if llama.llama_model_has_encoder(handle) or not llama.llama_model_has_decoder(handle):
        llama.llama_model_free(handle)
        raise ModelError(f"{path} is not a decoder-only language model")
    return handle


def _speculates(handle: Any, options: EngineOptions) -> bool:
    asked = options.get("speculation")
    if asked and is_recurrent(handle):
        fault = "a recurrent or hybrid model cannot take a wrong guess back"
        raise RequestError(fault, param="speculation")
    return asked is not False and not is_recurrent(handle)


def _metadata(handle: Any, key: str) -> str | None:
    size = llama.llama_model_meta_val_str(handle, key.encode(), None, 0)
    if size < 0:
        return None
    buffer = ctypes.create_string_buffer(size + 1)
    llama.llama_model_meta_val_str(handle, key.encode(), buffer, size + 1)
    return buffer.value.decode(errors="replace")


def _sampling_defaults(handle: Any) -> dict[str, Any]:
    defaults = {}
    for key, (name, convert) in _SAMPLING.items():
        if text := _metadata(handle, f"general.sampling.{key}"):
            with contextlib.suppress(ValueError):  # as llama-server does with one it cannot read
                defaults[name] = convert(text)
    return defaults
