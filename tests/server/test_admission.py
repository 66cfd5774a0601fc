"""What requests may hold of the memory and the threads, and that they give it back."""

import asyncio
import contextlib
import gc
import json
import random
import threading
import tracemalloc
from unittest.mock import Mock

import httpx
import pytest

import stopwhen as sw
from stopwhen.engines import open_engine
from stopwhen.generation import limits as generation_limits
from stopwhen.server import admission, app, heap, limits
from stopwhen.server.body import parse_body
from stopwhen.server.service import Service
from stopwhen.server.uploads import Uploads
from stopwhen.threads import checkpoint
from tests.engines.remote import upstream
from tests.quick_model import quick_model
from tests.scripted import ScriptedEngine
from tests.serving import connected, eventually, posting, serving

ROUTE, CHAT = "/v1/completions", "/v1/chat/completions"
MB = 2**20


@pytest.fixture
def server(monkeypatch):
    """Starts a server, and gives its address and its `Service`."""
    made = []
    monkeypatch.setattr(app, "Service", lambda *given: made.append(Service(*given)) or made[-1])
    with contextlib.ExitStack() as stack:

        def start(*scripts, **settings):
            return stack.enter_context(serving(ScriptedEngine(*scripts), **settings)), made[-1]

        yield start


def post(url, route=ROUTE, **body):
    return httpx.post(url + route, json=body, timeout=60)


def user(content):
    return [{"role": "user", "content": content}]


def test_paused_uploads_take_no_place_in_the_queue_and_give_back_their_bytes(server):
    url, service = server("a", max_queue=1)
    with contextlib.ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(connected(url, posting(ROUTE, b" " * 1_000, missing=9)))
        eventually(lambda: service.uploads.size == 5_000)
        assert post(url, prompt="a").status_code == 200
    eventually(lambda: service.uploads.size == 0)


