"""A turn, written by each of llama.cpp's templates and read back; and the manual's table of it."""

import functools
import itertools
import re

from stopwhen.errors import RequestError
from stopwhen.formats.markup import MARKER
from stopwhen.grammar import accepts
from tests.formats.replies import (
    QUESTION,
    Turn,
    object_of,
    pieces,
    plan,
    split,
    template,
    text_of,
    tool,
)
from tests.generation.templates import real_names
from tests.scripted import cuts

STRING, INTEGER = ({"type": kind, "description": "A value."} for kind in ("string", "integer"))
NESTED = object_of(tags={"type": "array", "items": STRING}, deep=object_of(on={"type": "boolean"}))
TOOLS = [
    tool("save_note", object_of("text", line=INTEGER, text=STRING, digits=STRING)),
    tool("find.all", object_of("where", where=NESTED, ratio={"type": "number"})),
]
THOUGHT, TEXT = "First I think.\nThen I act.", "Let me do that."

#: What ends a turn, which an engine does not pass on.
END_OF_TURN = re.compile(
    r"</s>|<sep>|\[e~\[|</assistant>|<seed:eos>|<SPECIAL_12>|<end_of_sentence>|<｜(end▁of|hy_eos)"
    r"|<\|(ifm\|)?(im_end|eo[mt]_id|eot|calls?|return|end_of_(text|msg)|role_end|message_sep"
    r"|(END|START)_OF_TURN_TOKEN|content_model_end_sampling)\|>|<\|tool_response>|<turn\|>"
    r"|\n<\|end\|>"
)


def calls_for(name):
    """Two calls, with the format's closing markers among their arguments."""
    form = template(name).format.calls
    closers = MARKER.findall(form.closing + (form.tags.end + form.tags.closer if form.tags else ""))
    text = " ".join(['Say "hi" now\n  東京 {', *closers, "</think> end"])
    where = {"deep": {"on": True}, "tags": ['a "b"', "é\n]"]}
    return [
        ("save_note", {"text": text, "line": 7, "digits": "42"}),
        ("find.all", {"ratio": -1.5, "where": where}),
    ]


def rendering(name, reasoning, text, calls):
    """What the template writes after its generation prompt, or nothing if it refuses."""
    message = {"role": "assistant", "content": text, "reasoning_content": reasoning}
    message["tool_calls"] = [
        {"id": f"call0000{at}", "function": {"name": called, "arguments": arguments}}
        for at, (called, arguments) in enumerate(calls)
    ]
    try:
        settings = {"add_generation_prompt": False, "continue_final_message": False}
        whole = plan(name, [QUESTION, message], tools=TOOLS, **settings)
    except RequestError:
        return ""
    turn, prompt = (
        each.prompt.text.rpartition(QUESTION["content"])[2]
        for each in (whole, plan(name, tools=TOOLS))
    )
    if turn.startswith(prompt):
        return turn.removeprefix(prompt)
    thinking = template(name).format.thinking
    if thinking and thinking.opener in prompt:  # The prompt opens what the turn leaves out.
        prompt = prompt.partition(thinking.opener)[0]
    else:  # The prompt has instructions before the role.
        prompt = "".join(turn.partition(MARKER.findall(prompt)[-1])[:2])
    return turn.removeprefix(prompt)


@functools.cache
def written(name):
    """A model's text and the turn that it stands for.

    The template writes all that it can. Thinking or text that it has no place for is put in as a
    model would write it.
    """
    form, start = template(name).format, plan(name, tools=TOOLS)
    thinking, frame = form.thinking, form.frame
    calls = calls_for(name)[: 1 if form.calls.between is None else 2]
    thought = THOUGHT if thinking and start.place != "answer" else ""
    for has_thought, has_text in itertools.product((True, False), repeat=2):
        text = rendering(name, thought * has_thought, TEXT * has_text, calls)
        head = text.partition(calls[0][0])[0]
        shown = (thought * has_thought in head) and (TEXT * has_text in text)
        # gpt-oss's template would write the text as thinking, and Nemotron's as a turn of its own.
        misplaced = has_text and (frame.joint and not any(each in head for each in frame.openers))
        if head != text and shown and not (misplaced or "<SPECIAL_12>" in head):
            break
    if end := END_OF_TURN.search(text, text.rindex("東京" if len(calls) == 1 else "deep")):
        text = text[: end.start()]
    if TEXT not in text:
        at = text.index(form.calls.openings[0][:8], text.find(THOUGHT) + 1)
        text = text[:at] + frame.opener + TEXT + (frame.closer + frame.joint or "\n") + text[at:]
    if thought not in text:
        opener = thinking.opener if start.place == "opening" else ""
        text = opener + thought + thinking.closing + text.removeprefix(thinking.closer)
    return text, Turn(thought, TEXT, calls)


def is_read_back(name):
    """Whether the turn comes back whole, and the grammar accepts its calls."""
    text, turn = written(name)
    start = plan(name, tools=TOOLS)
    calls = text_of(pieces(start, [text]), "call")
    return split(start, [text]) == turn and accepts(start.calls.grammar, calls)


def differing_cuts(name):
    text, turn = written(name)
    start = plan(name, tools=TOOLS)
    return [parts for parts in cuts(text) if split(start, parts) != turn]


def with_calls():
    """The templates that write calls which are read in their own format."""
    formats = ((name, template(name).format) for name in real_names())
    return [name for name, form in formats if form.writes_calls and form.calls]


def families():
    """The rows of the table in docs/reasoning.md."""
    rows = {}
    for name in real_names():
        form = template(name).format
        if not form.writes_calls:
            continue
        thinking = _code(form.thinking.opener) if form.thinking else "none"
        if form.calls is None or not is_read_back(name):
            rows.setdefault(("refused", "", "", thinking), []).append(name)
            continue
        opening = re.sub("[\ufdd0-\ufdd3].*", "", form.calls.openings[0], flags=re.DOTALL)
        begins = _code(form.calls.marker.split("\n")[0] or opening) if opening else "its name"
        tags = form.calls.tags
        arguments = "JSON" if not tags else "tags" if tags.raw else "keywords"
        several = "no" if form.calls.between is None else "yes"
        rows.setdefault((begins, arguments, several, thinking), []).append(name)
    yield "\n| Templates | A call begins with | Arguments | Several | Thinking opens with |"
    yield "|---|---|---|---|---|"
    for row, names in rows.items():
        yield f"| {', '.join(names)} | {' | '.join(row)} |"


def _code(text):
    return "`" + text.strip().replace("|", r"\|") + "`"
