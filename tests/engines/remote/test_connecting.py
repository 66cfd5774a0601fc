import asyncio
import base64
import gc
import logging
import socket
import subprocess
import sys
import traceback
import warnings

import pytest

import stopwhen as sw
from stopwhen.engines.remote.client import Address
from tests.engines.contract import engine_of
from tests.engines.remote.upstream import DIE, Answer, refusal, says, scripted, text

KEY = "sk-not-a-real-key-123456"


@pytest.fixture
def closed_port():
    """A port of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.mark.parametrize(
    ("url", "api", "root"),
    [
        ("http://h:8000", "http://h:8000/v1", "http://h:8000"),
        ("http://h:8000/", "http://h:8000/v1", "http://h:8000"),
        ("http://h/v1/", "http://h/v1", "http://h"),
        ("http://h/v1/chat/completions", "http://h/v1", "http://h"),
        ("http://[::1]:1/team/a", "http://[::1]:1/team/a/v1", "http://[::1]:1/team/a"),
        ("https://u:p@h/api/v1?x=1", "https://h/api/v1", "https://h/api"),
        ("https://h/openai/deployments/d?api-version=1", *["https://h/openai/deployments/d"] * 2),
        ("https://h/v1beta/openai/", "https://h/v1beta/openai", "https://h/v1beta/openai"),
    ],
)
def test_an_address_may_be_written_with_or_without_its_version(url, api, root):
    assert (Address.parse(url).api, Address.parse(url).root) == (api, root)


@pytest.mark.parametrize("url", ["http://", "http://h:port", "http://h:99999", "http://[::1"])
def test_a_malformed_address_is_refused(url):
    with pytest.raises(sw.RequestError, match="engine: needs a host"):
        Address.parse(url)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("vllm", "vLLM"),
        ("llamacpp", "llama-server"),
        ("tensorrt_llm", "trtllm-serve"),
        ("sglang", "SGLang"),
        ("stopwhen", "stopwhen"),
        ("anyone", "the OpenAI API"),
        (None, "the OpenAI API"),
    ],
)
def test_the_dialect_is_detected(upstream, connect, owner, name):
    upstream.owned_by(owner)
    llm = connect()
    assert (engine_of(llm).name, llm.model) == (name, "tiny")


def test_ollama_is_known_by_its_own_route(upstream, connect):
    upstream.routes["/api/version"] = Answer({"version": "0.12.0"})
    assert engine_of(connect()).name == "Ollama"


def test_litellm_is_known_by_its_own_route(upstream, connect):
    upstream.routes["/health/liveliness"] = Answer('"I\'m alive!"')
    assert engine_of(connect()).name == "LiteLLM"


def test_a_given_dialect_wins_and_an_unknown_one_is_refused(upstream, connect):
    upstream.owned_by("vllm")
    assert engine_of(connect("SGLang")).name == "SGLang"
    with pytest.raises(sw.RequestError, match="dialect: 'tgi' is not one of vllm, llama-server"):
        connect("tgi")


def test_an_option_for_a_local_engine_is_refused(connect):
    with pytest.raises(sw.RequestError, match="threads: does not apply"):
        connect(threads=2)


def test_the_model_is_the_clients_or_else_the_default(upstream, connect):
    connect().chat("Hi")
    connect(model="mine").chat("Hi")
    connect(model="mine").chat("Hi", model="theirs")
    assert [body["model"] for body in upstream.bodies] == ["tiny", "mine", "theirs"]


@pytest.mark.parametrize("models", [Answer({"data": [{"id": "a"}, {"id": "b"}]}), Answer("", 501)])
def test_no_model_is_guessed_for_an_unknown_server(upstream, connect, models):
    upstream.routes["/v1/models"] = models
    assert connect().chat("Hi").text == "ok"
    assert "model" not in upstream.bodies[0]


def test_a_server_that_comes_up_later_is_found_then(closed_port, caplog):
    port = closed_port.getsockname()[1]
    with sw.LLM(engine=f"http://127.0.0.1:{port}") as llm:
        assert "cannot be reached" in caplog.text
        with pytest.raises(sw.EngineError, match="cannot be reached") as failure:
            llm.chat("Hi")
        assert failure.value.status == 502
        assert "cannot be reached" in llm._run(engine_of(llm).status()).fault
        closed_port.close()
        with scripted(port) as upstream:
            upstream.owned_by("vllm")
            with pytest.raises(sw.RequestError, match="mirostat: vLLM does not"):
                llm.chat("Hi", mirostat=2)
            assert (llm.chat("Hi").text, llm.model) == ("ok", "tiny")


def test_a_server_that_changes_its_model_is_followed(upstream, connect):
    llm = connect()
    upstream.routes["/v1/models"] = Answer({"data": [{"id": "new"}]})
    upstream.script = [lambda body: says("ok") if body["model"] == "new" else refusal(404, "gone")]
    with pytest.raises(sw.RequestError, match="gone"):
        llm.chat("Hi")
    assert llm.chat("Hi").text == "ok"


def test_status_follows_the_servers_health(upstream, connect):
    llm = connect("vllm")
    upstream.routes["/health"] = Answer("")
    assert llm._run(engine_of(llm).status()).fault is None
    upstream.routes["/health"] = refusal(503, "the engine is dead")
    assert "the engine is dead" in llm._run(engine_of(llm).status()).fault


def test_whole_replies_share_a_connection(upstream, connect):
    llm = connect()
    for _ in range(3):
        llm.chat("Hi")
    assert len({seen.port for seen in upstream.seen if seen.body}) == 1


def test_one_engine_serves_one_event_loop_after_another(upstream):
    async def made_inside_a_loop():
        return sw.AsyncLLM(engine=upstream.url)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        llm = asyncio.run(made_inside_a_loop())
        assert [asyncio.run(llm.chat("Hi")).text for _ in range(2)] == ["ok", "ok"]
        asyncio.run(llm.close())
        del llm
        gc.collect()
    assert not [each for each in caught if "Unclosed" in str(each.message)]


def test_nothing_of_a_local_engine_is_imported(upstream):
    code = (
        f"import sys, stopwhen; stopwhen.LLM(engine={upstream.url!r}).chat('Hi');"
        "print({'numpy', 'llama_cpp', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_key_or_a_login_is_sent_with_every_request(upstream, connect):
    connect(engine_key=KEY + "\n").chat("Hi")
    assert {seen.headers["Authorization"] for seen in upstream.seen} == {f"Bearer {KEY}"}
    connect(url=upstream.url.replace("//", "//me:p%40ss@") + "?api-version=1").chat("Hi")
    assert (
        upstream.seen[-1].headers["Authorization"]
        == "Basic " + base64.b64encode(b"me:p@ss").decode()
    )
    assert upstream.seen[-1].path == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize(
    ("key", "headers"), [(KEY, (KEY, None)), ("eyJ.a.b", (None, "Bearer eyJ.a.b"))]
)
def test_an_azure_deployment_gets_its_own_path_and_header(upstream, connect, key, headers):
    path = "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    assert connect(url=upstream.url + path, engine_key=key).chat("Hi").text == "ok"
    seen = upstream.seen[-1]
    assert (seen.path, (seen.headers["api-key"], seen.headers["Authorization"])) == (path, headers)


@pytest.mark.parametrize("place", ["option", "login", "user", "query"])
@pytest.mark.parametrize(
    "answer",
    [
        refusal(401, f"Incorrect API key provided: {KEY}", param=KEY, code=KEY),
        Answer(f"<h1>Bad gateway</h1> Authorization: Bearer {KEY}", 500),
        Answer("", 307, {"Location": f"/elsewhere?key={KEY}"}),
        [text("a"), {"error": f"no credit left on {KEY}"}],
        [f"data: {KEY}\n\n".encode()],
        [text("a"), DIE],
    ],
)
def test_the_key_is_in_no_error_or_log(upstream, connect, caplog, answer, place):
    caplog.set_level(logging.DEBUG)
    upstream.routes["/v1/models"] = refusal(401, f"bad key {KEY}")
    upstream.script = [answer]
    llm = connect(
        **{
            "option": {"engine_key": KEY},
            "login": {"url": upstream.url.replace("//", f"//me:{KEY}@")},
            "user": {"url": upstream.url.replace("//", f"//{KEY}:@")},
            "query": {"url": f"{upstream.url}?key={KEY}"},
        }[place]
    )
    upstream.owned_by("someone")
    with pytest.raises(sw.StopwhenError) as failure:
        llm.chat("Hi")
    error = failure.value
    report = "".join(traceback.format_exception(error)) + repr(vars(error)) + caplog.text
    assert "bad key ***" in caplog.text and KEY not in report


def test_a_key_that_cannot_be_a_header_is_refused_without_being_shown(connect):
    with pytest.raises(sw.RequestError, match="engine_key") as failure:
        connect(engine_key=f"{KEY}\r\nX: y")
    assert KEY not in str(failure.value)


@pytest.mark.parametrize(
    "url",
    [
        f"htps://me:{KEY}@127.0.0.1",
        f"me:{KEY}@127.0.0.1",
        f"127.0.0.1/v1?key={KEY}",
        f"http://127.0.0.1:1/{KEY}@127.0.0.1",
        f"http://127.0.0.1:1#{KEY}@127.0.0.1",
    ],
)
def test_a_mistyped_address_is_refused_without_showing_its_secret(url):
    with pytest.raises(sw.RequestError, match="engine") as failure:
        sw.LLM(engine=url)
    assert KEY not in str(failure.value)


def test_a_key_does_not_silently_replace_a_login(upstream, connect):
    with pytest.raises(sw.RequestError, match="one or the other"):
        connect(url=upstream.url.replace("//", "//me:secret@"), engine_key=KEY)


def test_a_short_key_is_hidden_without_spoiling_other_words(upstream, connect):
    upstream.script = [refusal(403, "the key x may not set max_tokens")]
    with pytest.raises(sw.StopwhenError, match=r"the key \*\*\* may not set max_tokens"):
        connect(engine_key="x").chat("Hi")


def test_a_server_that_failed_to_list_its_models_is_asked_again(upstream, connect):
    upstream.routes["/v1/models"] = refusal(500, "warming up")
    llm = connect()
    assert llm.chat("Hi").text == "ok"
    with pytest.raises(sw.RequestError, match="top_k"):
        llm.chat("Hi", top_k=3)
    upstream.owned_by("vllm")
    llm.chat("Hi", top_k=3)
    assert (upstream.bodies[-1]["model"], upstream.bodies[-1]["top_k"]) == ("tiny", 3)
