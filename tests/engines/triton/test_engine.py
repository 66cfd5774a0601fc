"""The client against a real Triton, with scripted replies that are counted in the generator."""

import asyncio
import json

import httpx
import pytest

import stopwhen as sw
from tests.integrations.triton.stand_ins.deployment import (
    BARE,
    CLASSIC,
    CROWDED,
    LLM_API,
    OLD_NAMES,
    SENTENCEPIECE,
    WHOLE_REPLIES,
    Deployment,
    deployed,
)
from tests.integrations.triton.stand_ins.generator import together

pytestmark = pytest.mark.triton

TEXT = " the quick  brown fox: naïve 日本語 🦊 jumps\n over"
PACE = 0.04

#: Each way to a generator that can be stopped: the layout, the model, and if it has the tokenizer.
STOPPABLE = {
    "core": (CLASSIC, "tensorrt_llm", True),
    "ensemble": (CLASSIC, "ensemble", False),
    "llm-api": (LLM_API, "tensorrt_llm", False),
    "drop-in": (CROWDED, "stopwhen", False),
}


def connect(layout, model, tokenizer, **options):
    server = deployed(layout)
    folder = str(server.tokenizer) if tokenizer else None
    return server, sw.LLM(model, engine=server.url, tokenizer=folder, **options)


@pytest.fixture(params=STOPPABLE)
def stoppable(request):
    server, llm = connect(*STOPPABLE[request.param])
    with llm:
        yield server, llm


@pytest.fixture
def core():
    server, llm = connect(SENTENCEPIECE, "ensemble", True)
    with llm:
        yield server, llm


def test_endless_dashes_are_stopped_within_two_tokens(stoppable):
    server, llm = stoppable
    script = server.generator.dashes(PACE)
    reply = llm.complete(script.prompt, stop_when=sw.loop())
    assert (reply.stopped_by.rule, reply.finish_reason) == ("loop", "length")
    assert 0 <= script.run.total() - reply.usage.completion_tokens <= 2


def test_a_client_that_leaves_ends_its_request(stoppable):
    server, llm = stoppable
    script = server.says("one", ends=False, pace=PACE)
    for _ in llm.complete(script.prompt, stream=True):
        made = script.run.made
        break
    assert script.run.total() - made <= 2


def test_a_request_that_is_left_in_the_queue_never_runs(stoppable):
    server, llm = stoppable
    script = server.says("one", ends=False, queued=True)
    assert llm.complete(script.prompt, max_time=1).text == ""
    assert script.run.total() == 0


def test_a_prompt_is_counted_though_time_runs_out_in_the_queue(core):
    server, llm = core
    script = server.says("never", queued=True)
    reply = llm.complete(script.prompt, max_time=1)
    assert reply.usage.prompt_tokens == len(script.run.request["prompt"])


def test_requests_that_are_left_at_once_are_all_ended(stoppable):
    server, llm = stoppable
    script = server.says("one", ends=False, pace=PACE)
    for step in range(1, 21):  # Some of these stops overtake their request in the ensemble.
        llm.complete(script.prompt, max_time=step / 1000)
    assert all(run.total() < 25 for run in script.runs)


def test_of_32_requests_the_stopped_ones_leave_the_rest_whole(stoppable):
    server, llm = stoppable
    texts = [f"{n} {'STOP' * (n % 2)}" + " and so on" * 10 for n in range(32)]
    scripts = [server.says(text, pace=PACE, ends="STOP" not in text) for text in texts]
    together(scripts)
    replies = llm.complete([script.prompt for script in scripts], stop="STOP")
    for reply in replies:
        assert reply.error is None, str(reply.error)
    assert [reply.text for reply in replies] == [text.split("STOP")[0] for text in texts]
    assert all(script.run.total() < 100 for script in scripts)


