"""The paths that a retry has ruled out."""

from __future__ import annotations

from typing import NamedTuple


class RuledOut(NamedTuple):
    """A text that the reply may not go on with."""

    text: str
