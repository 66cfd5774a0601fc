import json
import random
import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from stopwhen.cli.scan import scan
from stopwhen.errors import RequestError

LOOPING = "Here is my view. " + "It is what it is, and that is that. " * 100
END = ["--stop-regex", "END"]


@pytest.fixture
def run(tmp_path):
    app = typer.Typer()
    app.command()(scan)

    def run(content, *arguments, name="saved.jsonl", status=0):
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_text(content, "utf-8")
        result = CliRunner().invoke(app, [str(tmp_path / name), *arguments], catch_exceptions=False)
        assert result.exit_code == status
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


def test_it_shows_which_rows_fire_where_and_what_is_saved(run):
    shown = run([{"text": "fine"}, {"text": "a END\nmore"}, {"text": None}], *END)
    assert shown.splitlines() == [
        "row 2: regex at 2-5 of the answer, saving 5 of 10 characters",
        "  before a ",
        "  match  END",
        "  after  \\nmore",
        "",
        "Fired on 1 of 3 rows of the field 'text': regex 1.",
        "Would have saved 5 of 14 characters (35.7%).",
        "Rows without text: 1.",
    ]


def test_a_regex_fires_where_re_finds_it(run):
    chance = random.Random(0)
    texts = ["".join(chance.choices(["a", "12", " ", ".", "é", "\n"], k=12)) for _ in range(200)]
    pattern = r"\d+\.\d+"
    report = run([{"output": text} for text in texts], "--stop-regex", pattern, "--json")
    found = [row["stopped_by"] for row in report["rows"]]
    expected = [re.search(pattern, text) for text in texts]
    assert [stop and (stop["start"], stop["end"]) for stop in found] == [
        match and match.span() for match in expected
    ]
    assert report["summary"]["fired"] == sum(map(bool, expected)) > 0


def test_text_that_had_to_be_read_to_settle_a_match_is_not_saved(run):
    [row] = run([{"text": "a z and so on"}], "--stop-regex", "a.*z", "--json")["rows"]
    assert (row["stopped_by"]["match"], row["saved"]) == ("a z", 0)


@pytest.mark.parametrize("rule", ["loop", '{"type": "loop", "action": "recover"}'])
def test_a_text_file_is_one_output(run, rule):
    [row] = run(LOOPING.replace(". ", ".\n"), "--stop-when", rule, "--json", name="a.txt")["rows"]
    assert row["stopped_by"]["rule"] == "loop"
    assert row["saved"] > len(LOOPING) / 2


def test_lines_makes_each_line_an_output(run):
    report = run("a\nb END\n", *END, "--lines", "--json", name="a.txt")
    assert (report["summary"]["rows"], report["summary"]["fired"]) == (2, 1)


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ("END", None),
        ({"prompt": "x", "Response": "END", "answer": "42"}, "response"),
        ({"Generated Text": "END"}, "generated_text"),
        ({"id": "a1", "question": "x", "gen": "END"}, "gen"),
        ({"choices": [{"message": {"content": "END"}}]}, "choices.0.message.content"),
        ({"response": {"body": {"choices": [{"text": "END"}]}}}, "response.body.choices.0.text"),
        ({"messages": [{"role": "assistant", "content": [{"text": "END"}]}]}, "messages"),
    ],
)
def test_the_field_is_found(run, row, field):
    report = run([row, row], *END, "--json")
    assert (report["field"], report["summary"]["fired"]) == (field, 2)


def test_a_field_can_be_named_by_a_path_or_as_a_column(run):
    nested = run([{"a": [{"b": "x"}, {"b": "END"}]}], *END, "--field", "a[-1].b", "--json")
    table = run("Runs\nv1.0;v2.0\nx;END", *END, "--field", "v2.0", "--json", name="a.csv")
    assert nested["summary"]["fired"] == table["summary"]["fired"] == 1


@pytest.mark.parametrize(
    ("row", "arguments", "message"),
    [
        ({"output": "a", "response": "b"}, [], "'output' or 'response'; name one with --field"),
        ({"prompt": "a", "score": 1}, [], "it has 'prompt', 'score'; name one"),
        ({"text": "a"}, ["--field", "txt"], "'txt'.* it has 'text'"),
    ],
)
def test_a_field_that_is_ambiguous_or_absent_is_not_guessed(run, row, arguments, message):
    with pytest.raises(RequestError, match=rf"saved\.jsonl: .*{message}"):
        run([row], *END, *arguments)


@pytest.mark.parametrize(
    "row", [{"text": "<think>a END</think>\n\nthe END"}, {"reasoning": "a END", "text": "the END"}]
)
def test_thinking_is_read_only_by_rules_whose_scope_says_so(run, row):
    rule = '{"type": "text", "text": "END", "scope": "all"}'
    stops = [
        run([row], *how, "--json")["rows"][0]["stopped_by"] for how in (END, ["--stop-when", rule])
    ]
    assert [(stop["scope"], stop["start"]) for stop in stops] == [("answer", 4), ("reasoning", 2)]


