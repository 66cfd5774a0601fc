"""Hugging Face transformers, in this process, for the models that llama.cpp cannot load."""

from __future__ import annotations

from importlib.util import find_spec

from stopwhen.engines.local import LocalEngine
from stopwhen.engines.local.engine import SUPPORTS
from stopwhen.engines.options import EngineOptions, check_options
from stopwhen.errors import ModelError
from stopwhen.models import DEFAULT_MODEL

__all__ = ["SUPPORTED", "load"]

# llama.cpp's DRY sampler finds its breakers in a vocabulary that only a GGUF file can give it.
SUPPORTED = frozenset(name for name in SUPPORTS if not name.startswith("dry_"))


def load(name: str | None, options: EngineOptions) -> LocalEngine:
    """Load a folder or a repository of the hub."""
    check_options(options, "transformers", {"parallel", "context", "threads", "chat_template"})
    if missing := [package for package in ("torch", "transformers") if not find_spec(package)]:
        raise ModelError(
            f"this engine needs {' and '.join(missing)}; install stopwhen's transformers extra, "
            "with `pip install '.[transformers]'` in a clone of its repository, or "
            "`pip install './slim[transformers]'` to compile nothing",
            param="engine",
        )
    from stopwhen.engines.transformers.assembly import assemble

    return assemble(name or DEFAULT_MODEL, options, SUPPORTED)
