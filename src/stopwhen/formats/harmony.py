"""The headers that gpt-oss and its kin write in the Harmony format, and their templates do not."""

from __future__ import annotations

from dataclasses import replace

from stopwhen.formats.calls import CallFormat
from stopwhen.formats.thinking import Frame

ANALYSIS = "<|channel|>analysis<|message|>"

_CALL_CHANNELS = ("<|channel|>commentary", "<|channel|>analysis")
_CONTENT_TYPES = ("", " json", " code", " <|constrain|>json")


def widen_frame(frame: Frame) -> Frame:
    """Text may also come as commentary, and may name its type."""
    channels = ("<|channel|>final", "<|channel|>commentary")
    openers = (f"{channel}{kind}<|message|>" for channel in channels for kind in _CONTENT_TYPES)
    return frame._replace(openers=tuple(dict.fromkeys([*frame.openers, *openers])))


def widen_calls(form: CallFormat) -> CallFormat:
    """A call's recipient may also follow its channel."""
    openings = (*form.openings, *(channel + form.openings[0] for channel in _CALL_CHANNELS))
    channels = ("", *_CALL_CHANNELS)
    middles = (f"{channel}{kind}<|message|>" for channel in channels for kind in _CONTENT_TYPES)
    return replace(form, openings=openings, middles=tuple(dict.fromkeys([*form.middles, *middles])))