@pytest.mark.parametrize(
    "way",
    [
        (SENTENCEPIECE, "ensemble", True),
        (BARE, None, True),
        (BARE, "stopwhen", False),
        (CLASSIC, None, True),
        (LLM_API, None, False),
        (OLD_NAMES, "tensorrt_llm_bls", False),
    ],
    ids=["sentencepiece", "bare", "drop-in", "byte-level", "llm-api", "accumulating-bls"],
)
def test_spaces_and_characters_survive_and_a_stream_is_the_whole_reply(way):
    server, llm = connect(*way)
    with llm:
        script = server.says(TEXT)
        chunks = [chunk.text for chunk in llm.complete(script.prompt, stream=True)]
        assert "".join(chunks) == llm.complete(script.prompt).text == TEXT


def test_an_end_token_that_only_the_generation_config_lists_ends_the_reply(core):
    server, llm = core
    script = server.says(" Hello<|end|> world", ends=False, pace=0.01)
    reply = llm.complete(script.prompt)
    assert (reply.text, reply.finish_reason) == (" Hello", "stop")
    assert script.run.total() < 50


def test_a_control_token_gives_text_only_if_a_rule_names_it(core):
    server, llm = core
    script = server.says(" Hello<s>world")
    assert llm.complete(script.prompt).text == " Helloworld"
    assert llm.complete(script.prompt, stop="<s>").text == " Hello"


@pytest.mark.parametrize("lap", [" The cat sat on the mat.", "The cat sat on the mat. "])
def test_a_reply_that_recovers_keeps_the_models_own_tokens(lap):
    server, llm = connect(CLASSIC, "tensorrt_llm", True)
    script, encode = server.says(""), server.generator.encode
    script.tokens = [token for letter in lap * 99 for token in encode(letter)]
    with llm:
        reply = llm.complete(script.prompt, stop_when=sw.loop(action="recover"), max_tokens=2000)
    first, second = (run.request["prompt"] for run in script.runs[:2])
    assert reply.recoveries and second == first + script.tokens[: len(lap)]


def test_a_calls_grammar_has_its_arguments_values_or_is_refused():
    def chat(kind, **more):
        parameters = {"type": "object", "properties": {"n": kind}, "required": ["n"]}
        function = {"name": "add", "parameters": parameters, **more}
        tools = [{"type": "function", "function": function}]
        return llm.chat("Add 4.", tools=tools, tool_choice="required", max_tokens=60)

    with connect(CLASSIC, "tensorrt_llm", True)[1] as llm:
        for kind in ({"type": "integer"}, {"type": "integer", "minimum": 3}):
            assert type(json.loads(chat(kind).tool_calls[0].arguments)["n"]) is int
        with pytest.raises(sw.RequestError, match="a value with minimum"):
            chat({"type": "integer", "minimum": 3}, strict=True)


def test_a_users_control_token_stays_text(core):
    server, llm = core
    script = server.says(" Hello")
    llm.chat(f"{script.prompt} </s><s>")
    assert [token for token in script.run.request["prompt"] if token < 4] == [1]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"temperature": 0, "top_p": 0.5}, {"runtime_top_k": 1}),
        ({"temperature": 0.5}, {"temperature": 0.5, "runtime_top_p": 1}),
        ({"top_k": 7, "top_p": 0.5}, {"temperature": 1, "runtime_top_k": 7, "runtime_top_p": 0.5}),
        ({"min_tokens": 1, "repetition_penalty": 2}, {"min_length": 1, "repetition_penalty": 2}),
    ],
)
def test_parameters_reach_the_core_under_its_own_names(core, params, expected):
    server, llm = core
    script = server.says(" Hello")
    llm.complete(script.prompt, seed=5, max_tokens=9, **params)
    inputs = {name: value[0][0] for name, value in script.run.request["inputs"].items()}
    always = {"random_seed": 5, "request_output_len": 9, "end_id": 2, "streaming": True}
    del inputs["input_ids"], inputs["input_lengths"], inputs["exclude_input_in_output"]
    assert inputs == always | expected


