"""The table that a batch run writes for a spreadsheet."""

import codecs
import csv
import json
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from stopwhen.cli.limits import MAX_CELL_LENGTH
from stopwhen.errors import RequestError, StopwhenError
from tests.cli.echo_llm import EchoLLM, run
from tests.engines.remote import upstream
from tests.serving import eventually

EVALUATION = (
    "run --input questions.csv --template '{question} End with \"Answer: ...\"' --stop-when answer "
    "--n 40 --vote --output replies.jsonl --table answers.csv"
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(name="t.csv", **dialect):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def tabulate(content, llm=None, name="in.jsonl", table="t.csv", **options):
    if not isinstance(content, str):
        content = "".join(json.dumps(row) + "\n" for row in content)
    Path(name).write_text(content, "utf-8")
    return run(Path(name), Path("out.jsonl"), llm or EchoLLM(), table=Path(table), **options)


def test_it_has_every_column_of_the_input_and_then_the_reply():
    text = 'Café, "two"\nlines. Answer: 12'
    tabulate([{"id": "007", "prompt": text}, {"prompt": "bad", "tags": ["é"]}], EchoLLM("bad"))
    assert cells() == [
        ["id", "prompt", "tags", "text", "answer", "ending"],
        ["007", text, "", text, "12", "stopped by the model"],
        ["", "bad", '["é"]', "so far", "", "failed: the engine went away"],
    ]
    assert Path("t.csv").read_bytes().startswith(codecs.BOM_UTF8)


def test_the_inputs_own_columns_keep_their_names_and_values():
    tabulate("prompt,Answer,text,model_text\nAnswer: 1,2,3,4\n", name="in.csv")
    header, row = cells()
    assert header[1:] == [
        *("Answer", "text", "model_text"),
        *("model_model_text", "model_answer", "ending"),
    ]
    assert row[1:6] == ["2", "3", "4", "Answer: 1", "1"]


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-1+1", "@SUM(1)", " =1", "\n=1", "\tx", "\rx", "＝1", "- a list"]
)
def test_no_cell_becomes_a_formula(text):
    tabulate([{"prompt": text, text: text}])
    header, row = cells()
    assert header[1] == row[0] == row[1] == row[2] == f"'{text}"
    assert not row[3].startswith(("=", "+", "-", "@", "＝"))


@pytest.mark.parametrize("text", ["-5", "+3.25", "-1,200", "-1e-9", "-5%", "a=1"])
def test_a_signed_number_stays_a_number(text):
    tabulate([text])
    assert cells()[1][:2] == [text, text]


def test_what_a_spreadsheet_cannot_hold_is_replaced_or_cut(capsys):
    tabulate([{"prompt": "😀" * 20_000, "odd": "a\0\ud800"}])
    prompt, odd, *_ = cells()[1]
    assert odd == "a\ufffd\ufffd"
    assert prompt.endswith("😀 [...]") and len(prompt.encode("utf-16-le")) <= 2 * MAX_CELL_LENGTH
    assert "whole in the results" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "table", "used"), [(";", "t.csv", ";"), ("\t", "t.csv", ","), (";", "t.tsv", "\t")]
)
def test_semicolons_come_back_as_semicolons(given, table, used):
    tabulate(f"id{given}prompt\n1{given}a\n", name="in.csv", table=table)
    assert cells(table, delimiter=used)[1][:3] == ["1", "a", "a"]


def test_it_is_whole_after_a_resume_and_can_be_asked_for_afterwards():
    tabulate(["a", "bad", "c"], EchoLLM("bad"))
    tabulate(["a", "bad", "c", "d"])
    assert [row[1] for row in cells()] == ["text", "a", "bad", "c", "d"]
    run(Path("in.jsonl"), Path("out.jsonl"), None, table=Path("later/t.csv"))
    assert cells("later/t.csv") == cells()


def test_the_answer_is_what_a_vote_would_count(command):
    rows = [
        {"prompt": "a", "params": {"stop_regex": r"is (\w+)\."}},
        {"prompt": "a", "params": {"max_tokens": 3}},
        {"prompt": "a"},
    ]
    Path("in.json").write_text(json.dumps(rows))
    files = ("--input", "in.json", "--output", "out.jsonl", "--table", "t.csv")
    command(*files, scripts=["It is blue. **Answer:** 42"])
    assert [row[-2:] for row in cells()[1:]] == [
        ["blue", "stopped by regex"],
        ["", "stopped by a length limit"],
        ["42", "stopped by the model"],
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("in.csv", "is the input"),
        ("linked.csv", "is the input"),
        ("new/../in.csv", "is the input"),
        ("./out.jsonl", "is the output"),
        ("t.xlsx", "ends in .csv"),
        (".", "ends in .csv"),
        ("in.csv/t.csv", "cannot be written"),
    ],
)
def test_a_table_that_would_do_harm_is_refused_before_anything_runs(table, message):
    Path("in.csv").write_text("prompt\na\n")
    os.link("in.csv", "linked.csv")
    with pytest.raises(RequestError, match=message):
        run(Path("in.csv"), Path("out.jsonl"), None, table=Path(table))
    assert Path("in.csv").read_text() == "prompt\na\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_table_that_cannot_be_written_costs_no_reply():
    with pytest.raises(StopwhenError, match=r"the table to /dev/full.*replies are safe"):
        tabulate(["a"], table="/dev/full")
    assert run(Path("in.jsonl"), Path("out.jsonl"), None) == 0


def test_an_evaluation_runs_as_the_manual_has_it_and_resumes_when_killed():
    numbers = range(1, 31)
    Path("questions.csv").write_text(
        "id,question\n" + "".join(f'{n},"What is {n} times 1,000?"\n' for n in numbers)
    )
    killed = threading.Event()

    def reply(body):
        [message] = body["messages"]
        assert message["content"].endswith('1,000? End with "Answer: ..."')
        number = int(message["content"].split()[2])
        if number > 10 and not killed.is_set():
            return upstream.HANG
        return upstream.says("**Answer:** ", f"{number},000", "\n\n", "Also, the answer is 0.")

    def lines():
        return Path("replies.jsonl").read_bytes().splitlines()

    with upstream.scripted() as server:
        server.script = [reply]
        command = [sys.executable, "-m", "stopwhen", *shlex.split(EVALUATION)]
        environment = os.environ | {"STOPWHEN_ENGINE": server.url, "STOPWHEN_PARALLEL": "8"}
        Path("replies.jsonl").touch()
        with subprocess.Popen(command, env=environment) as first:
            try:
                eventually(lambda: len(lines()) == 10 or first.poll() is not None)
            finally:
                first.kill()
        killed.set()
        kept = lines()
        second = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert second.returncode == 0, second.stderr
    assert "Resuming: 10 of 30" in second.stderr and "Votes: settled 30." in second.stderr
    assert lines()[:10] == kept
    assert [list(json.loads(line)["vote"]["counts"].values()) for line in lines()] == [[4]] * 30
    header, *rows = cells("answers.csv")
    assert header == ["id", "question", "text", "answer", "ending"]
    assert [(row[0], row[3].replace(",", ""), row[4]) for row in rows] == [
        (str(n), f"{n}000", "stopped by answer") for n in numbers
    ]