def test_a_function_that_fails_on_a_row_fails_that_row_alone(run, tmp_path):
    (tmp_path / "stops.py").write_text(
        "from stopwhen.rules import stop_function\n"
        "@stop_function\n"
        "async def small(out): return 10 / int(out) < 1 and out.prompt == 'count'\n"
    )
    rule = ["--stop-when", '{"type": "function", "name": "small"}']
    rows = [{"text": "0"}, {"text": "1234", "prompt": "count"}]
    report = run(rows, *rule, "--functions", str(tmp_path / "stops.py"), "--json", status=1)
    assert "ZeroDivisionError" in report["rows"][0]["error"]
    assert report["rows"][1]["saved"] == 2


def test_saved_text_is_neither_markup_nor_a_command_to_the_terminal(run):
    shown = run([{"text": "[/bold] :smile: \x1b[2J\x9b\r\u202e\ud800 END"}], *END)
    assert r"[/bold] :smile: \x1b[2J\x9b\r\u202e\ud800" in shown


def test_a_rule_is_required(run):
    assert run([{"text": "a"}], status=2) == ""


def test_it_reads_a_pipe_and_prints_in_an_ascii_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    program = "import typer; from stopwhen.cli.scan import scan; typer.run(scan)"
    command = [sys.executable, "-c", program, "-", *END]
    shown = subprocess.check_output(command, input='{"text": "é END"}\n'.encode("utf-16"))
    assert rb"before \xe9" in shown


def test_a_long_output_meets_no_limit_that_it_would_not_meet_live(run):
    output = "".join(random.Random(0).choices("ab ", k=20_000)) + "a" * 25 + "X"
    report = run([{"text": output}], "--stop-regex", "a[ab ]{24}X", "--json")
    assert report["rows"][0]["stopped_by"]["end"] == len(output)


def test_a_faulty_pattern_is_named_by_its_flag(run):
    with pytest.raises(RequestError, match=r"^--stop-regex: "):
        run([{"text": "a"}], "--stop-regex", "(")


def test_an_output_whose_prompt_opened_the_thinking_begins_in_it(run):
    shown = run([{"prompt": "Hi<think>\n", "text": "END?\n</think>\n\nSo END."}], *END)
    assert shown.splitlines()[:3] == [
        "row 1: regex at 3-6 of the answer, saving 1 of 11 characters",
        "  before So ",
        "  match  END",
    ]


def test_a_ban_is_reported_with_what_it_would_do(run):
    shown = run([{"text": "Let us delve into it."}, {"text": "Fine."}], "--ban", "DELVE")
    assert shown.splitlines() == [
        "row 1: ban at 7-12 of the answer, would retry",
        "  before Let us ",
        "  match  delve",
        "  after   into it.",
        "",
        "Fired on 1 of 2 rows of the field 'text': ban 1.",
        "Actions: retry 1. A row is read only as far as its first.",
        "Would have saved 0 of 26 characters (0.0%).",
    ]


@pytest.mark.parametrize(
    ("rule", "action", "match", "saved"),
    [
        ({"type": "regex", "pattern": r"\d", "action": "retry"}, "retry", "7", 0),
        ({"type": "text", "text": "7", "insert": "!"}, "insert", "7", 0),
        (
            {"type": "text", "text": "So", "scope": "reasoning", "action": "answer"},
            "answer",
            "So",
            7,
        ),
        ({"type": "end", "insert": "More"}, "insert", "", 0),
        ({"type": "end", "insert": "Wait", "scope": "reasoning"}, "insert", "", 0),
        ({"type": "require", "expr": "text.contains('8')"}, "retry", "It is 7.\nYes.", 0),
        ({"type": "require", "expr": "size(text) < 10", "every": "line"}, "retry", "Yes.", 0),
        ({"type": "text", "text": "7"}, "stop", "7", 6),
    ],
)
def test_a_rule_that_acts_is_reported_at_its_first_match(run, rule, action, match, saved):
    row = {"reasoning": "So, maybe", "text": "It is 7.\nYes."}
    report = run([row], "--stop-when", json.dumps(rule), "--json")
    [found] = report["rows"]
    assert (found["action"], found["stopped_by"]["match"], found["saved"]) == (action, match, saved)
    assert report["summary"]["actions"] == {action: 1}


def test_a_validator_is_asked_about_the_answer_and_not_before_it(run):
    rule = {"type": "require", "expr": "text.contains('7')"}
    assert "Fired on 0 of 1" in run([{"text": "It is 7."}], "--stop-when", json.dumps(rule))


def test_a_reply_that_ran_out_of_tokens_was_not_ended_by_the_model(run):
    rows = [{"text": "a", "finish_reason": reason} for reason in ("length", "stop")]
    report = run(rows, "--stop-when", '{"type": "end", "insert": "More"}', "--json")
    assert [row["action"] for row in report["rows"]] == [None, "insert"]
