"""TensorRT-LLM behind Triton as an engine. The rules run here, on a gRPC stream."""

from __future__ import annotations

from importlib.util import find_spec

from stopwhen.engines.options import EngineOptions
from stopwhen.engines.protocol import Engine
from stopwhen.errors import ModelError

__all__ = ["connect"]


def connect(url: str, model: str | None, options: EngineOptions) -> Engine:
    """Read the server's configs, choose the model to talk to, and warn of what it cannot do."""
    if not all(map(find_spec, ("tritonclient", "grpc", "tokenizers"))):
        raise ModelError(
            "Triton needs stopwhen's [triton] extra: pip install '.[triton]', or "
            "'./slim[triton]' to compile nothing"
        )
    from stopwhen.engines.triton.engine import TritonEngine

    return TritonEngine(url, model, options)
