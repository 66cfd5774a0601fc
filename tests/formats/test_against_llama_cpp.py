"""The replies in llama.cpp's own chat tests are read as it reads them."""

from collections import Counter

from stopwhen.errors import RequestError
from tests.formats.replies import plan, split
from tests.formats.round_trip import END_OF_TURN
from tests.formats.upstream_cases import cases

#: How many of a template's cases are read otherwise here.
DIFFERENCES = {
    # Its calls are refused.
    "MiniMax-M3": 14,
    # They do not render an ordinary chat.
    "fireworks-ai-llama-3-firefunction-v2": 2,
    "google-translategemma-4b-it": 1,
    # It lists no tools, so it gets the general form.
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": 1,
    # llama.cpp calls the prompt's last words, or the language of a transcript, thinking.
    "Apriel-1.6-15b-Thinker-fixed": 2,
    "Qwen3-ASR": 2,
    # Markup that is out of place, or addressed to a tool that was not offered, stays text.
    "CohereForAI-c4ai-command-r-plus-tool_use": 1,
    "Kimi-K2-Thinking": 1,
    "google-gemma-4-31B-it": 4,
    "openai-gpt-oss-120b": 4,
}


def agrees(case):
    """White space around the thinking and the text is not compared."""
    try:
        settings = {"enable_thinking": case.thinks}
        start = plan(case.template, tools=case.tools, chat_template_kwargs=settings)
    except RequestError:
        return False
    ends = [end for end in END_OF_TURN.finditer(case.text) if end.end() == len(case.text)]
    text = case.text[: ends[0].start()] if ends else case.text
    turns = [split(start, [text]), split(start, text), case.expected]
    read = [(turn.reasoning.strip(), turn.text.strip(), turn.calls) for turn in turns]
    return read[0] == read[1] == read[2]


def test_whole_and_a_character_at_a_time():
    found = list(cases())
    assert len(found) > 280
    assert Counter(case.template for case in found if not agrees(case)) == DIFFERENCES
