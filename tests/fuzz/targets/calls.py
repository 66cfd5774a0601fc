"""The splitter loses no text and finds the same calls at any cut, in each family's format."""

import functools
import json
import re

from stopwhen.formats.limits import MAX_WORD_LENGTH
from stopwhen.formats.markup import atoms
from stopwhen.grammar import accepts
from tests.formats.replies import pieces, plan, text_of
from tests.formats.round_trip import TOOLS, rendering, written
from tests.fuzz.harness import DIVIDER, other_cuts
from tests.generation.templates import QWEN3

FAMILIES = [
    *(QWEN3, "Qwen3-Coder", "GLM-4.6", "openai-gpt-oss-120b", "google-gemma-4-31B-it"),
    *("meta-llama-Llama-3.1-8B-Instruct", "mistralai-Mistral-Nemo-Instruct-2407", "LFM2.5-8B-A1B"),
    *("moonshotai-Kimi-K2", "deepseek-ai-DeepSeek-V3.2", "openbmb-MiniCPM5-1B", "Cohere2MoE"),
]

#: A case's first character picks the family.
SEEDS = [
    chr(number) + text
    for number, name in enumerate(FAMILIES)
    for text in (
        written(name)[0],
        rendering(name, "Hm", "", [("save_note", {"text": "a", "line": 1})]),
        rendering(name, "", "So", [("find.all", {"where": {"tags": ["a"]}})]),
    )
]
WORDS = [
    *sorted({atom for seed in SEEDS for atom in atoms(seed) if 1 < len(atom.encode()) < 64}),
    *(
        "```\n",
        "\n\n",
        "\r\n",
        " " * 60,
        "\n" * 60,
        "1" * 60,
        "`",
        "\\u",
        "\\ud83d",
        "\\x4",
        "\\'",
        '\\"',
        "1e999",
    ),
    *("True", "None", "null", "[[", "]]", "{}", "<![CDATA[", "]]>", "\ufdd0", "\u2028", DIVIDER),
]
LONG_NUMBER = re.compile(rf"[0-9eE.+-]{{{MAX_WORD_LENGTH}}}")


@functools.cache
def plan_of(name):
    return plan(name, tools=TOOLS)


def check(case):
    start, text = plan_of(FAMILIES[ord(case[:1] or "\0") % len(FAMILIES)]), case[1:]
    found = pieces(start, [text])
    whole = summary(found)
    for parts in other_cuts(text):
        assert summary(pieces(start, parts)) == whole, (parts, summary(pieces(start, parts)), whole)
    calls = whole[-1]
    # A mask ends a number long before the parser's limit, but `accepts` does not.
    if not (all(is_object(arguments) for _, arguments in calls) or LONG_NUMBER.search(text)):
        assert not accepts(start.calls.grammar, text_of(found, "call")), calls
    return bool(calls)


def is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def summary(found):
    calls = {}
    for delta in (delta for piece in found for delta in piece.calls):
        calls.setdefault(delta.index, [delta.name, ""])[1] += delta.arguments
    assert list(calls) == list(range(len(calls)))
    return text_of(found, "reasoning"), text_of(found, "answer"), list(calls.values())
