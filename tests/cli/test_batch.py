"""What a batch run reads, asks and writes."""

import asyncio
import io
import json
import re
from pathlib import Path

import pytest

from stopwhen.cli.batch.ordered import map_in_order
from stopwhen.cli.limits import MAX_ROWS_AHEAD
from stopwhen.errors import EngineError, RequestError, StopwhenError
from tests.cli.echo_llm import EchoLLM, run

CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results" / "replies.jsonl"


@pytest.fixture
def write(tmp_path):
    def write(*rows):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "in.jsonl"

    return write


def results(output):
    return [json.loads(line) for line in output.read_text("utf-8").splitlines()]


def test_rows_run_at_once_and_are_written_in_order_with_their_input(write, output):
    rows = [{"id": index, "Prompt": f"é\u2028\n{index}", "odd": "\ud800"} for index in range(40)]
    llm = EchoLLM(delay=0.002)
    assert run(write(*rows), output, llm) == 0
    assert llm.most_running == 4
    assert [result["input"] for result in results(output)] == rows
    assert [result["text"] for result in results(output)] == [row["Prompt"] for row in rows]
    assert list(output.parent.iterdir()) == [output]


def test_a_row_has_a_prompt_or_messages_and_its_params_win(write, output):
    rows = ["bare", CHAT, {"messages": CHAT}, {"prompt": "own", "params": {"n_predict": 5}}]
    llm = EchoLLM()
    run(write(*rows), output, llm, params={"max_tokens": 9, "seed": 1})
    usual = {"max_tokens": 9, "seed": 1}
    assert llm.calls == [
        ("chat", "bare", usual),
        ("chat", CHAT, usual),
        ("chat", CHAT, usual),
        ("chat", "own", {"max_tokens": 5, "seed": 1}),
    ]


def test_a_table_holds_messages_and_params_as_json(tmp_path, output):
    (tmp_path / "in.csv").write_text(
        'Prompt;Messages;Params\nHi, you;;"{""seed"": 3}"\n'
        ';"[{""role"": ""user"", ""content"": ""Hi""}]";'
    )
    llm = EchoLLM()
    run(tmp_path / "in.csv", output, llm)
    assert llm.calls == [("chat", "Hi, you", {"seed": 3}), ("chat", CHAT, {})]


def test_raw_completes_text_or_token_ids(write, output):
    llm = EchoLLM()
    run(write("2, 4, ", {"prompt": [1, 2]}), output, llm, raw=True)
    assert llm.calls == [("complete", "2, 4, ", {}), ("complete", [1, 2], {})]
    with pytest.raises(RequestError, match="row 1: it has messages"):
        run(write({"messages": CHAT}), output, llm, raw=True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "a"}, "prompt or messages; it has 'question'"),
        ({"prompt": " "}, "empty"),
        (None, "empty"),
        ({"prompt": 7}, "must be text"),
        ({"prompt": [1, 2]}, "needs --raw"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"prompt": "a", "messages": CHAT}, "both"),
        ({"messages": "Hi"}, "messages: is not valid JSON"),
        ({"messages": [{"content": "a"}]}, r"messages\[0\]"),
        ({"prompt": "a", "params": [1]}, "params: must be an object"),
        ({"prompt": "a", "params": 0}, "params: must be an object"),
        ({"prompt": "a", "params": {"max_token": 1}}, "did you mean max_tokens"),
        ({"prompt": "a", "params": {"stop_when": {"type": "regex", "pattern": "("}}}, "pattern"),
        ({"prompt": "a", "params": {"stop_regex": "("}}, "stop_regex"),
        ({"prompt": "a", "params": {"grammar": "root ::= missing"}}, "grammar"),
    ],
)
def test_a_faulty_row_is_named_before_any_work(write, output, row, message):
    with pytest.raises(RequestError, match=rf"in\.jsonl: row 2\b.*{message}"):
        run(write("good", row), output, None)
    assert not output.parent.exists()


def test_many_faulty_rows_are_listed_up_to_a_limit(write, output):
    with pytest.raises(RequestError, match=r"(?s)30 of 31 rows.*row 11: [^\n]*\n  and 20 more$"):
        run(write("good", *[""] * 30), output, None)


def test_a_field_that_only_looks_like_a_parameter_is_pointed_out(write, output, capsys):
    run(write({"prompt": "a", "Temperature": 0}), output, EchoLLM())
    assert "not sent to the model: Temperature" in capsys.readouterr().err


