"""Stop when a Python function says so."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from stopwhen.errors import RequestError
from stopwhen.rules import calling
from stopwhen.rules.base import Check, Options
from stopwhen.rules.named_functions import json_name, label_of, marked_name
from stopwhen.rules.output import Output
from stopwhen.rules.settings import setting

if TYPE_CHECKING:
    from typing_extensions import Unpack

Every = Literal["token", "line"] | int


@dataclass(frozen=True, repr=False)
class Function(Check):
    """Fires when the function of this `name`, which the server's operator loaded, returns true."""

    type = "function"

    function: Callable[..., object]
    every: Every = setting(
        "When to call it: after each `token`, each `line`, or a number of tokens.",
        anyOf=[{"enum": ["token", "line"]}, {"type": "integer", "minimum": 1}],
        default="token",
    )
    args: Mapping[str, Any] | None = setting(
        "Keyword arguments for the function.", type="object", default=None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise RequestError(
                f"must be callable, not {reprlib.repr(self.function)}", param="function"
            )
        is_number = type(self.every) is int and self.every >= 1
        if not is_number and self.every not in ("token", "line"):
            raise RequestError(
                f"must be token, line or a number of tokens, not {reprlib.repr(self.every)}",
                param="every",
            )
        object.__setattr__(self, "args", dict(self.args) if self.args else None)
        self._check_arguments()

    def __hash__(self) -> int:
        return hash((self.name, self.every))

    @property
    def label(self) -> str:
        """What errors call the function."""
        return self.name or label_of(self.function)

    @cached_property
    def is_async(self) -> bool:
        """Whether the function is declared `async`."""
        return calling.is_async(self.function)

    @property
    def interval(self) -> int | Literal["line"]:
        return 1 if self.every == "token" else self.every

    def may_block(self, output: Output) -> bool:
        return not self.is_async

    def test(self) -> Callable[[Output], bool | Awaitable[bool]]:
        return self.ask

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"name": json_name(self.function, self.name)}

    def ask(
        self, output: Output, meaning_no: calling.Exceptions = (ValueError,)
    ) -> bool | Awaitable[bool]:
        """Call the function, and take these exceptions for a falsy result."""
        asking = partial(self.function, output, **(self.args or {}))
        return calling.call(asking, f"the stop function {self.label}", bool, meaning_no)

    def _check_arguments(self) -> None:
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):  # Some built-in functions publish none.
            return
        try:
            signature.bind("", **(self.args or {}))
        except TypeError as error:
            raise RequestError(
                f"{self.label} cannot be called with the output and these arguments: {error}",
                param="args" if self.args else None,
            ) from None

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in self._given().items())
        return f"Function({self.label}{given})"


def function(
    function: Callable[..., object],
    *,
    every: Every = "token",
    args: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Function:
    """Stop when `function(output, **args)` is truthy. It may be `async`.

    A `ValueError` means "not yet"; any other exception fails the reply.

    Args:
        function: Takes an `Output`, which is a `str` of the output so far.
        every: Call it after each `token`, each `line`, or this many tokens.
        args: Further keyword arguments for it.
    """
    options["name"] = options.get("name") or marked_name(function)
    return Function(function, every, args, **options)
