"""What the operator sets and sees: the cap, the keys, the log and the metrics."""

import itertools
import logging
import re
import shlex

import httpx
import pytest

import stopwhen as sw
from stopwhen.engines import open_engine
from stopwhen.server import limits
from tests.engines.remote import upstream as mock
from tests.server.test_guards import PROMPT, ROUTE, metrics, server
from tests.serving import eventually, serving

CHAT = {"messages": [{"role": "user", "content": "a private matter"}]}
BODIES = {
    "/v1/completions": PROMPT,
    "/completion": PROMPT,
    "/v1/chat/completions": CHAT,
    "/v1/messages": CHAT,
}


@pytest.fixture
def lines(caplog):
    """Waits for so many requests to be logged, and gives their lines."""
    caplog.set_level(logging.DEBUG, "stopwhen")

    def logged():
        return [each.getMessage() for each in caplog.records if each.name == "stopwhen.requests"]

    def wait(count):
        eventually(lambda: len(logged()) >= count)
        return logged()

    return wait


@pytest.fixture(scope="module")
def capped():
    with server(itertools.repeat("Z"), max_tokens_cap=5) as (http, _):
        yield http


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", BODIES)
@pytest.mark.parametrize(
    ("params", "tokens"),
    [
        ({}, 5),
        ({"max_tokens": 3}, 3),
        ({"max_tokens": 1000}, 5),
        ({"max_tokens": -1}, 5),
        ({"n_predict": -1}, 5),
        ({"max_completion_tokens": 1000}, 5),
        ({"min_tokens": 50, "ignore_eos": True}, 5),
        ({"min_tokens": 50, "max_tokens": 60}, 5),
    ],
    ids=str,
)
def test_the_cap_bounds_every_reply(capped, route, params, tokens, stream):
    response = capped.post(route, json=BODIES[route] | params | {"stream": stream})
    assert (response.status_code, response.text.count("Z")) == (200, tokens)


@pytest.mark.parametrize("asked", [None, 1000])
def test_the_cap_bounds_a_response(capped, asked):
    response = capped.post("/v1/responses", json={"input": "Hi", "max_output_tokens": asked}).json()
    assert (response["status"], response["usage"]["output_tokens"]) == ("incomplete", 5)


def test_any_key_is_taken_in_either_header():
    with server("a", api_keys=["k1", "k2"]) as (http, _):

        def status(**headers):
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return http.post(ROUTE, json=PROMPT, headers=named).status_code

        assert status(authorization="Bearer k1") == status(authorization="bearer k2") == 200
        assert status(x_api_key="k2") == status(x_api_key="k1", authorization="Bearer no") == 200
        assert status() == status(x_api_key="") == status(x_api_key="k") == 401
        assert status(authorization="k1") == status(authorization="Basic k1") == 401


def test_a_line_has_the_model_the_rules_name_and_the_id_that_the_client_was_given(lines):
    rule = {"type": "text", "text": "b", "name": "second letter"}
    with server("abc") as (http, _):
        response = http.post(
            ROUTE, json=PROMPT | {"stop_when": rule}, headers={"X-Request-Id": "7"}
        )
        (line,) = lines(1)
    given = response.headers["x-request-id"]
    assert line.endswith(f'ended=text name="second letter" model=scripted trace=7 id={given}')
    assert response.json()["id"] == f"cmpl-{given}"


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"temperature": -1}, 'param=temperature reason="must be greater than or equal to 0'),
        ({"max_tokenz": 1}, 'param=max_tokenz code=unknown_parameter reason="unknown parameter'),
        ({"n": 10**6}, "(MAX_CHOICES)"),
        ({"stop_regex": "(?P<private matter>a)"}, 'reason="is not a valid regular expression"'),
        ({"samplers": ["it's private"]}, 'reason="... is not one of penalties'),
        ({"stop_when": {"type": "private"}}, "is not a known"),
        ({"grammar": 'root ::= "a" private'}, "param=grammar"),
        ({"grammar": 'root ::= "a"\nprivate'}, "param=grammar"),
        ({"json_schema": {"type": "private"}}, "param=json_schema"),
        ({"json_schema": {"properties": {"private: private": {"type": 1}}}}, "schema is not valid"),
        ({"stop_when": {"type": "expr", "expr": "private > 1"}}, "param=stop_when.expr"),
    ],
    ids=str,
)
def test_a_refusal_is_logged_with_its_reason_and_none_of_the_requests_text(lines, params, cause):
    with server("a") as (http, _):
        assert http.post(ROUTE, json=PROMPT | params).status_code == 400
        (line,) = lines(1)
    assert cause in line
    assert "private" not in line


