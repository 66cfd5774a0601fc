"""The drop-in model inside a real Triton, where stopwhen was installed with no dependencies."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import stopwhen as sw
from stopwhen.integrations.triton.limits import MAX_REQUEST_SEQUENCES
from tests.integrations.triton.clients import (
    Refused,
    grpc_stream,
    over_grpc,
    over_http,
    stopped_by,
    text_of,
)
from tests.integrations.triton.stand_ins.deployment import (
    BARE,
    CLASSIC,
    CROWDED,
    LLM_API,
    NO_TOKENIZER_JSON,
    OLD_NAMES,
    SENTENCEPIECE,
    WHOLE_REPLIES,
    Deployment,
    deployed,
)
from tests.integrations.triton.stand_ins.generator import together
from tests.integrations.triton.stand_ins.vocabularies import MODEL

pytestmark = pytest.mark.triton

TEXT = " the quick  brown fox: naïve 日本語 🦊 jumps\n over"
PACE = 0.04
BEHIND = {
    "classic": CLASSIC,
    "sentencepiece": SENTENCEPIECE,
    "bare": BARE,
    "llm-api": LLM_API,
    "postprocessing": NO_TOKENIZER_JSON,
}

on_each_core = pytest.mark.parametrize("server", BEHIND, indirect=True)
by_each_client = pytest.mark.parametrize("send", [over_grpc, over_http])


@pytest.fixture
def server(request):
    return deployed(BEHIND[getattr(request, "param", "classic")])


def asking(script, rule=None, **inputs):
    inputs |= {"stop_when": json.dumps(rule)} if rule is not None else {}
    defaults = {"max_tokens": 2000, "exclude_input_in_output": True}
    return {"text_input": script.prompt, **defaults, **inputs}


def function(name, **arguments):
    return {"type": "function", "name": name, "args": arguments}


@pytest.mark.parametrize("server", ["classic", "llm-api"], indirect=True)
@pytest.mark.parametrize(("send", "stream"), [(over_grpc, True), (over_http, False)])
def test_the_default_rule_stops_endless_dashes_within_two_tokens(server, send, stream):
    script = server.generator.dashes(PACE)
    responses = send(server, **asking(script, stream=stream))
    report = stopped_by(responses)
    assert report["rule"] == "loop" and text_of(responses) == "-" * report["end"]
    assert 0 <= script.run.total() - report["end"] <= 2


@on_each_core
@by_each_client
@pytest.mark.parametrize("stream", [True, False])
def test_spaces_and_characters_survive_and_a_stream_is_the_whole_reply(server, send, stream):
    script = server.says(TEXT)
    responses = send(server, **asking(script, stream=stream))
    assert (text_of(responses), stopped_by(responses)) == (TEXT, None)
    assert (len(responses) > 1) == stream

    responses = send(server, **asking(script, {"type": "text", "text": "語 🦊"}, stream=stream))
    cut = TEXT.index("語")
    assert (text_of(responses), stopped_by(responses)["start"]) == (TEXT[:cut], cut)


def test_the_stock_ensemble_gets_the_same_text_wrong():
    server = deployed(SENTENCEPIECE)
    text = text_of(over_grpc(server, "ensemble", **asking(server.says(TEXT), stream=True)))
    assert text.startswith("thequick") and "\ufffd" in text


@pytest.mark.parametrize("model", ["ensemble", "tensorrt_llm_bls"])
def test_a_cancel_does_not_pass_through_the_stock_wrappers(server, model):
    script = server.says("one", ends=False, pace=0.01)
    with grpc_stream(server, model, **asking(script, stream=True, max_tokens=100)) as (_, stream):
        next(stream)
    assert script.run.total() == 100


@on_each_core
def test_a_cancel_is_passed_on_within_two_tokens(server):
    script = server.says("one", ends=False, pace=PACE)
    with grpc_stream(server, **asking(script, stream=True)) as (client, responses):
        next(responses)
        client.stop_stream(cancel_requests=True)
        made = script.run.made
    assert script.run.total() - made <= 2


def test_an_http_client_that_hangs_up_on_a_stream_ends_its_request(server):
    script = server.says("one", ends=False, pace=PACE)
    url = f"{server.http}/v2/models/stopwhen/generate_stream"
    with httpx.stream("POST", url, json=asking(script, stream=True), timeout=60) as response:
        next(response.iter_lines())
    assert script.run.total() < 25


def test_a_cancel_is_passed_on_while_the_request_waits_in_the_queue(server):
    script = server.says("one", ends=False, queued=True)
    with grpc_stream(server, **asking(script)):
        assert script.run.made == 0
    assert script.run.total() == 0


def test_of_32_requests_the_stopped_ones_leave_the_rest_whole():
    server = deployed(CROWDED)
    texts = [f"{n} {'STOP' * (n % 2)}" + " the lazy dog" * 10 for n in range(32)]
    scripts = [server.says(text, pace=PACE, ends="STOP" not in text) for text in texts]
    together(scripts)

    def ask(script):  # Clients that know nothing of each other may well choose the same id.
        inputs = asking(script, {"type": "text", "text": "STOP"}, stream=True)
        return text_of(over_grpc(server, request_id="1", **inputs))

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, scripts)) == [text.split("STOP")[0] for text in texts]
    assert all(script.run.total() < 100 for script in scripts)


@by_each_client
@pytest.mark.parametrize(
    ("stop_when", "fault"),
    [
        ('{"type": "regex", "pattern": "("}', "stop_when.pattern"),
        ('{"type": "loop"', "stop_when: is neither"),
        ("lop", "loop"),
        ('{"type": "loop", "action": "recover"}', "recover"),
        ('{"type": "function", "name": "os.system"}', "after_tokens"),
        ('{"type": "function", "name": "broken"}', "ZeroDivisionError"),
        ('{"type": "expr", "expr": "tokens > 1"}', "cel-expr-python"),
    ],
)
def test_a_bad_rule_fails_its_own_request_alone(server, send, stop_when, fault):
    bad, good = (server.says(TEXT, pace=0.01, ends=ends) for ends in (False, True))
    with grpc_stream(server, **asking(good, stream=True)) as (_, responses):
        with pytest.raises(Refused, match=fault):
            send(server, **asking(bad, stop_when=stop_when))
        assert text_of(responses) == TEXT
    assert all(run.total() < 25 for run in bad.runs)


@on_each_core
def test_the_operators_functions_run_with_a_clients_arguments(server):
    script = server.says(" the lazy dog", ends=False, pace=0.01)
    responses = over_http(server, **asking(script, function("after_tokens", count=2)))
    assert (text_of(responses), stopped_by(responses)["rule"]) == (" the lazy", "function")


def test_a_cancel_is_passed_on_while_a_slow_function_runs(server, tmp_path):
    script, release = server.says("slow", ends=False, pace=0.02), tmp_path / "release"
    with grpc_stream(server, **asking(script, function("until_file_exists", path=str(release)))):
        assert script.run
    assert script.run.total() < 100
    release.touch()


def test_many_quick_stops_and_cancels_leave_the_model_working():
    """This is the load under which threads that share a process deadlock in Triton's backend."""
    server = deployed(CROWDED)

    def ask(number):
        script = server.says("the lazy dog STOP", pace=0.002, ends=False)
        inputs = asking(script, {"type": "text", "text": "STOP"}, stream=True)
        with grpc_stream(server, **inputs) as (_, responses):
            return text_of(responses) if number % 5 else "the lazy dog "

    with ThreadPoolExecutor(40) as pool:
        assert set(pool.map(ask, range(200))) == {"the lazy dog "}


