"""Go back until a validator passes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from stopwhen.errors import RequestError
from stopwhen.rules.base import Check, Options
from stopwhen.rules.expr import Expr
from stopwhen.rules.function import Function
from stopwhen.rules.limits import DEFAULT_ANSWER_RETRIES, DEFAULT_LINE_RETRIES
from stopwhen.rules.named_functions import json_name, marked_name
from stopwhen.rules.output import Output
from stopwhen.rules.settings import setting

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MEANING_INVALID = (ValueError, SyntaxError, AssertionError)


@dataclass(frozen=True, repr=False)
class Require(Check):
    """Fires when `expr`, or the operator's function of this `name`, does not pass the answer."""

    type = "require"
    default_action = "retry"
    rejects = True
    locates_fault = False

    function: Callable[..., object] | None = None
    expr: str | None = setting(
        "A condition in CEL over `text`, in place of a function.", type="string", default=None
    )
    every: Literal["end", "line"] = setting(
        "When to check: at the `end`, or after each `line` too.",
        enum=["end", "line"],
        default="end",
    )
    args: Mapping[str, Any] | None = setting(
        "Keyword arguments for the function.", type="object", default=None
    )
    validator: Function | Expr = field(init=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        validator: Function | Expr
        if self.expr is None:
            assert self.function is not None
            validator = Function(self.function, args=self.args, name=self.name)
        elif self.args:
            raise RequestError("are for a function, and this rule has an expr", param="args")
        else:
            validator = Expr(self.expr, param=self.param)
        object.__setattr__(self, "validator", validator)

    def __hash__(self) -> int:
        return hash((self.name, self.expr, self.every))

    @property
    def default_retries(self) -> int:
        return DEFAULT_LINE_RETRIES if self.every == "line" else DEFAULT_ANSWER_RETRIES

    @property
    def interval(self) -> Literal["line", "end"]:
        return self.every

    def literals(self) -> list[str]:
        return self.validator.literals()

    def may_block(self, output: Output) -> bool:
        return self.validator.may_block(output)

    def test(self) -> Callable[[Output], bool | Awaitable[bool]]:
        passes = self.validator.test()
        if isinstance(self.validator, Function):
            passes = partial(self.validator.ask, meaning_no=_MEANING_INVALID)
        return lambda output: _negated(passes(output))

    def to_json(self) -> dict[str, Any]:
        named = {"name": json_name(self.function, self.name)} if self.function else {}
        return super().to_json() | named


def _negated(verdict: bool | Awaitable[bool]) -> bool | Awaitable[bool]:
    async def later(pending: Awaitable[bool]) -> bool:
        return not await pending

    return not verdict if isinstance(verdict, bool) else later(verdict)


def require(
    validator: Callable[..., object] | str,
    *,
    every: Literal["end", "line"] = "end",
    args: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Require:
    """Go back and write the answer another way, until `validator(answer, **args)` is truthy.

    A `ValueError`, `SyntaxError` or `AssertionError` is a refusal too; any other exception fails
    the reply. No text is sent before it has passed.

    Args:
        validator: A function, which may be `async`, or a CEL expression over `text`.
        every: With `line`, it is given the answer so far after each line, and only that line is
            written again.
        args: Further keyword arguments for the function.
    """
    if isinstance(validator, str):
        return Require(None, validator, every, args, **options)
    if not callable(validator):
        raise RequestError("must be a function or a CEL expression", param="validator")
    options["name"] = options.get("name") or marked_name(validator)
    return Require(validator, None, every, args, **options)
