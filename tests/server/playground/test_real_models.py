"""The page on real models: embedded, and in front of llama-server."""

import contextlib
import json
import re

import pytest

from benchmarks.servers import llama_server
from stopwhen.engines import open_engine
from tests.conftest import MODEL
from tests.server.playground.page import copy, parts, paste, run, run_example, tally

pytestmark = pytest.mark.playground


@pytest.fixture(params=["embedded", "llama-server"])
def page(request):
    with contextlib.ExitStack() as stack:
        if request.param == "embedded":
            engine = open_engine(MODEL, None, {"context": 512, "parallel": 2})
        else:
            server = stack.enter_context(llama_server(parallel=2, context=512))
            engine = open_engine(None, server.url, {})
        yield request.getfixturevalue("visit")(engine)


def test_a_pasted_request_gives_the_pages_reply(page):
    for fields in [
        {"prompt": "Расскажи короткую сказку про кота.", "temperature": 0},
        {"prompt": "Invent a name for a dragon, and describe it.", "temperature": 0.7},
        {"prompt": "Describe the sea.", "rule": "ban", "phrases": "the\na\nis"},
    ]:
        run(page, **fields, max_tokens=32)
        # A ban that has no tokens left to retry with is shown struck through, and is no reply.
        cut = "".join(page.locator("#answer del").all_text_contents())
        assert (shown := page.text_content("#answer").removesuffix(cut))
        by_curl = json.loads(paste("curl", copy(page, "curl")).stdout)
        assert by_curl["choices"][0]["message"]["content"] == shown
        assert by_curl["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        assert paste("python", copy(page, "python")).stdout.startswith(f"{shown}\n")
        assert page.text_content("#copy-note") == "Copied."


def test_a_ban_an_insert_and_a_vote_are_shown(page):
    counting = {"prompt": "1, 2, 3, 4, 5, 6,", "raw": True, "start": " 7, 8,", "max_tokens": 12}
    assert "Went back" in run(page, **counting, rule="ban", phrases="9")
    assert re.match(r" 7, 8, ?↶", parts(page))
    assert not re.search(r"\b9\b", page.text_content("#answer"))
    run(page, **counting, rule="text", text="9,", action="insert", insert=" 😀,")
    assert parts(page).startswith(" 7, 8, 9,« 😀,»")
    said = run(page, **counting, rule="regex", pattern=r"8, (\d+)", vote=True, lead=2)
    assert said.startswith("This sample's answer won")
    assert (parts(page), tally(page)) == (" 7, [8, 9]", [("9", "2")])


def test_every_example_does_what_it_says_on_the_default_model(visit):
    page = visit(open_engine(None, None, {"context": 1024, "parallel": 4}))
    page.set_default_timeout(600_000)
    expected = {  # How each ends, and something in its reply.
        "Just the code": ("Stopped when a code block closed", r"(?s)\[```.*def .*```\]$"),
        "One answer": ("Stopped when the regex matched", r"^\[Answer: 24\]$"),
        "Three items": ("Stopped when the text appeared", r"3\. .*\n\{4\.\}$"),
        "A JSON object": ("Stopped when a JSON object was complete", r"(?s)\[\{.*France.*\}\]$"),
        "Catch a loop": ("Stopped when the model looped", r"\[.*I woke up.*\]$"),
        "Ban words": ("Went back", r"^(?!.*\b(vast|water)\b).*↶"),
        "Insert words": ("The model was done", r"Paris.*« It is best known for» \w+"),
        "Take a vote": ("This sample's answer won", "Jupiter"),
        "Escape a loop": ("Went back", r"↶\d* ?\w"),
        "Pick a label": ("The reply fits the grammar", "^Sentiment: positive$"),
    }
    assert page.locator("#examples button").all_text_contents() == list(expected)
    for title, (ending, reply) in expected.items():
        assert ending in run_example(page, title), title
        assert re.search(reply, parts(page)), title
