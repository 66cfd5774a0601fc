"""The options that set an engine up."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from typing_extensions import TypedDict

from stopwhen.errors import ModelError, RequestError

#: The slots of a local engine, unless `parallel` says otherwise.
DEFAULT_PARALLEL = 8

#: The value of `gpu_layers` that offloads every layer.
ALL_LAYERS = -1


class EngineOptions(TypedDict, total=False):
    """The options of all engines. Each refuses those that it has no use for. None means unset."""

    #: How many requests run at once.
    parallel: int | None
    #: Tokens for each request: the prompt and the reply together.
    context: int | None
    #: CPU threads for the model.
    threads: int | None
    #: Layers to put on the GPU, or -1 for all. Unset, it is as many as fit.
    gpu_layers: int | None
    #: Whether the weights are mapped from their file, or read into memory. Unset, they are mapped.
    mmap: bool | None
    #: Whether to guess tokens from the prompt, and check them in one pass. Unset, it is on.
    speculation: bool | None
    #: A Jinja template, or the path of one, to use in place of the model's own.
    chat_template: str | os.PathLike[str] | None
    #: The hub repo or folder of the tokenizer, for Triton.
    tokenizer: str | None
    #: The kind of remote server, where it is not to be detected.
    dialect: str | None
    #: The API key of a remote server.
    engine_key: str | None
    #: Seconds for which a remote server may stay silent.
    engine_timeout: float | None
    #: Whether a remote server's chat template opens the thinking, so that replies begin inside it.
    opens_thinking: bool | None


def check_options(options: EngineOptions, engine: str, taken: Collection[str]) -> None:
    """Refuse an option that is not among those `taken`, or a number that is out of range."""
    for name, value in options.items():
        if name not in EngineOptions.__annotations__:
            raise RequestError("unknown option; parameters go with each request", param=name)
        if value is not None and name not in taken:
            raise RequestError(f"does not apply to {engine}", param=name)
        if name == "gpu_layers":
            if value is not None and (type(value) is not int or value < ALL_LAYERS):
                raise RequestError(f"must be a count, or -1 for all, not {value!r}", param=name)
        elif name in ("mmap", "speculation", "opens_thinking"):
            if not isinstance(value, bool | None):
                raise RequestError(f"must be true or false, not {value!r}", param=name)
        elif isinstance(value, int | float) and value <= 0:
            raise RequestError(f"must be more than 0, not {value}", param=name)


def template_source(options: EngineOptions) -> str | None:
    """The text of the `chat_template` option, read from its file if it names one."""
    given = options.get("chat_template")
    if given is None or (isinstance(given, str) and ("{{" in given or "{%" in given)):
        return given
    try:
        return Path(given).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"cannot be read: {error}", param="chat_template") from None
