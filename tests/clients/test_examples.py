"""Each client streams, calls a tool and ends on a rule, with a scripted model that thinks."""

import re
from dataclasses import replace

import httpx
import pytest

from stopwhen.formats.calls import HERMES
from stopwhen.server.request import plan_request
from tests.clients.examples import EXAMPLES, run
from tests.generation.templates import QWEN3, real
from tests.manual.pages import example
from tests.server.wire.apis import ResumingEngine
from tests.serving import serving

pytestmark = pytest.mark.clients

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
#: The route that each takes, and whether it lets `stopped_by` be read.
CLIENTS = {
    "OpenAI's SDK: chat completions": (CHAT, True),
    "OpenAI's SDK: Responses": (RESPONSES, True),
    "Anthropic's SDK": (MESSAGES, True),
    "OpenAI Agents SDK": (RESPONSES, True),
    "pydantic-ai": (RESPONSES, False),
    "LangChain": (CHAT, False),
    "LiteLLM": (CHAT, True),
    "Vercel AI SDK": (RESPONSES, True),
}
#: What to change in an example, for the other APIs that its client speaks.
VARIANTS = [
    ("Vercel AI SDK", RESPONSES, {"providerOptions: { openai: { store: false } },": ""}),
    ("Vercel AI SDK", CHAT, {'server("any")': 'server.chat("any")'}),
    ("Vercel AI SDK", MESSAGES, {"createOpenAI": "createAnthropic", "/openai": "/anthropic"}),
    ("pydantic-ai", MESSAGES, {"openai:": "anthropic:", "OPENAI": "ANTHROPIC", "/v1": ""}),
    ("LangChain", RESPONSES, {"extra_body=": "use_responses_api=True, extra_body="}),
    (
        "LangChain",
        MESSAGES,
        {"_openai": "_anthropic", "OpenAI": "Anthropic", "/v1": ""}
        | {"extra_body=RULE": 'model_kwargs={"extra_body": RULE}'},
    ),
]
THINKING = "<think>\nLet me see.\n</think>\n\n"


class Forecaster(ResumingEngine):
    """Calls the tool that it is offered, and then says more than a rule lets it."""

    def __init__(self):
        super().__init__("", template=real(QWEN3))

    def _steps(self, _, request):
        prompt = request.prompt.text
        if "<tool_response>\n3 degrees in Oslo" in prompt:
            answer = "It is 3 degrees, so wear a hat."
        elif tools := request.params.get("tools"):
            answer = HERMES.write(tools[0]["function"]["name"], {"city": "Oslo"})
        else:
            answer = '```json\n{"city": "Oslo"}\n```\nNow wear a hat.'
        return super()._steps(THINKING + answer, request)


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Runs an example, and gives its output, its requests and the server's metrics."""
    requests = []

    def noting(body, **options):
        requests.append(plan_request(body, **options))
        return requests[-1]

    monkeypatch.setattr("stopwhen.server.response.plan_request", noting)

    def attempt(block):
        with serving(Forecaster()) as url:
            printed = run(block, url, tmp_path)
            metrics = httpx.get(f"{url}/metrics").text
        assert any(request.stream for request in requests)
        assert "hat" not in printed
        return printed, set(re.findall(r'route="(.*)",status="(\d+)"', metrics))

    return attempt


def test_every_example_on_the_page_is_run():
    assert EXAMPLES.keys() == {*CLIENTS, "Instructor"}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_streams_calls_a_tool_and_ends_on_a_rule(attempt, client):
    route, reads_stopped_by = CLIENTS[client]
    printed, served = attempt(EXAMPLES[client])
    assert printed.splitlines()[0] == "It is 3 degrees"
    assert served == {(route, "200")}
    assert bool(re.search(r"""['"]match['"]: ?['"]3 degrees""", printed)) == reads_stopped_by


@pytest.mark.parametrize(("client", "route", "changes"), VARIANTS)
def test_it_does_so_on_the_other_apis_that_it_speaks(attempt, client, route, changes):
    block = EXAMPLES[client]
    for old, new in changes.items():
        block = block.replacing(old, new)
    printed, served = attempt(block)
    assert "It is 3 degrees" in printed.splitlines()
    assert served == {(route, "200")}


def test_pydantic_ai_gives_stopped_by_on_the_chat_route(attempt):
    first, more = EXAMPLES["pydantic-ai"], example("clients.md", "unmapped")
    assert "'match': '3 degrees'" in attempt(replace(first, code=first.code + more.code))[0]


def test_instructor_streams_a_call_and_ends_a_text_on_a_rule(attempt):
    printed, served = attempt(EXAMPLES["Instructor"])
    *partial, last = printed.splitlines()
    assert (partial[0], partial[-1]) == ("city=None", "city='Oslo'")
    assert last.startswith("city='Oslo' {'rule': 'json'")
    assert served == {(CHAT, "200")}