def test_a_slow_function_slows_its_own_request_alone(server, tmp_path):
    slow, release = server.says("slow"), tmp_path / "release"
    inputs = asking(slow, function("until_file_exists", path=str(release)))
    with grpc_stream(server, **inputs) as (_, responses):
        slow.run.total()
        assert text_of(over_grpc(server, **asking(server.says(TEXT)))) == TEXT
        release.touch()
        assert text_of(responses) == "slow"


def test_an_empty_list_turns_the_default_rule_off(server):
    responses = over_grpc(server, **asking(server.says("", ends=False), [], max_tokens=900))
    assert (text_of(responses), stopped_by(responses)) == ("-" * 900, None)


def test_end_id_is_supplied_unless_the_client_gives_its_own():
    server = deployed(BARE)
    script = server.says(" Hello<|end|> world")
    assert text_of(over_grpc(server, **asking(script))) == " Hello"
    assert script.run.request["end_id"] == 2
    assert text_of(over_grpc(server, **asking(script, end_id=2))) == " Hello world"
    assert text_of(over_grpc(server, **asking(script, end_id=-1, max_tokens=6))) == " Hello world--"


def test_the_repositorys_own_preprocessing_is_used():
    server = deployed(SENTENCEPIECE)
    script = server.says("Hello")
    over_grpc(server, **asking(script))
    assert server.generator.tokenizer.decode(script.run.request["prompt"]).startswith(
        "Hello script"
    )


@pytest.mark.parametrize("layout", [CLASSIC, OLD_NAMES], ids=["new", "old"])
def test_the_core_is_given_what_the_ensemble_gives_it_and_the_answer_is_the_same(layout):
    server = deployed(layout)
    script = server.says(TEXT)
    inputs = {"text_input": script.prompt, "max_tokens": 99, "top_k": 3, "top_p": 0.5}
    inputs |= {"temperature": 0.5, "length_penalty": 2, "repetition_penalty": 1.5, "pad_id": 0}
    inputs |= {"bad_words": ["no way"], "stop_words": [" jumps"], "return_log_probs": True}
    inputs |= {"seed" if layout.new_names else "random_seed": 2**63 + 1, "beam_width": 1}
    (theirs,), (ours,) = (over_grpc(server, name, **inputs) for name in ("ensemble", "stopwhen"))
    assert {name: ours[name] for name in theirs} == theirs
    first, second = (run.request["inputs"] for run in script.runs)
    del first["embedding_bias"]  # It is empty.
    assert second == first | {"streaming": [[True]], "exclude_input_in_output": [[True]]}


