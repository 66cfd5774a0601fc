"""The one place that tells a model's thinking, answer and tool calls apart."""

from stopwhen.formats.calls import CallDelta, CallFormat, Toolset
from stopwhen.formats.splitter import Kind, Part, Piece, Splitter
from stopwhen.formats.thinking import THINK, Frame, Place, Thinking, place_after

__all__ = [
    "THINK",
    "CallDelta",
    "CallFormat",
    "Frame",
    "Kind",
    "Part",
    "Piece",
    "Place",
    "Splitter",
    "Thinking",
    "Toolset",
    "place_after",
]
