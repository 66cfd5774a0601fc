"""Keys, limits, departures and failures, over a scripted engine."""

import contextlib
import itertools
import json
import logging
import socket
from unittest.mock import Mock

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import stopwhen as sw
from stopwhen.engines.protocol import Status
from stopwhen.server import limits
from stopwhen.server.listening import bind, serve, warn_if_open
from stopwhen.server.service import Settings
from tests.scripted import ScriptedEngine
from tests.serving import connected, eventually, posting, serving

ROUTE = "/v1/completions"
PROMPT = {"prompt": "a private matter"}
JSON = {"Content-Type": "application/json"}


@contextlib.contextmanager
def server(*scripts, **settings):
    engine = ScriptedEngine(*scripts)
    with serving(engine, **settings) as url, httpx.Client(base_url=url, timeout=60) as http:
        yield http, engine


def unread(http, **params):
    """Send a request, and never read its response."""
    return connected(str(http.base_url), posting(ROUTE, PROMPT | params))


def metrics(http):
    return {
        (sample.name.removeprefix("stopwhen_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }


def test_the_key_guards_everything_but_health_and_the_page():
    with server("a", api_key="sésame") as (http, _):
        paths = http.get("/openapi.json", headers={"Authorization": "Bearer sésame".encode()})
        for path in {*paths.json()["paths"], "/docs", "/openapi.json", "/nowhere"} - {"/health"}:
            assert http.get(path).status_code == 401
            assert http.post(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert http.get("/health").status_code == http.get("/").status_code == 200


def test_an_open_address_without_a_key_gets_a_warning(caplog):
    warn_if_open("127.0.0.1", Settings())
    warn_if_open("0.0.0.0", Settings(api_keys=["k"]))
    assert not caplog.text
    warn_if_open("0.0.0.0", Settings())
    assert "--api-key" in caplog.text


def test_a_port_in_use_is_a_clear_error():
    with server("a") as (http, _), pytest.raises(sw.StopwhenError, match="in use"):
        bind("127.0.0.1", http.base_url.port)


@pytest.mark.parametrize("cors", [(), ("https://app.example",)])
def test_cors_is_off_unless_asked_for(cors):
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    with server("a", cors=cors, api_key="k") as (http, _):
        allowed = "access-control-allow-origin" in http.options(ROUTE, headers=asking).headers
    assert allowed == bool(cors)


@pytest.mark.parametrize(
    ("content", "headers", "status", "words"),
    [
        (b'{"prompt": "a"}', {"Content-Type": "text/plain"}, 415, "application/json"),
        (b"{", JSON, 400, "not valid JSON"),
        (b"\xff", JSON, 400, "not valid JSON"),
        (b'{"prompt": "a", "top_p": NaN}', JSON, 400, "NaN"),
        (b"[]", JSON, 400, "must be a JSON object"),
        (b'{"messages": []}', JSON, 400, "prompt: is required; messages belongs on another"),
        (b'{"prompt": "\\ud83d"}', JSON, 400, "surrogate"),
        (b'{"prompt": "a", "\\ud83d": 1}', JSON, 400, "unknown parameter"),
        (b'{"prompt": "a", "stream": 1}', JSON, 400, "stream: must be true or false"),
        (b'{"prompt": "a", "stream_options": {"x": true}}', JSON, 400, "stream_options.x"),
        (b'{"prompt": ["a", "b"], "n": 100}', JSON, 400, "MAX_CHOICES"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, JSON, 400, "MAX_BODY_DEPTH"),
        (b"[" * 100_000, JSON, 400, "MAX_BODY_DEPTH"),
        (b" " * (limits.MAX_BODY_BYTES + 1), JSON, 413, "MAX_BODY_BYTES"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_body_gets_an_error_in_openais_shape(content, headers, status, words):
    with server("a") as (http, _):
        response = http.post(ROUTE, content=content, headers=headers)
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert words in response.json()["error"]["message"]


def test_unknown_parameters_can_be_ignored_with_a_log_line(caplog):
    with server("a", unknown_params="ignore") as (http, _):
        assert http.post(ROUTE, json=PROMPT | {"frobnicate": 1}).status_code == 200
    assert "frobnicate" in caplog.text


def test_the_default_rule_applies_unless_a_request_gives_its_own():
    with server("abc", stop_when=sw.text("b")) as (http, _):
        texts = [
            http.post(ROUTE, json=PROMPT | {"stop_when": rule}).json()["choices"][0]["text"]
            for rule in (None, {"type": "text", "text": "c"}, [])
        ]
    assert texts == ["a", "ab", "abc"]


def test_a_request_can_name_only_the_operators_functions():
    def naming(name):
        return PROMPT | {"stop_when": {"type": "function", "name": name, "args": {"size": 2}}}

    with server("abc", functions={"sized": lambda out, size: len(out) == size}) as (http, _):
        assert http.post(ROUTE, json=naming("sized")).json()["choices"][0]["text"] == "ab"
        assert http.post(ROUTE, json=naming("os.system")).status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_the_engine_and_its_place_in_a_full_queue(stream):
    with server(["a", 600.0], "b", max_queue=1) as (http, engine):
        with unread(http, stream=stream):
            eventually(lambda: engine.open)
            refused = http.post(ROUTE, json=PROMPT)
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        eventually(lambda: ("requests_total", ROUTE, "499") in metrics(http))
        assert not engine.open
        assert http.post(ROUTE, json=PROMPT).status_code == 200


def test_a_client_that_stops_reading_is_dropped_and_stalls_nobody(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STALL_SECONDS", 0.5)
    with server(itertools.repeat("a" * 2000), "b", keep_alive=0.1) as (http, engine):
        with unread(http, stream=True):
            eventually(lambda: engine.open)
            assert http.post(ROUTE, json=PROMPT).json()["choices"][0]["text"] == "b"
            eventually(lambda: not engine.open)


def test_a_silent_stream_gets_comments():
    with server(["a", 1.0, "b"], keep_alive=0.05) as (http, _):
        assert "\n\n: keep-alive\n\n" in http.post(ROUTE, json=PROMPT | {"stream": True}).text


def test_a_failure_in_mid_reply_never_looks_whole():
    with server(["a", sw.EngineError("it broke")]) as (http, _):
        whole = http.post(ROUTE, json=PROMPT)
        streamed = http.post(ROUTE, json=PROMPT | {"stream": True}).text
    assert (whole.status_code, whole.json()["error"]["text"]) == (503, "a")
    assert json.loads(streamed.split("data: ")[-1])["error"]["message"] == "it broke"


def test_health_shows_the_engines_fault():
    async def broken():
        return Status(fault="out of memory")

    with server("a") as (http, engine):
        engine.status = broken
        response = http.get("/health")
    assert (response.status_code, response.json()["reason"]) == (503, "out of memory")


def test_metrics_count_and_one_line_is_logged_without_the_prompt(caplog):
    caplog.set_level(logging.DEBUG, "stopwhen")
    looping = ["Round and round it goes. "] * 300
    with server("abc", looping) as (http, engine):
        http.post(ROUTE, json=PROMPT | {"stop": "b"})
        recover = {"type": "loop", "action": "recover", "retries": 1}
        http.post(ROUTE, json=PROMPT | {"stop_when": recover})
        eventually(lambda: metrics(http).get(("requests_total", ROUTE, "200")) == 2)
        counted = metrics(http)
    assert counted["stops_total", "text"] == counted["stops_total", "loop"] == 1
    assert (counted["loops_total",], counted["recoveries_total",]) == (2, 1)
    assert counted["tokens_total", "completion"] == engine.sent
    assert counted["time_to_first_token_seconds_count",] == 2
    assert counted["queue", "running"] == 0
    assert [record.name for record in caplog.records].count("stopwhen.requests") == 2
    assert "private" not in caplog.text


def test_the_docs_have_a_real_schema_for_rules():
    with server("a") as (http, _):
        assert http.get("/docs").status_code == 200
        schemas = http.get("/openapi.json").json()["components"]["schemas"]
    assert {"$ref": "#/components/schemas/Rule"} in schemas["Chat"]["properties"]["stop_when"][
        "anyOf"
    ]
    assert "pattern" in json.dumps(schemas["Rule"])


def test_the_text_to_tokenize_is_limited():
    with server("a") as (http, _):
        response = http.post("/tokenize", json={"content": "a" * (limits.MAX_TOKENIZED_TEXT + 1)})
    assert response.status_code == 400
    assert "MAX_TOKENIZED_TEXT" in response.text


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux can do this")
def test_a_whole_reply_that_is_never_read_is_not_kept(monkeypatch):
    def connections(port):
        mine = psutil.Process().net_connections("tcp")
        return [each for each in mine if each.laddr.port == port and each.raddr]

    monkeypatch.setattr(limits, "MAX_STALL_SECONDS", 0.5)
    with server(["a" * 2**20] * 16) as (http, engine), unread(http):
        eventually(lambda: engine.sent == 16)
        eventually(lambda: not connections(http.base_url.port), patience=15)


def test_an_idle_connection_outlasts_the_pools_that_would_reuse_it(monkeypatch):
    started = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, _: started.append(server.config))
    monkeypatch.setattr("stopwhen.server.listening.gc", Mock())
    monkeypatch.setattr("sys.setswitchinterval", Mock())
    with bind("127.0.0.1", 0) as claimed:
        serve(ScriptedEngine(""), Settings(), claimed)
    assert started[0].timeout_keep_alive > 60