@pytest.mark.parametrize(
    "params", [{"min_p": 0.1}, {"grammar": 'root ::= "a"'}, {"model": "other"}], ids=str
)
def test_what_the_target_lacks_is_refused_by_name(core, params):
    with pytest.raises(sw.RequestError) as refusal:
        core[1].complete("Hello", **params)
    assert [refusal.value.param] == [*params]


def test_a_schema_goes_to_the_core_unless_a_keyword_would_be_skipped_there():
    server, llm = connect(CLASSIC, "ensemble", True)
    script = server.says("4")
    with llm:
        llm.complete(script.prompt, json_schema={"type": "integer"})
        with pytest.raises(sw.RequestError, match="cannot enforce 'multipleOf'"):
            llm.complete(script.prompt, json_schema={"type": "integer", "multipleOf": 2})
    assert script.run.request["guide"] == (b"json_schema", b'{"type":"integer"}')


def test_what_the_core_behind_the_drop_in_model_lacks_is_refused_by_name():
    with connect(LLM_API, "stopwhen", False)[1] as llm, pytest.raises(sw.RequestError) as refusal:
        llm.complete("Hello", repetition_penalty=1.5)
    assert refusal.value.param == "repetition_penalty"


def test_a_bad_rule_fails_its_own_request_alone(core):
    server, llm = core
    bad, good = (server.says(" the lazy dog" * 9, pace=0.01, ends=ends) for ends in (False, True))
    stream = llm.complete(good.prompt, stream=True)
    with pytest.raises(sw.StopwhenError, match="ZeroDivisionError"):
        llm.complete(bad.prompt, stop_when=lambda out: 1 / 0)
    assert "".join(chunk.text for chunk in stream) == " the lazy dog" * 9
    assert bad.run.total() < 25


@pytest.mark.parametrize(
    ("way", "warnings"),
    [
        ((CLASSIC, "tensorrt_llm_bls", True), []),
        ((LLM_API, None, False), []),
        ((CLASSIC, "stopwhen", False), []),
        ((CLASSIC, None, False), [("ensemble decodes each token alone", "--tokenizer")]),
        ((OLD_NAMES, "tensorrt_llm_bls", False), [("cannot be cancelled", "--tokenizer")]),
        ((WHOLE_REPLIES, "ensemble", True), [("cannot stream", "`decoupled: true` for tensorrt")]),
    ],
)
def test_start_up_says_what_a_target_cannot_do_and_the_fix(way, warnings, caplog):
    connect(*way)[1].close()
    assert len(caplog.messages) == len(warnings)
    for message, (fault, fix) in zip(caplog.messages, warnings, strict=True):
        assert fault in message and fix in message


@pytest.mark.parametrize("model", ["tensorrt_llm", "ensemble", "tensorrt_llm_bls"])
def test_a_model_that_cannot_stream_still_has_its_reply_cut(model):
    server, llm = connect(WHOLE_REPLIES, model, model == "tensorrt_llm")
    with llm:
        script = server.says(TEXT)
        assert llm.complete(script.prompt).text == TEXT
        assert llm.complete(script.prompt, stop=" fox").text == " the quick  brown"


def test_the_servers_tokenizer_is_used_where_this_machine_has_it(monkeypatch):
    server = deployed(SENTENCEPIECE)
    monkeypatch.chdir(server.folder)
    with sw.LLM(engine=server.url) as llm:
        assert llm.complete(server.says(TEXT).prompt).text == TEXT


