"""The converter from Llama-architecture safetensors to GGUF. It needs no torch."""

from stopwhen.models.convert.checkpoint import DESCRIPTION_FILES, Checkpoint

__all__ = ["DESCRIPTION_FILES", "Checkpoint"]