def test_past_the_budget_a_paused_upload_gives_way_to_a_prompt_one(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOADING_BYTES", MB)
    monkeypatch.setattr(limits, "MAX_UPLOAD_LAG_SECONDS", 0.2)
    url, service = server("a")
    with connected(url, posting(ROUTE, b" " * MB, missing=9)) as paused:
        eventually(lambda: service.uploads.size == MB)
        body = posting(ROUTE, {"prompt": "a" * (MB // 2)})
        with connected(url, body[:-9]) as prompt:
            assert paused.recv(12) == b"HTTP/1.1 429"
            prompt.sendall(body[-9:])
            assert prompt.recv(12) == b"HTTP/1.1 200"
        assert service.uploads.size == 0


async def upload(uploads, count, size=MB // 8, pause=0.0):
    """Send so many pieces, and return how many bytes arrived, or else the status."""
    left = list(range(count))

    async def receive():
        await asyncio.sleep(pause)
        return {"type": "http.request", "body": b" " * size, "more_body": bool(left.pop())}

    try:
        request = Mock(headers={"content-type": "application/json"}, receive=receive)
        return sum(map(len, await uploads.receive(request)))
    except sw.StopwhenError as error:
        return error.status


@pytest.mark.parametrize(("most", "served"), [(32, 32), (8, 8)])
def test_past_the_budget_healthy_uploads_wait_their_turn(monkeypatch, most, served):
    monkeypatch.setattr(limits, "MAX_UPLOADING_BYTES", MB // 16)
    monkeypatch.setattr(limits, "MAX_UPLOAD_LAG_SECONDS", 60)
    monkeypatch.setattr(limits, "MAX_WAITING_UPLOADS", most)

    async def crowd():
        uploads = Uploads()
        large = asyncio.gather(*(upload(uploads, 8) for _ in range(32)))
        assert await upload(uploads, 8, size=1_000) == 8_000
        assert not large.done()
        assert uploads.size <= 8 * MB
        return await large

    assert asyncio.run(crowd()) == [MB] * served + [429] * (32 - served)


def test_past_the_budget_an_upload_that_trickles_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOADING_BYTES", 5)
    monkeypatch.setattr(limits, "MAX_UPLOAD_LAG_SECONDS", 0.1)
    assert asyncio.run(upload(Uploads(), 1_000, size=1, pause=0.01)) == 429


def test_a_slow_body_gets_a_408(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_SECONDS", 0.1)
    url, _ = server("a")
    with connected(url, posting(ROUTE, b"{", missing=9)) as slow:
        assert slow.recv(12) == b"HTTP/1.1 408"


def test_a_body_of_undeclared_length_is_limited_too(server):
    url, service = server("a")
    pieces = (b" " * MB for _ in range(9))
    response = httpx.post(url + ROUTE, content=pieces, headers={"Content-Type": "application/json"})
    assert (response.status_code, service.uploads.size) == (413, 0)


def test_large_requests_in_hand_share_a_budget_and_leave_room_for_smaller(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEPT_BYTES", MB)
    url, service = server(["a", 600.0], "b")
    with connected(url, posting(ROUTE, {"prompt": "a" * (MB // 2)})):
        eventually(lambda: service.engine.open)
        refused = post(url, prompt="a" * (MB // 2))
        assert (refused.status_code, "MAX_KEPT_BYTES" in refused.text) == (429, True)
        assert post(url, prompt="a" * (MB // 8)).status_code == 200
    eventually(lambda: service.kept == service.in_flight == 0)


def test_a_prompt_counts_for_each_choice_only_if_each_extends_it_for_a_remote_server(
    server, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_KEPT_BYTES", MB)
    url, service = server("a")
    assert post(url, prompt="a" * 100_000, n=10, start="b").status_code == 200
    service.engine.relays = True
    assert post(url, prompt="a" * 100_000, n=10).status_code == 200
    refused = post(url, prompt="a" * 100_000, n=10, start="b")
    assert (refused.status_code, "MAX_KEPT_BYTES" in refused.text) == (400, True)
    assert post(url, prompt=["a" * 10_000] * 10).status_code == 200


@pytest.mark.parametrize(
    "route", [CHAT, "/v1/messages", "/v1/messages/count_tokens", "/apply-template"]
)
def test_planning_ends_when_its_client_leaves_and_holds_up_no_small_request(
    server, monkeypatch, route
):
    monkeypatch.setattr(limits, "MAX_LARGE_THREADS", 2)
    url, service = server("a")
    began, ended = [], threading.Semaphore(0)

    def endless(*_, **__):
        began.append(True)
        try:
            while True:
                checkpoint()
        finally:
            ended.release()

    assert service.engine.template.format
    service.engine.template.render = endless
    large = posting(route, {"messages": user("a" * 50_000), "max_tokens": 1})
    with connected(url, large), connected(url, large):
        eventually(lambda: len(began) == 2)
        with connected(url, large):
            eventually(lambda: service.in_flight == 3)
            assert post(url, prompt="a").status_code == 200
        eventually(lambda: service.in_flight == 2)
    assert ended.acquire(timeout=60) and ended.acquire(timeout=60)
    eventually(lambda: service.in_flight == service.kept == 0)
    assert len(began) == 2


LARGE = "a" * MB
FAILURES = {
    "bad JSON": (ROUTE, b"[" + LARGE.encode()),
    "bad field": (ROUTE, {"prompt": LARGE, "top_p": 2}),
    "bad rule": (CHAT, {"messages": user(LARGE), "stop_regex": "("}),
    "bad item": ("/v1/responses", {"input": [*user(LARGE), {"type": "?"}]}),
    "bad count": ("/v1/messages/count_tokens", {"messages": user(LARGE), "top_p": 2}),
    "bad tokens": ("/detokenize", {"tokens": LARGE}),
    "no relay": ("/v1/embeddings", {"input": LARGE}),
    "refused": (CHAT, {"messages": user(LARGE), "n": 2}),
    "broken": (CHAT, {"messages": user(LARGE), "max_tokens": 9}),
    "broken stream": (CHAT, {"messages": user(LARGE), "max_tokens": 9, "stream": True}),
    "broken vote": (CHAT, {"messages": user(LARGE), "max_tokens": 9, "vote": True}),
    "broken function": (ROUTE, {"prompt": LARGE, "stop_when": {"type": "function", "name": "f"}}),
    "bug": (CHAT, {"messages": user(LARGE), "seed": 1}),
    "left": (CHAT, {"messages": user(LARGE), "seed": 2}),
    "aborted": (ROUTE, LARGE.encode()),
    "served": (CHAT, {"messages": user(LARGE), "max_tokens": 1}),
}


class Failing(ScriptedEngine):
    """Makes a new error each time, and remembers no request."""

    def generate(self, request):
        params, script = request.params, ["a", sw.EngineError("it broke")]
        if params.get("n") == 2:
            script = sw.RequestError("it is refused")
        elif "seed" in params:
            script = [KeyError()] if params["seed"] == 1 else ["a", 600.0]
        self.requests, self.scripts = Forgetful(), [script]
        return super().generate(request)


class Forgetful(list):
    def append(self, _):
        pass


@pytest.fixture
def kept(caplog):
    """Gives the bytes in use that were allocated since it was first called, with no collector."""

    def traced():
        gc.disable()
        tracemalloc.start()
        return tracemalloc.get_traced_memory()[0]

    caplog.set_level("CRITICAL")  # pytest would keep the tracebacks that are logged.
    yield traced
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("kind", FAILURES)
def test_a_request_keeps_no_memory_for_the_collector(kind, kept):
    sent, engine = posting(*FAILURES[kind], missing=kind == "aborted"), Failing([])
    with serving(engine, functions={"f": lambda _: {}[0]}) as url:
        kept()
        for _ in range(4):
            with connected(url, sent) as connection:
                if kind == "left":
                    eventually(lambda: engine.open)
                elif kind != "aborted":
                    assert connection.recv(2**16).startswith(b"HTTP/1.1")
            eventually(lambda: not engine.open)
        engine.scripts = []
        eventually(lambda: kept() < 2 * MB, patience=10)


@pytest.mark.parametrize(
    "answer", [upstream.refusal(500, "no"), upstream.DIE, [upstream.text("a"), upstream.DIE]]
)
def test_what_a_remote_failure_leaves_in_cycles_is_collected(answer, kept, monkeypatch):
    monkeypatch.setattr(heap, "gc", Mock(collect=gc.collect))
    monkeypatch.setattr(heap, "_DELAY_SECONDS", 0.1)
    monkeypatch.setattr("stopwhen.engines.remote.engine._FIRST_PAUSE_SECONDS", 0)
    sent = posting(CHAT, {"messages": user(LARGE), "n": 2})
    with upstream.scripted() as behind, serving(open_engine(None, behind.url, {})) as url:
        behind.script, behind.seen = [answer], Forgetful()
        kept()
        for _ in range(4):
            with connected(url, sent) as connection:
                assert connection.recv(12) == b"HTTP/1.1 502"
        eventually(lambda: kept() < 2 * MB, patience=10)


def test_a_busy_server_collects_only_when_it_has_grown(monkeypatch):
    monkeypatch.setattr(heap, "gc", collector := Mock())
    sizes = [500, 400, 460, 470, 420, 430]
    monkeypatch.setattr(heap.Heap, "_size", lambda _: sizes.pop(0) * MB)

    async def collections():
        busy = heap.Heap(is_idle=lambda: False)
        return [busy.tidy() or collector.collect.call_count for _ in range(4)]

    assert asyncio.run(collections()) == [0, 0, 1, 1]


def test_a_prompt_that_is_too_long_for_a_local_model_is_not_kept(kept):
    sent = posting(CHAT, {"messages": user(LARGE), "n": 2})
    with serving(open_engine(str(quick_model()), None, {"context": 256, "parallel": 1})) as url:
        assert post(url, CHAT, messages=user("a"), max_tokens=1).status_code == 200
        kept()
        for _ in range(4):
            with connected(url, sent) as connection:
                assert connection.recv(12) == b"HTTP/1.1 400"
        eventually(lambda: kept() < 2 * MB, patience=10)


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ({"prompt": "a", "stop": [1] * 20_000}, "MAX_STOPS"),
        ({"prompt": "a", "banned_strings": [1] * 20_001}, "MAX_PHRASES"),
        ({"prompt": ["a"] * 16, "n": 9}, "MAX_CHOICES"),
        (
            {"prompt": "a", "n": 16, "max_tokens": 1_000, "ignore_eos": True, "logprobs": 100},
            "MAX_HELD_LOGPROBS",
        ),
        (
            {"prompt": [[1] * 2_000] * 8, "echo": True, "logprobs": 100, "stream": True},
            "MAX_HELD_LOGPROBS",
        ),
        (
            {"prompt": "a", "vote": True, "min_tokens": 800, "logprobs": 100, "stream": True},
            "MAX_HELD_LOGPROBS",
        ),
        ({"prompt": "a", "n": 128, "min_tokens": 20_000}, "MAX_HELD_TOKENS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_product_past_its_limit_is_refused_before_any_work(server, body, limit):
    url, service = server("a")
    refused = post(url, **body)
    assert (refused.status_code, limit in refused.text) == (400, True)
    assert not service.engine.requests


def test_what_a_response_repeats_is_limited(server):
    url, _ = server("a")
    error = post(url, "/v1/responses", input="a", metadata={"a": [0] * 100_000}).json()["error"]
    assert (error["param"], "MAX_REPEATED_VALUES" in error["message"]) == ("metadata", True)


def test_a_generous_max_tokens_is_no_reason_to_refuse(server):
    url, _ = server("abc")
    assert post(url, prompt="a", n=64, max_tokens=100_000, logprobs=20).status_code == 200


def test_a_whole_reply_ends_at_the_limit_and_a_stream_goes_on(server, monkeypatch):
    monkeypatch.setattr(generation_limits, "MAX_HELD_LOGPROBS", 100)
    url, _ = server("a" * 60)
    whole, streamed = (post(url, prompt="a", n=2, logprobs=0, stream=s) for s in (False, True))
    assert (whole.status_code, "MAX_HELD_LOGPROBS" in whole.text) == (400, True)
    assert streamed.text.endswith("[DONE]\n\n")


@pytest.mark.parametrize(("limit", "item"), [("MAX_JSON_PARTS", []), ("MAX_JSON_VALUES", 0)])
def test_the_json_of_a_large_body_is_counted(limit, item, monkeypatch):
    def body(count):
        return json.dumps({"a": [item] * count, "padding": " " * MB}).encode()

    monkeypatch.setattr(f"stopwhen.params.limits.{limit}", 100)
    assert parse_body(body(95))
    with pytest.raises(sw.RequestError, match=limit):
        parse_body(body(101))


def test_the_arguments_of_all_calls_share_the_limit_on_json(server, monkeypatch):
    monkeypatch.setattr("stopwhen.params.limits.MAX_JSON_PARTS", 100)
    call = {"function": {"name": "f", "arguments": json.dumps({"a": [[]] * 30})}}
    turn = [{"role": "assistant", "tool_calls": [call]}, *user("a")]
    url, _ = server("a")
    assert post(url, CHAT, messages=turn * 3).status_code == 200
    assert "MAX_JSON_PARTS" in post(url, CHAT, messages=turn * 4).text


@pytest.mark.parametrize("seed", range(20))
def test_a_large_body_is_read_as_json_reads_it(seed):
    chance = random.Random(seed)

    def value(depth):
        if depth and chance.random() < 0.7:
            inner = [value(depth - 1) for _ in range(chance.randrange(5))]
            return chance.choice([inner, {chance.choice('aé"\n'): each for each in inner}])
        return chance.choice([None, True, -1, 1.5e300, 10**30, "", "\ud83d", 'é"\\\n😀'])

    body = {"a": value(5), "padding": " " * MB}
    text = json.dumps(body, indent=chance.choice([None, 1])).encode()
    assert parse_body(text) == body
    with pytest.raises(sw.RequestError, match="not valid JSON"):
        parse_body(text[: chance.randrange(MB + 1, len(text))])


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": [[1] * 4_096] * 64, "echo": True, "logprobs": 1, "max_tokens": 1},
        {"prompt": [1] * 24_000, "echo": True, "logprobs": 20, "max_tokens": 1},
        {"prompt": "a", "n": 8, "logprobs": 20, "max_tokens": 3_100, "ignore_eos": True},
    ],
    ids=["lm-eval", "a long echo", "long choices"],
)
def test_ordinary_uses_of_logprobs_are_within_the_limit(server, body):
    url, _ = server("a")
    assert post(url, **body).status_code == 200


def test_a_vote_that_would_keep_too_much_fails_as_a_whole(server, monkeypatch):
    monkeypatch.setattr(generation_limits, "MAX_HELD_TOKENS", 50)
    url, service = server("a", "b" * 20)
    assert "MAX_HELD_TOKENS" in post(url, prompt="Well?", vote=True, n=40, stream=True).text
    assert len(service.engine.requests) < 12


def test_a_table_in_a_string_is_not_dense(server):
    url, service = server("a")
    service.dense_threads.shutdown()
    assert post(url, prompt='"a",1,2,3\\\n' * 100_000).status_code == 200


def test_strings_are_found_wherever_the_pieces_end():
    body = json.dumps({"a,": ['b\\",\\', 1, 2], "c": ':"\\\\'}).encode()
    for size in range(1, len(body) + 1):
        pieces = [body[start : start + size] for start in range(0, len(body), size)]
        assert admission._separators_in_strings(pieces) == 3


def test_token_ids_are_left_to_the_quick_parser(monkeypatch):
    monkeypatch.setattr("stopwhen.params.gradual_json.Decoder", None)
    body = {"prompt": [[40_000] * 4_096] * 32}
    assert parse_body(json.dumps(body).encode()) == body
