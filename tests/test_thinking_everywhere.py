"""One set of replies with thinking in them, through every way in which a rule can be applied."""

import asyncio
import json
from typing import NamedTuple

import httpx
import pytest
import typer
from typer.testing import CliRunner

import stopwhen as sw
from stopwhen.cli.scan import scan
from stopwhen.engines import open_engine
from stopwhen.integrations.vllm.job import Job, Markers
from stopwhen.integrations.vllm.reading import Reading
from tests.engines.remote import upstream
from tests.generation.templates import MAY_THINK
from tests.integrations.vllm.test_reading import Tokenizer
from tests.scripted import scripted
from tests.serving import serving


class Case(NamedTuple):
    """`stop` is the scope, the match and its start. The tokens are divided by `|`."""

    tokens: str
    rule: sw.Rule
    answer: str
    stop: tuple[str, str, int] | None


BLANK, WORD, NUMBER = sw.text("\n\n"), sw.regex(r"^\w+"), sw.regex(r"\d+", scope="all")
CASES = [
    Case("<think>|\n|Hm.|\n|</think>|\n\n|Paris", BLANK, "Paris", None),
    Case("<think>|a|\n\n|b|</think>|\n|\n|Paris|\n\n|No", BLANK, "Paris", ("answer", "\n\n", 5)),
    Case("<think>|Hm.|</think>|\n\n|Paris| is", WORD, "Paris", ("answer", "Paris", 0)),
    Case("\n|<think>|\n\n|</think>|\n\n|  a|!", sw.text("!"), "  a", ("answer", "!", 3)),
    Case("<think>|So it is b.| |</think>| b", WORD, "b", ("answer", "b", 0)),
    Case("<think>|x|\n|```|</think>|```|\n|y|!", sw.text("!"), "```\ny", ("answer", "!", 5)),
    Case("<think>|\n|x 4|2|\n|</think>|7", NUMBER, "", ("reasoning", "42", 2)),
    Case("<think>|a|\n|</think>|b", sw.regex(r"a\Z", scope="reasoning"), "", ("reasoning", "a", 0)),
    Case("<think>|1|</think>|1| 1", sw.text("1", scope="all", count=3), "1 ", ("answer", "1", 2)),
    Case("<think>|never| closed!", sw.text("!"), "", None),
    Case("No| |<think>|!|</think>", sw.text("!"), "No <think>", ("answer", "!", 10)),
    Case("<|thin| ice|!", sw.text("!"), "<thin ice", ("answer", "!", 9)),
]  # fmt: skip


def told(stopped_by):
    report = stopped_by.to_json() if isinstance(stopped_by, sw.StoppedBy) else stopped_by
    return report and (report["scope"], report["match"], report["start"])


def deltas(tokens, *, parsed):
    """What a server sends. Its reasoning parser takes the markers, and the line breaks inside."""
    if not (parsed and "".join(tokens).lstrip().startswith("<think>")):
        return [upstream.delta(content=token) for token in tokens]
    end = tokens.index("</think>") if "</think>" in tokens else len(tokens)
    thinking = "".join(tokens[tokens.index("<think>") + 1 : end]).strip("\n")
    answer = tokens[end + 1 :] if thinking else tokens[end + 2 :]
    return [
        *(upstream.delta(reasoning_content=character) for character in thinking),
        *(upstream.delta(content=token) for token in answer),
    ]


@pytest.fixture(scope="module")
def gateway():
    with upstream.scripted() as server, serving(open_engine(None, server.url, {})) as url:
        yield server, url


@pytest.fixture(params=CASES, ids=lambda case: case.tokens)
def case(request):
    return request.param._replace(tokens=request.param.tokens.split("|"))


def test_through_llm(case):
    with scripted(case.tokens, template=MAY_THINK) as (llm, _):
        reply = llm.chat("Hi", stop_when=case.rule)
    assert (reply.text, told(reply.stopped_by)) == (case.answer, case.stop)


@pytest.mark.parametrize("parsed", [False, True])
def test_through_the_gateway(case, parsed, gateway):
    server, url = gateway
    server.script = [[*deltas(case.tokens, parsed=parsed), upstream.delta("stop"), upstream.DONE]]
    body = {"messages": [{"role": "user", "content": "Hi"}], "stop_when": case.rule.to_json()}
    (choice,) = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).json()["choices"]
    assert (choice["message"]["content"], told(choice["stopped_by"])) == (case.answer, case.stop)


@pytest.mark.parametrize("parsed", [False, True])
def test_through_watch(case, parsed):
    async def chunks():
        for chunk in deltas(case.tokens, parsed=parsed):
            yield chunk

    async def awaited():
        watched = sw.watch(chunks(), case.rule)
        return "".join([text async for text in watched]), told(watched.stopped_by)

    watched = sw.watch(deltas(case.tokens, parsed=parsed), case.rule)
    assert ("".join(watched), told(watched.stopped_by)) == (case.answer, case.stop)
    assert asyncio.run(awaited()) == (case.answer, case.stop)


def test_through_scan(case, tmp_path):
    (tmp_path / "saved.jsonl").write_text(json.dumps({"text": "".join(case.tokens)}))
    app = typer.Typer()
    app.command()(scan)
    rule = json.dumps(case.rule.to_json())
    result = CliRunner().invoke(app, [str(tmp_path / "saved.jsonl"), "--stop-when", rule, "--json"])
    stops = [told(row["stopped_by"]) for row in json.loads(result.stdout)["rows"]]
    assert stops == [case.stop]


@pytest.mark.parametrize("special", [False, True], ids=["markers shown", "markers skipped"])
def test_inside_vllm(case, special):
    tokenizer, text = Tokenizer(), ""
    reading = Reading(Job(case.rule, Markers(0, 1, tokenizer)), "", [], 0)
    for token in case.tokens:
        if not reading.reader.hit:
            text += (piece := "" if special and token.endswith("think>") else token)
            reading.feed(piece, tokenizer.encode(token), None, None)
    reading.finish()
    assert (reading.reader.take("answer"), told(reading.reader.stopped_by)) == case[2:]
    assert text[: reading.cut()[0]].endswith(case.answer.replace("<think>" * special, ""))
