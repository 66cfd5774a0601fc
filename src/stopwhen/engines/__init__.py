"""One protocol, and one adapter for each engine. An adapter is imported when it is asked for."""

from __future__ import annotations

from stopwhen.engines import llama_package
from stopwhen.engines.options import EngineOptions
from stopwhen.engines.protocol import Engine
from stopwhen.errors import RequestError

__all__ = ["Engine", "EngineOptions", "open_engine"]


def open_engine(model: str | None, engine: str | None, options: EngineOptions) -> Engine:
    """Load a model, or connect to a server. This blocks until the engine can serve."""
    if engine is None or engine == "llama.cpp":
        llama_package.require()
        from stopwhen.engines import llama_cpp

        return llama_cpp.load(model, options)
    if engine == "transformers":
        from stopwhen.engines import transformers

        return transformers.load(model, options)
    if engine.startswith(("http://", "https://")):
        from stopwhen.engines.remote.engine import RemoteEngine

        return RemoteEngine(engine, model, options)
    if engine.startswith("triton://"):
        from stopwhen.engines import triton

        return triton.connect(engine, model, options)
    shown = "this" if {"@", "?"} & set(engine) else repr(engine)  # It may hold a password or a key.
    raise RequestError(
        f"{shown} is not llama.cpp, transformers, an http(s):// address or a triton:// address",
        param="engine",
    )