@on_each_core
def test_either_name_of_an_input_reaches_any_core(server):
    script = server.says("Hello")
    for name in ("seed", "random_seed"):
        over_grpc(server, **asking(script, top_k=4, **{name: 7}))
    assert [(run.request["seed"], run.request["top_k"]) for run in script.runs] == [(7, 4)] * 2


@on_each_core
def test_a_stop_word_is_found_however_it_is_cut_into_tokens(server):
    responses = over_http(server, **asking(server.says(TEXT), stop_words=["", "own f"]))
    assert text_of(responses) == " the quick  brown f"


def test_min_tokens_holds_off_a_rule(server):
    inputs = asking(server.says("a, b, c, d"), {"type": "text", "text": ","}, min_length=3)
    assert text_of(over_grpc(server, **inputs)) == "a, b"


def test_each_row_and_sequence_of_a_batch_is_stopped_by_itself(server):
    rows = [[server.says(text).prompt] for text in ("one, two", "three. four, five")]
    rules = [[json.dumps({"type": "text", "text": text})] for text in (",", ".")]
    both = {"max_tokens": 50, "num_return_sequences": 2, "seed": 5, "exclude_input_in_output": True}
    both = {name: [[value]] * 2 for name, value in both.items()}
    responses = over_grpc(server, text_input=rows, stop_when=rules, **both)
    texts = {(r["batch_index"], r["sequence_index"]): r["text_output"] for r in responses}
    assert texts == {(0, 0): "one", (0, 1): "one", (1, 0): "three", (1, 1): "three"}
    assert sorted(run.request["seed"] for run in server.generator.runs[-4:]) == [5, 5, 6, 6]


def test_a_stream_has_each_tokens_logprob_once(server):
    responses = over_grpc(server, **asking(server.says("a b"), stream=True, return_log_probs=True))
    assert [each.get("output_log_probs") for each in responses] == [-1 / 8, -2 / 8, None]


@pytest.mark.parametrize(
    ("server", "name", "neutral", "value"),
    [
        ("classic", "beam_width", 1, 2),
        ("classic", "num_draft_tokens", 0, 4),
        ("classic", "image_url_input", "", "cat.png"),
        ("classic", "num_return_sequences", 1, MAX_REQUEST_SEQUENCES + 1),
        ("bare", "embedding_bias_words", "", "fox"),
        ("llm-api", "repetition_penalty", 1, 1.5),
        ("llm-api", "bad_words", "", "fox"),
    ],
    indirect=["server"],
)
def test_an_input_that_cannot_be_honoured_is_refused_by_name(server, name, neutral, value):
    script = server.says(" Hello")
    assert text_of(over_grpc(server, **asking(script, **{name: neutral}))) == " Hello"
    with pytest.raises(Refused, match=f"^{name}: "):
        over_grpc(server, **asking(script, **{name: value}))


def test_the_cores_errors_are_passed_on(server):
    with pytest.raises(Refused, match="tensorrt_llm: Prompt length"):
        over_http(server, text_input="1, " * 4000, max_tokens=1)
    with pytest.raises(Refused, match="decoupled"):
        over_http(deployed(WHOLE_REPLIES), text_input="Hello", max_tokens=1)


def test_the_real_model_says_what_it_says_on_the_embedded_engine(server):
    prompt, rule = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10,", {"type": "regex", "pattern": r"1[4-9]\b"}
    inputs = {"text_input": prompt, "max_tokens": 99, "stop_when": json.dumps(rule), "stream": True}
    responses = over_http(server, **inputs)
    with sw.LLM(MODEL, context=256) as llm:
        expected = llm.complete(prompt, stop_when=rule, temperature=0)
    assert text_of(responses) == expected.text == " 11, 12, 13, 14"
    assert stopped_by(responses) == expected.stopped_by.to_json()


def test_triton_shuts_down_cleanly_just_after_a_stop():
    server = Deployment(BARE)
    try:
        # Any request that is not freed keeps the model loaded. The last is still winding down.
        for pace in [0.02] * 100 + [0.1]:
            script = server.says(" Hello", ends=False, pace=pace)
            over_grpc(server, **asking(script, function("after_tokens", count=1)))
        assert server.stop(patience=60) == 0
        assert "successfully unloaded 'stopwhen'" in (server.folder / "triton.log").read_text()
    finally:
        server.close()
