"""What every generating route does alike: the rule in a header, and a stream that is kept alive."""

import json
import threading

import pytest

import stopwhen as sw
from tests.engines.remote import upstream
from tests.engines.remote.upstream import refusal, says
from tests.server.wire.apis import NUMBER, gateway, scripted_server

HI = [{"role": "user", "content": "Hi"}]
BODIES = {
    "/v1/chat/completions": {"messages": HI},
    "/v1/completions": {"prompt": "Hi"},
    "/completion": {"prompt": "Hi"},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": HI},
}
ROUTE = "/v1/completions"


def text(value):
    return {"type": "text", "text": value}


@pytest.fixture(scope="module")
def http():
    with scripted_server('Né: {"legs": 8} in all', stop_when=sw.text("N")) as (http, _):
        yield http


def ask(http, *rules, route=ROUTE, **fields):
    written = [each if isinstance(each, str | bytes) else json.dumps(each) for each in rules]
    headers = [("X-Stop-When", each) for each in written]
    return http.post(route, json=BODIES[route] | fields, headers=headers).json()


def match(reply):
    return reply.get("choices", [reply])[0]["stopped_by"]["match"]


@pytest.mark.parametrize("route", BODIES)
def test_a_header_carries_a_rule_as_json_or_a_bare_type(http, route):
    assert match(ask(http, NUMBER, route=route)) == "8"
    assert match(ask(http, "json", route=route)) == '{"legs": 8}'


@pytest.mark.parametrize("route", ["/v1/responses", "/v1/messages"])
def test_the_newer_apis_answer_without_the_v1_too(http, route):
    assert match(http.post(route.removeprefix("/v1"), json=BODIES[route]).json()) == "N"


def test_the_rules_of_the_body_and_of_every_header_all_apply(http):
    assert match(ask(http, NUMBER, stop_when=text("legs"))) == "legs"
    assert match(ask(http, text("legs"), stop_when=[NUMBER])) == "legs"
    assert match(ask(http, NUMBER, text("legs"))) == "legs"
    assert match(ask(http, NUMBER, stop_when=[])) == "8"
    assert match(ask(http, '{"type": "text", "text": "é"}'.encode())) == "é"


def test_an_empty_header_is_no_rule_and_an_empty_list_opts_out(http):
    assert match(ask(http, "")) == "N"
    assert ask(http, [])["choices"][0]["stopped_by"] is None


@pytest.mark.parametrize(
    ("header", "fields", "param"),
    [
        ("lop", {}, "X-Stop-When"),
        ("{", {}, "X-Stop-When"),
        (b'"\xe9"', {}, "X-Stop-When"),
        ({"type": "regex", "pattern": "("}, {}, "X-Stop-When.pattern"),
        ("loop", {"stop_when": {"type": "regex", "pattern": "("}}, "stop_when.pattern"),
    ],
)
def test_a_bad_rule_is_named_by_where_it_was_written(http, header, fields, param):
    assert ask(http, header, **fields)["error"]["param"] == param


@pytest.mark.parametrize(
    ("route", "fields", "status"),
    [
        ("/v1/responses", {"reasoning": {"effort": "low"}}, 200),
        ("/v1/messages", {"output_config": {"effort": "low"}}, 200),
        ("/v1/messages/count_tokens", {"output_config": {"effort": "low"}}, 200),
        ("/v1/messages", {"reasoning_effort": "low"}, 400),
    ],
)
def test_an_agents_effort_is_left_out_for_a_server_that_refuses_it(route, fields, status):
    def answer(body):
        if "reasoning_effort" in body:
            return refusal(400, '"tiny" does not support thinking')
        return [upstream.text("a", "stop", usage=upstream.usage(5, 1)), upstream.DONE]

    with gateway(answer) as (http, _):
        body = BODIES[route.removesuffix("/count_tokens")] | fields
        assert http.post(route, json=body).status_code == status


@pytest.mark.parametrize("route", BODIES)
def test_a_reply_lists_what_its_rules_did(route):
    body = BODIES[route] | {"stop_when": text("a") | {"insert": "b", "keep": True}}
    with scripted_server(*[["a", "x"], ["c"]] * 2) as (http, _):
        reply, streamed = (http.post(route, json=body | {"stream": s}).text for s in (False, True))
    assert ':"abc"' in reply
    for each in (reply, streamed):
        assert '"action":"insert","scope":"answer","start":1,"end":2}]' in each


@pytest.mark.parametrize("route", BODIES)
def test_a_vote_is_reported_and_a_stream_gets_its_winner_alone(route):
    body = BODIES[route] | {"vote": {"lead": 2, "width": 1}, "n": 5}
    with scripted_server(["one"], ["two"]) as (http, engine):
        whole = http.post(route, json=body).text
        engine.requests.clear()
        streamed = http.post(route, json=body | {"stream": True}).text
    for reply in (whole, streamed):
        assert '"vote":{"answer":"two","counts":{"two":3,"one":1},"settled":true}' in reply
    assert ':"one"' not in streamed
    assert (':"one"' in whole) == ("complet" in route)


@pytest.mark.parametrize("route", BODIES)
@pytest.mark.parametrize(
    ("answer", "sign"), [(says("at last"), "at last"), (refusal(400, "no good"), "no good")]
)
def test_a_stream_is_kept_alive_while_a_server_is_silent_before_its_first_token(
    route, answer, sign
):
    heard = threading.Event()
    with gateway(lambda _: heard.wait(60) and answer, keep_alive=0.02) as (http, _):
        with http.stream("POST", route, json=BODIES[route] | {"stream": True}) as response:
            lines = response.iter_lines()
            assert any(line in (": keep-alive", "event: ping") for line in lines)
            heard.set()
            rest = "\n".join(lines)
    assert sign in rest
    assert ('"error":{' in rest) == (sign == "no good")