def test_a_failed_row_has_an_error_and_the_others_go_on(write, output, capsys):
    assert run(write("a", "bad", "c"), output, EchoLLM(failing="bad")) == 1
    first, failed, last = results(output)
    assert (first["text"], last["text"], "error" in last) == ("a", "c", False)
    assert (failed["text"], failed["finish_reason"], failed["input"]) == ("so far", None, "bad")
    assert failed["error"] == {
        "message": "the engine went away",
        "param": None,
        "code": "engine_gone",
    }
    summary = capsys.readouterr().err
    assert "2 stopped by the model" in summary
    assert "1 failed, first row 2: the engine went away" in summary


def test_an_address_with_a_password_is_not_copied_into_the_results(write, output):
    run(write("a"), output, EchoLLM(), settings={"engine": "http://me:secret@127.0.0.1"})
    assert results(output)[0]["settings"]["engine"].startswith("sha256:")


def test_an_output_that_cannot_hold_results_is_refused(write, tmp_path):
    input = write("a")
    for output, message in (
        (input, "is the input"),
        (tmp_path, "plain file"),
        (input / "x", "write"),
    ):
        with pytest.raises(StopwhenError, match=message):
            run(input, output, None)


def test_a_slow_row_holds_up_the_rest_only_past_a_limit():
    started, delivered = [], []

    async def work(item):
        started.append(item)
        if item == 0:
            for _ in range(3 * MAX_ROWS_AHEAD):
                await asyncio.sleep(0)
            assert len(started) == MAX_ROWS_AHEAD + 3
        return item

    asyncio.run(map_in_order(work, range(3000), delivered.append, 3))
    assert delivered == list(range(3000))


def test_a_schema_that_no_mask_can_hold_is_taken(write, output):
    schema = {"type": "array", "uniqueItems": True}
    assert run(write("a"), output, EchoLLM(), params={"json_schema": schema}) == 0


def test_a_fault_that_every_row_has_is_said_once(write, output):
    with pytest.raises(RequestError, match=r"none of its 30 rows.*--template[^\n]*$"):
        run(write(*[{"question": "a"}] * 30), output, None)


def test_a_row_that_fails_in_mid_reply_is_a_failure_and_is_tried_again(command, write, output):
    files = ("--input", write("a"), "--output", output)
    assert command(*files, scripts=[["so far", EngineError("gone")]]).exit_code == 1
    [failed] = results(output)
    assert (failed["text"], failed["error"]["message"]) == ("so far", "gone")
    assert command(*files, scripts=["whole"]).exit_code == 0
    assert results(output)[0]["text"] == "whole"


@pytest.mark.parametrize("name", ["replies.csv", "replies.TSV"])
def test_an_output_named_like_a_table_is_pointed_to_the_flag_for_one(write, tmp_path, capsys, name):
    assert run(write("a"), tmp_path / name, EchoLLM()) == 0
    assert re.search("warning: .* JSON lines.*--table", capsys.readouterr().err)
    assert results(tmp_path / name)[0]["text"] == "a"


def test_replies_that_a_rule_cut_in_the_middle_of_their_shape_are_counted_apart(
    command, write, output
):
    schema = {"json_schema": {"type": "object"}}
    choice = {"structured_outputs": {"choice": ['{"a": "b"}']}}
    prefilled = [*CHAT, {"role": "assistant", "content": '{"z": '}]
    rows = [
        {"prompt": "cut", "params": schema | {"stop": "b"}},
        {"prompt": "whole", "params": schema | {"stop_regex": "}"}},
        {"prompt": "no schema", "params": {"stop": "b"}},
        {"prompt": "too long", "params": schema | {"max_tokens": 2}},
        {"prompt": "cut", "params": choice | {"stop": "b"}},
        {"prompt": "whole", "params": choice | {"stop_regex": "}"}},
        {"messages": prefilled, "params": schema | {"stop_regex": "}"}},
    ]
    for _ in ("run", "resumed"):
        ran = command("--input", write(*rows), "--output", output, scripts=['{"a": "b"}'])
        assert {line.strip() for line in ran.stderr.splitlines() if line.startswith(" ")} == {
            "1 cut by text in the middle of the schema",
            "1 cut by text in the middle of the grammar",
            "1 cut by regex in the middle of the schema",
            "2 stopped by regex",
            "1 stopped by text",
            "1 stopped by a length limit",
        }


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.parametrize("piped", [False, True])
def test_a_full_temporary_folder_is_named(write, output, monkeypatch, rows, piped):
    input = write(*["a"] * rows)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: Path("/dev/full").open("w+b"))  # noqa: SIM115
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(input.read_bytes())))
    with pytest.raises(RequestError, match=r"temporary folder \(No space left.*TMPDIR"):
        run(Path("-") if piped else input, output, None)


def test_a_missing_temporary_folder_is_named(write, output, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(RequestError, match="temporary folder"):
        run(write("a"), output, None)
