"""Prompts that are made of a row's columns."""

import json
import random

import pytest

from stopwhen.cli.batch.template import Template
from stopwhen.cli.records import Record
from stopwhen.errors import RequestError
from tests.cli.echo_llm import EchoLLM, run

ROW = {"q": "Q", "answer": "GOLD", "Product Name": "P", "price ($)": "007", "A": "up", "a": "low"}


@pytest.fixture
def prompts(tmp_path):
    def prompts(name, content, template):
        (tmp_path / name).write_text(content, "utf-8")
        llm = EchoLLM()
        run(tmp_path / name, tmp_path / "out.jsonl", llm, template=template)
        return [prompt for _, prompt, _ in llm.calls]

    return prompts


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("{q} and {q}", "Q and Q"),
        ("{Product Name} {product_name} { PRODUCT name }", "P P P"),
        ("{price ($)} {A} {a}", "007 up low"),
        (r"{q} Use \boxed{}.", r"Q Use \boxed{}."),
        (r"{q} Use \boxed{{}}.", r"Q Use \boxed{}."),
        (r"{q} \boxed{answer} \boxed{{answer}}", r"Q \boxed{answer} \boxed{answer}"),
        (r"{q} \boxed{\frac{a}{2}}", r"Q \boxed{\frac{a}{2}}"),
        (r"\boxed{{{answer}}}", r"\boxed{GOLD}"),
        (r"Q:\n{q}", r"Q:\nQ"),
        ('{q} {"a": {"b": 1}} {...} { } {\n', 'Q {"a": {"b": 1}} {...} { } {\n'),
        ('{"a": {"b": {q}}}', '{"a": {"b": Q}}'),
        ('{{"a": {{"b": {q}}}}}', '{"a": {"b": Q}}'),
    ],
)
def test_names_are_filled_in_and_other_braces_are_text(template, prompt):
    assert Template(template).fill(Record(1, 1, ROW)) == prompt


def test_a_template_for_str_format_means_the_same():
    chance = random.Random(0)
    for _ in range(500):
        text = "{q}" + "".join(chance.choices(["{{", "}}", "{q}", "{answer}", "x", " ", '"'], k=8))
        assert Template(text).fill(Record(1, 1, ROW)) == text.format(**ROW)


def test_values_stay_text_and_empty_ones_are_pointed_out(prompts, capsys):
    table = 'a,b\n007,{b}\n1e3,"{{ \\1 $x }}"\nNA, \n'
    assert prompts("in.csv", table, "{a}|{b}") == ["007|{b}", "1e3|{{ \\1 $x }}", "NA| "]
    assert "is empty: 'b' 1." in capsys.readouterr().err


def test_values_that_are_not_text_are_spelt_as_json(prompts):
    row = json.dumps({"a": ["é", 1], "b": None, "c": True, "d": 0})
    assert prompts("in.jsonl", row, "{a}|{b}|{c}|{d}") == ['["é", 1]||true|0']


def test_the_header_is_found_by_the_templates_columns(prompts, capsys):
    table = "Reviews;;\n\ntone;product;Start\nwarm;tea;x\n"
    assert prompts("in.csv", table, "{tone} {product} {start}") == ["warm tea x"]
    said = capsys.readouterr().err
    assert "The first prompt: warm tea x" in said and "not sent" not in said


def test_a_note_above_the_header_may_have_one_of_the_names(prompts):
    table = "Tone,any\n\ntone,product\nwarm,tea\n"
    assert prompts("in.csv", table, "{tone} {product}") == ["warm tea"]


def test_a_column_that_the_template_names_is_only_text(prompts):
    table = "params,messages,prompt\n7B,none,Hi\n"
    assert prompts("in.csv", table, "{params} {messages} {prompt}") == ["7B none Hi"]


def test_a_line_of_text_is_the_column_prompt(prompts):
    with pytest.raises(RequestError, match=r"For the whole row, write \{prompt\}"):
        prompts("in.txt", "one\ntwo\n", "Say {word}.")
    assert prompts("in.txt", "one\ntwo\n", "Say {Prompt}.") == ["Say one.", "Say two."]


@pytest.mark.parametrize(
    ("content", "template", "message"),
    [
        ("a,b\n1,2\n3,4\n", "{a} {tone} {c}", "named 'tone' and one named 'c'; it has 'a', 'b'"),
        ("id,kind\n1,question\n2,other\n", "{question}", "it has 'id', 'kind'"),
        ("kind,ask\nquestion,Is it?\nother,No\n", "{question}", "it has 'kind', 'ask'"),
        ("a,b\n1,2\n", "{a.__class__}", "named 'a.__class__'"),
        ("a,b\n1,2\n", "{a:>9}", "named 'a:>9'"),
        ("a,b\n1,2\n,4\n", "{a}", r"row 2 \(line 3\): there is nothing in 'a'"),
        ("a,b\n1,2\n", "{{a}}", "names no column"),
        ("a,b\n1,2\n", "", "names no column"),
    ],
)
def test_a_fault_is_named_before_anything_runs(prompts, tmp_path, content, template, message):
    with pytest.raises(RequestError, match=message):
        prompts("in.csv", content, template)
    assert not (tmp_path / "out.jsonl").exists()


def test_a_column_that_only_a_late_row_lacks_is_named_too(prompts):
    with pytest.raises(RequestError, match=r"row 301: .* named 'a'"):
        prompts("in.jsonl", '{"a": 1}\n' * 300 + '{"b": 1}\n', "{a}")


def test_a_run_does_not_resume_under_another_template(prompts):
    prompts("in.csv", "a\n1\n", "{a}?")
    with pytest.raises(RequestError, match="template was"):
        prompts("in.csv", "a\n1\n", "{a}!")


@pytest.mark.parametrize(("template", "prompt"), [("@t.txt", "Say\nhi"), ("@{a}", "@hi")])
def test_a_template_can_be_a_file(command, tmp_path, monkeypatch, template, prompt):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.txt").write_bytes("Say\r\n{a}\r\n".encode("utf-16"))
    (tmp_path / "in.csv").write_text("a\nhi\n")
    ran = command("--input", "in.csv", "--output", "out.jsonl", "--template", template, "--raw")
    assert ran.engine.requests[0].prompt == prompt
