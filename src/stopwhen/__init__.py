"""Rules that stop a language model, send it back, insert text or end a vote."""

from importlib import import_module
from typing import TYPE_CHECKING

from stopwhen.errors import EngineError, ModelError, RequestError, StopwhenError
from stopwhen.rules import (
    Output,
    Rule,
    StoppedBy,
    Watcher,
    answer,
    any_of,
    ban,
    code_block,
    end,
    expr,
    function,
    json_value,
    loop,
    regex,
    require,
    rule,
    stop_function,
    text,
    watch,
)

if TYPE_CHECKING:
    from stopwhen.generation.async_llm import AsyncLLM
    from stopwhen.generation.llm import LLM
    from stopwhen.generation.replies import Action, Choice, Chunk, Reply, ToolCall, Usage, Vote

__version__ = "0.1.0"

__all__ = [
    "LLM",
    "Action",
    "AsyncLLM",
    "Choice",
    "Chunk",
    "EngineError",
    "ModelError",
    "Output",
    "Reply",
    "RequestError",
    "Rule",
    "StoppedBy",
    "StopwhenError",
    "ToolCall",
    "Usage",
    "Vote",
    "Watcher",
    "answer",
    "any_of",
    "ban",
    "code_block",
    "end",
    "expr",
    "function",
    "json_value",
    "loop",
    "regex",
    "require",
    "rule",
    "stop_function",
    "text",
    "watch",
]

# These are imported on first use, so that rules work where no dependency is installed.
_LAZY = {"LLM": "llm", "AsyncLLM": "async_llm"} | dict.fromkeys(
    ("Action", "Choice", "Chunk", "Reply", "ToolCall", "Usage", "Vote"), "replies"
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'stopwhen' has no attribute {name!r}")
        return getattr(import_module(f"stopwhen.generation.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
