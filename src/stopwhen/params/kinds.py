"""The types that parameters are declared with, and the notes that can be attached to them."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, ValidatorFunctionWrapHandler, WrapValidator

from stopwhen.params import limits


def _refuse_lookalikes(value: object) -> object:
    if isinstance(value, bool | str):
        raise ValueError(f"must be a number, not {'a string' if isinstance(value, str) else value}")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


# Engines hold these in 32 bits.
Number = Annotated[float, Field(ge=-1e38, le=1e38), BeforeValidator(_refuse_lookalikes)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_refuse_lookalikes)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_refuse_lookalikes)]
CountOrAll = Annotated[int, Field(ge=-1, lt=2**31), BeforeValidator(_refuse_lookalikes)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64), BeforeValidator(_refuse_lookalikes)]
Flag = StrictBool
#: Lets a lone string stand for a list of one.
OneOrMany = BeforeValidator(_listed)


def within(limit: str, source: ModuleType = limits) -> WrapValidator:
    """Cap a number, or the length of a collection, at the constant of that name in `source`."""
    most: int = getattr(source, limit)

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        # A collection is measured first, since pydantic would keep the GIL for all its items.
        if not (isinstance(value, list | dict) and len(value) > most):
            value = validate(value)
        size = len(value) if isinstance(value, Sized) else value
        if size > most:
            raise ValueError(f"{size} is more than the limit of {most} ({limit})")
        return value

    return WrapValidator(check)


@dataclass(frozen=True)
class Neutral:
    """The value at which a parameter changes nothing, so that any engine can accept it."""

    value: object


@dataclass(frozen=True)
class Tunes:
    """The parameter that this one adjusts. While that is neutral, so is this."""

    switch: str


@dataclass(frozen=True)
class ChatOnly:
    """The parameter has no meaning for a raw completion."""