def test_what_a_server_says_of_the_prompt_stays_out_of_the_log(lines):
    with (
        server(sw.RequestError("cannot read a private matter")) as (upstream, _),
        serving(open_engine(None, str(upstream.base_url), {})) as url,
    ):
        assert "private" in httpx.post(url + ROUTE, json=PROMPT).text
        (line,) = (each for each in lines(2) if "the server at" in each)
    assert 'refused the request"' in line
    assert "private" not in line


def test_the_model_that_is_logged_is_the_one_that_answered(lines):
    with mock.scripted() as upstream, serving(open_engine(None, upstream.url, {})) as url:
        upstream.script = [[mock.text("a", "stop") | {"model": "big-2030"}, mock.DONE]]
        httpx.post(url + ROUTE, json=PROMPT | {"model": "big"})
        assert "model=big-2030" in lines(1)[0]


def test_no_field_can_forge_a_line_or_another_field(lines):
    forged = 'x" id=1\n2030-01-01 INFO /v1/completions 200\x1b[2J\u2028' + "y" * 40
    with server("a") as (http, _):
        http.post(ROUTE, json=PROMPT | {forged: 1})
        http.post(ROUTE, json=PROMPT | {"stop_when": {"type": "text", "text": "a", "name": forged}})
        http.get("/a%0Ab%20id=1")
        for line in lines(3):
            assert line.isprintable()
            assert [each[:3] for each in shlex.split(line)].count("id=") == 1


def test_a_wrong_key_and_an_unknown_route_are_logged_and_counted_under_one_label(lines):
    with server("a", api_key="k") as (http, _):
        assert http.post(ROUTE, headers={"x-api-key": "private"}).headers["x-request-id"]
        http.headers["x-api-key"] = "k"
        http.get("/nowhere?key=private")
        wrong, unknown = lines(2)
        counted = metrics(http)
    assert re.match(r"other 401 .* path=/v1/completions reason=Unauthorized", wrong)
    assert re.match(r'other 404 .* path=/nowhere reason="Not Found"', unknown)
    assert (
        counted["requests_total", "other", "401"] == counted["requests_total", "other", "404"] == 1
    )


def test_clients_cannot_multiply_labels_or_crowd_out_the_operators(lines, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LABEL_VALUES", 3)
    with server("abc", stop_when=sw.text("b", name="ours")) as (http, _):
        for name in ("x" * 101, "one", "two", "three", "one", None):
            rule = name and {"type": "text", "text": "b", "name": name}
            http.post(ROUTE, json=PROMPT | {"stop_when": rule})
        lines(6)
        counted = metrics(http)
    stops = {key[2]: count for key, count in counted.items() if key[0] == "actions_total"}
    assert stops == {"one": 2, "two": 1, "ours": 1, "other": 2}
    assert counted["model_tokens_total", "prompt", "scripted"] == 6 * 7


def test_votes_are_counted(lines):
    with server("4") as (http, _):
        http.post(ROUTE, json=PROMPT | {"vote": {"lead": 3}})
        lines(1)
        counted = metrics(http)
    assert (counted["votes_total", "true"], counted["vote_samples_total",]) == (1, 3)


def test_retries_and_inserts_are_counted_and_logged(lines):
    rules = [
        {"type": "text", "text": "b", "action": "retry", "name": "no b"},
        {"type": "text", "text": "c", "insert": "!"},
    ]
    with server("ab", "c", "d") as (http, _):
        http.post(ROUTE, json=PROMPT | {"stop_when": rules})
        assert "actions=2" in lines(1)[0]
        counted = metrics(http)
    assert counted["actions_total", "retry", "no b", "text"] == 1
    assert counted["actions_total", "insert", "", "text"] == 1
