"""Works out how a model's replies are laid out, from what its chat template writes."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import chain
from typing import get_args

from stopwhen.formats import harmony
from stopwhen.formats.call_inference import infer_calls
from stopwhen.formats.calls import GENERAL, HERMES, CallFormat, IdShape
from stopwhen.formats.markup import MARKER, atoms
from stopwhen.formats.probe import ANSWER, KEYS, NAMES, QUESTION, THOUGHT, Probe, Render
from stopwhen.formats.thinking import NO_FRAME, Frame, Thinking, thinking_of

#: Where templates look for the thinking in an assistant's message.
_THINKING_FIELDS = ("reasoning_content", "thinking", "reasoning")


@dataclass(frozen=True)
class ReplyFormat:
    """How a model writes its turn, and how its template takes that turn back.

    Attributes:
        calls: None if the template writes calls in a way that is not understood.
        lists_tools: Whether the template shows the model the tools.
        writes_calls: Whether it writes the calls in a history.
        arguments_as_text: Whether it wants their arguments as JSON text.
        text_hides_calls: Whether it leaves out the calls of a message that has text.
        thinking_field: Where it looks for a message's thinking.
    """

    thinking: Thinking | None
    frame: Frame
    calls: CallFormat | None
    lists_tools: bool = False
    writes_calls: bool = False
    arguments_as_text: bool = False
    text_hides_calls: bool = False
    thinking_field: str = _THINKING_FIELDS[0]


def infer(render: Render, source: str) -> ReplyFormat:
    """Compare the template's renderings of turns that differ in one thing.

    Args:
        source: The template's text, which may name markers that it never writes.
    """
    probe = Probe(render)
    named = thinking_of(source)
    field, written = _written_thinking(probe)
    thinking = named if named and (not written or named.closer in written.closing) else written
    frame = _frame(probe, thinking)
    if written and thinking is written:
        joint = written.after.removesuffix(frame.opener)
        thinking, frame = written._replace(after=joint), frame._replace(joint=joint.strip())
    if thinking and frame.joint:
        openers = (*frame.openers, *_preambles(probe, thinking, frame))
        frame = frame._replace(openers=openers, closer=thinking.closer)
    found = _with_calls(probe, ReplyFormat(thinking, frame, GENERAL, thinking_field=field))
    if found.thinking and found.thinking.opener == harmony.ANALYSIS:
        calls = found.calls and harmony.widen_calls(found.calls)
        return replace(found, frame=harmony.widen_frame(frame), calls=calls)
    return found


def _written_thinking(probe: Probe) -> tuple[str, Thinking | None]:
    """The field that the template reads, and its markers, with all up to the answer as `after`."""
    for field in _THINKING_FIELDS:
        shared, turn = probe.turn(content=ANSWER, **{field: THOUGHT})
        if found := re.match(rf"(.*){THOUGHT}(\s*)(\S.*){ANSWER}", turn, re.DOTALL):
            lead, before, rest = found.groups()
            opener = lead.rstrip() if lead.strip() else _opened_by_prompt(probe, shared)
            closer = atoms(rest)[0]
            if opener and MARKER.fullmatch(closer):
                return field, Thinking(opener, closer, before, rest.removeprefix(closer))
    return _THINKING_FIELDS[0], None


def _opened_by_prompt(probe: Probe, shared: str) -> str:
    """The words or the marker with which the generation prompt opens the thinking, if it does."""
    surplus = probe.prompt.partition(QUESTION)[2].removeprefix(shared).strip()
    last = "".join(atoms(shared.rstrip())[-1:])
    return next((each for each in (last, surplus) if re.search("(?i)think|reason", each)), "")


def _frame(probe: Probe, thinking: Thinking | None) -> Frame:
    lead, answered, end = probe.turn(content=ANSWER)[1].partition(ANSWER)
    if thinking:
        lead = lead.rpartition(thinking.closer)[2].replace(thinking.opener, "")
    if not (answered and lead.strip()):
        return NO_FRAME
    # The last marker of a turn is the end-of-turn token, which is never text.
    closer, *ending = [atom for atom in atoms(end) if not atom.isspace()][:-1] or [""]
    return Frame((lead,), closer, ending="".join(ending[:1]))


def _preambles(probe: Probe, thinking: Thinking, frame: Frame) -> list[str]:
    """What leads into the text ahead of a call, where that is a channel of its own."""
    lead, answered, _ = probe.calls({}, content=ANSWER).partition(ANSWER)
    return [lead] if answered and lead and lead not in (thinking.opener, frame.opener) else []


def _with_calls(probe: Probe, found: ReplyFormat) -> ReplyFormat:
    prompt = probe.prompt
    found = replace(found, lists_tools=NAMES[0] in prompt)
    ways = (Probe(probe.render, ids, text) for text in (False, True) for ids in get_args(IdShape))
    writing = (way for way in ways if NAMES[0] in way.calls({KEYS[0]: "a"}))
    if not (first := next(writing, None)):
        teaches_hermes = found.lists_tools and re.search(r'<tool_call>\s*\{"name"', prompt)
        return replace(found, calls=HERMES) if teaches_hermes else replace(found, lists_tools=False)
    with_text = first.calls({}, content=ANSWER)
    # A template that lists no tools, and has no room for a call after text, only inherited them.
    if not (found.lists_tools or NAMES[0] in with_text.partition(ANSWER)[2]):
        return found
    hides = ANSWER in with_text and NAMES[0] not in with_text
    found = replace(found, calls=None, writes_calls=True, text_hides_calls=hides)
    for way in chain([first], writing):
        if calls := infer_calls(way, found.thinking, found.frame):
            return replace(found, calls=calls, arguments_as_text=way.arguments_as_text)
    return found
