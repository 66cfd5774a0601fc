"""Stop when a Python function says so."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any, Literal

from stopwhen.errors import RequestError, StopwhenError
from stopwhen.rules.base import Check, Options
from stopwhen.rules.named_functions import marked_name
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
        return self.name or getattr(self.function, "__name__", type(self.function).__name__)

    @cached_property
    def is_async(self) -> bool:
        """Whether the function is declared `async`."""
        candidates = (self.function, type(self.function).__call__)
        return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)

    @property
    def interval(self) -> int | Literal["line"]:
        return 1 if self.every == "token" else self.every

    def may_block(self, output: Output) -> bool:
        return not self.is_async

    def test(self) -> Callable[[Output], bool | Awaitable[bool]]:
        return self._call

    def to_json(self) -> dict[str, Any]:
        if self.name is None:
            raise RequestError(
                f"the function {self.label} has no JSON form, because code is never sent; "
                "mark it with @stop_function and load it with `stopwhen serve --functions`"
            )
        return super().to_json()

    def _call(self, output: Output) -> bool | Awaitable[bool]:
        with self._naming_failures():
            try:
                result = self.function(output, **(self.args or {}))
            except StopwhenError:  # It may be a ValueError too, but does not mean "not yet".
                raise
            except ValueError:
                return False
            return self._await(result) if inspect.isawaitable(result) else bool(result)

    async def _await(self, pending: Awaitable[object]) -> bool:
        with self._naming_failures():
            try:
                result = await pending
            except StopwhenError:  # It may be a ValueError too, but does not mean "not yet".
                raise
            except ValueError:
                return False
            return bool(result)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            from asyncio import CancelledError  # It is slow to load for those who never need it.

            # A cancel has to pass, and so has what may be a real Ctrl-C. Anything else would end
            # the thread that serves every request.
            is_ctrl_c = isinstance(error, KeyboardInterrupt) and current_thread() is main_thread()
            if is_ctrl_c or isinstance(error, CancelledError):
                raise
            raise StopwhenError(
                f"the stop function {self.label} raised {type(error).__name__}: {error}",
                code="stop_function_failed",
            ) from error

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