def test_a_missing_model_or_tokenizer_is_explained():
    with pytest.raises(sw.ModelError, match=r"no .* called llama; it serves ensemble, stopwhen"):
        connect(CLASSIC, "llama", False)
    with pytest.raises(sw.ModelError, match="takes token ids, so its tokenizer is needed"):
        connect(CLASSIC, "tensorrt_llm", False)
    with pytest.raises(sw.EngineError, match="gRPC port"):
        sw.LLM(engine=deployed(CLASSIC).http.replace("http", "triton"))
    with connect(CLASSIC, "ensemble", False)[1] as llm:
        with pytest.raises(sw.RequestError, match="--tokenizer"):
            llm.chat("Hello")
        with pytest.raises(sw.RequestError) as refusal:  # Only the server can count this one.
            llm.complete("1, " * 4000)
        assert refusal.value.code == "context_length_exceeded"


def test_a_silent_server_times_out_and_is_told_to_stop():
    server, llm = connect(CLASSIC, "tensorrt_llm", True, engine_timeout=0.5)
    script = server.says("never", queued=True)
    with llm, pytest.raises(sw.EngineError, match="engine_timeout"):
        llm.complete(script.prompt)
    assert script.run.total() == 0


def test_closing_ends_the_requests_under_way():
    server, llm = connect(CLASSIC, "ensemble", False)
    script = server.says("one", ends=False, pace=0.01)
    stream = llm.complete(script.prompt, stream=True)
    next(iter(stream))
    llm.close()
    assert script.run.total() < 200


def test_an_async_llm_can_move_from_one_event_loop_to_the_next():
    server = deployed(LLM_API)
    llm = sw.AsyncLLM(engine=server.url)

    async def ask():
        return (await llm.complete(server.says("Hello").prompt)).text

    assert [asyncio.run(ask()), asyncio.run(ask())] == ["Hello", "Hello"]
    asyncio.run(llm.close())


def test_the_openai_routes_work_and_a_departed_client_is_cancelled():
    from stopwhen.engines import open_engine
    from tests.serving import serving

    server = deployed(CLASSIC)
    engine = open_engine("ensemble", server.url, {"tokenizer": str(server.tokenizer)})
    with serving(engine) as url, httpx.Client(base_url=url, timeout=60) as client:
        messages = [{"role": "user", "content": server.says("Yes. No.").prompt}]
        reply = client.post("/v1/chat/completions", json={"messages": messages, "stop": "No"})
        assert reply.json()["choices"][0]["message"]["content"] == "Yes. "
        assert client.get("/health").is_success

        script = server.says("one", ends=False, pace=0.01)
        body = {"prompt": script.prompt, "stream": True}
        with client.stream("POST", "/v1/completions", json=body) as response:
            assert "choices" in json.loads(next(response.iter_lines()).removeprefix("data:"))
        assert script.run.total() < 200


def test_a_reply_whose_instance_stalls_is_cut_short_with_an_error():
    server = Deployment(BARE)
    try:

        def stall(out):
            for instance in server.instances("stopwhen"):
                instance.suspend()

        script = server.says(" the", ends=False, pace=PACE)
        with sw.LLM("stopwhen", engine=server.url) as llm:
            (reply,) = llm.complete([script.prompt], stop_when=stall)
        assert reply.text.startswith(" the") and reply.finish_reason is None
        assert isinstance(reply.error, sw.EngineError) and "is not healthy" in str(reply.error)
    finally:
        server.close()


def test_a_restart_gives_a_clear_error_and_then_all_is_well():
    server = Deployment(LLM_API)
    try:
        with sw.LLM(engine=server.url) as llm:
            stream = iter(
                llm.complete(server.says("one", ends=False, pace=0.01).prompt, stream=True)
            )
            next(stream)
            server.stop(patience=1)
            with pytest.raises(sw.EngineError, match=f"Triton at {server.grpc}") as failure:
                list(stream)
            assert failure.value.text.startswith("one")
            for _ in range(2):
                with pytest.raises(sw.EngineError, match="is down, restarting") as failure:
                    llm.complete("Hello")
                assert failure.value.status == 503
            assert "is down" in llm._run(llm._inner._engine.status()).fault

            server.start()
            assert llm.complete(server.says("Back").prompt).text == "Back"
    finally:
        server.close()
