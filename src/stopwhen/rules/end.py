"""Make a model go on where it would have ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from stopwhen.errors import RequestError
from stopwhen.rules.base import Leaf, Options

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class End(Leaf):
    """Fires when the model ends its answer or, with `scope="reasoning"`, its thinking."""

    type = "end"
    default_times = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.insert is None:
            raise RequestError("is required: it is what the model goes on from", param="insert")


def end(**options: Unpack[Options]) -> End:
    """Write `insert` where the model ends its answer, or its thinking, and have it go on."""
    return End(**options)
