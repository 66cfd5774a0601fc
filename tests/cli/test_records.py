import csv
import io
import json
import random

import pytest

from stopwhen.cli.records import FileError, Record, read_records

ROWS = [
    {"id": "1", "prompt": 'Say "hi", please; now'},
    {"id": "2", "prompt": "Café – naïve…\nsecond line"},
]


@pytest.fixture
def read(tmp_path):
    def read(name, content, *, lines=True):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        records = read_records(path, ["prompt"], lines=lines, note=read.notes.append)
        return [record.value for record in records]

    read.notes = []
    return read


def table(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def jsonl(rows, **options):
    return "".join(json.dumps(row, ensure_ascii=False, **options) + "\n" for row in rows)


FORMS = {
    "a.jsonl": jsonl(ROWS),
    "lines.json": jsonl(ROWS),
    "jq.jsonl": jsonl(ROWS, indent=2),
    "array.jsonl": jsonl([ROWS]),
    "indented.JSON": jsonl([ROWS], indent=2),
    "wrapped.json": jsonl([{"name": "set", "data": ROWS}]),
    "gaps.jsonl": "\n" + jsonl(ROWS).replace("}\n", "}\n \n"),
    "jsonl.txt": jsonl(ROWS),
    "json": jsonl([ROWS], indent=2),
    "a.csv": table(ROWS),
    "semicolons.csv": table(ROWS, delimiter=";"),
    "sep.csv": "sep=;\n" + table(ROWS, delimiter=";"),
    "quoted.csv": table(ROWS, quoting=csv.QUOTE_ALL),
    "spaced.csv": table(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title.csv": "My prompts, May\n,\n" + table(ROWS) + ",\n\n",
    "named-title.csv": "Prompt,\n\n" + table(ROWS),
    "a.tsv": table(ROWS, delimiter="\t"),
    "excel.txt": table(ROWS, delimiter="\t"),
    "csv.txt": table(ROWS),
    "table": table(ROWS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows_in_every_encoding(read, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for end in ("\n", "\r\n", "\r"):
            assert read(name, FORMS[name].replace("\n", end).encode(encoding)) == ROWS


@pytest.mark.parametrize("separator", ",;\t|")
def test_whatever_the_csv_module_writes_is_read_back(read, separator):
    chance = random.Random(0)
    pieces = [*',;\t|" \n\\', "word", "prompt", "é", "日本", "\u2028"]
    for _ in range(200):
        columns = chance.sample(["prompt", "id", "my note"], chance.randint(1, 3))
        if "prompt" in columns and len(columns) > 1:
            rows = [
                {name: "".join(chance.choices(pieces, k=5)) + "x" for name in columns}
                for _ in range(3)
            ]
            assert read("a.csv", table(rows, delimiter=separator)) == rows


def test_in_a_table_of_one_column_commas_are_text(read):
    rows = read("a.csv", 'Prompt\nHi, you; there\n"two\nlines"\n')
    assert rows == [{"Prompt": "Hi, you; there"}, {"Prompt": "two\nlines"}]


def test_tabs_may_come_without_quoting(read):
    assert read("a.tsv", 'id\tprompt\n1\t"Hi" means?\n') == [{"id": "1", "prompt": '"Hi" means?'}]


def test_a_column_without_a_name_is_kept_where_it_has_a_value(read):
    assert read("a.csv", ",prompt,\n0,Hi,\n") == [{"column 1": "0", "prompt": "Hi"}]


def test_a_cell_may_be_long(read):
    assert read("a.csv", "id,prompt\n1," + "x" * 200_000)[0]["prompt"] == "x" * 200_000


def test_text_is_a_row_a_line_or_one_row(read):
    text = "[1] one \n\n  two\u2028three\n"
    assert read("a.txt", text) == ["[1] one", "  two\u2028three"]
    assert read("a.txt", text, lines=False) == [text]


def test_a_list_may_have_a_header_and_a_whole_text_never_does(read):
    assert read("a.txt", "Prompt\nHi, you") == [{"Prompt": "Hi, you"}]
    assert read("a.txt", "Prompt\nHi, you", lines=False) == ["Prompt\nHi, you"]


def test_an_array_inside_a_lone_row_is_not_taken_for_the_rows(read):
    assert read("a.json", '{"prompts": ["a"], "tags": ["b"]}') == ["a"]
    assert read("a.json", '{"ask": "a", "tags": ["b"]}') == [{"ask": "a", "tags": ["b"]}]


def test_numbers_that_json_lacks_become_null(read):
    rows = read("a.jsonl", '{"prompt": "a", "b": [NaN, 1e999, 1.5]}')
    assert rows == [{"prompt": "a", "b": [None, None, 1.5]}]


def test_guesses_are_reported(read):
    read("a.csv", "Title\nprompt\ncafé".encode("cp1252"))
    assert "Windows-1252" in read.notes[0]
    assert "line 2" in read.notes[1]


@pytest.mark.parametrize(
    "text", ["À côté, l’été « déjà »", "Größe, Maß, Übung", "¿Qué año? ¡Sí!", "ação", "5 m³ à 3 £"]
)
def test_western_text_is_read_as_windows_1252(read, text):
    assert read("a.txt", text.encode("cp1252")) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет, мир", "cp1251"),
        ("こんにちは", "shift_jis"),
        ("你好世界", "gbk"),
        ("안녕하세요", "cp949"),
        ("Napisz mały wiersz", "cp1250"),
        ("café au lait", "mac_roman"),
    ],
)
def test_another_code_page_is_refused_rather_than_garbled(read, text, encoding):
    with pytest.raises(FileError, match=r"line 2 .* Save it as UTF-8"):
        read("a.txt", f"first\n{text}\n".encode(encoding))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt": "b', "line 3, .* cut short"),
        ("a.jsonl", '{"prompt": "a"\n{"prompt": "b"}', "line 2, column 1"),
        ("a.jsonl", '{"prompt": "a"},\n{"prompt": "b"}', "line 1"),
        ("a.jsonl", '{"prompt": "a", "prompt": "b"}', "line 1 .* 'prompt' twice"),
        ("a.jsonl", "{'prompt': 'a'}", "double quotes"),
        ("a.json", '[\n"a",\n"b",\n]', "trailing comma"),
        ("a.json", '```json\n["a"]\n```', "fence"),
        pytest.param("a.json", "[" * 100_000, "unusable", id="deep"),
        ("a.csv", "id,prompt\n1,a\n2,b, c\n", "line 3 has 3 cells"),
        ("a.csv", 'id,prompt\n1,"a\n2,b\n', "line 2 is broken"),
        ("a.tsv", 'id\tprompt\n1\t"a\nb', "line 2 is broken"),
        ("a.csv", "prompt,prompt\na,b\n", "'prompt' twice"),
        ("a.csv", "id,prompt\n", "no rows"),
        ("a.csv", "```csv\nprompt\na\n```", "fence"),
        ("a.txt", "", "no rows"),
        ("a.txt", "é\n".encode() + b"\xe9", "line 2 is not valid UTF-8"),
        ("a.txt", b"\xe9\n" + "é".encode(), "line 1 is not valid UTF-8"),
        ("a.txt", "a\nb".encode("utf-16")[:-1], "line 2 is not valid UTF-16"),
        ("a.xlsx", b"PK\x03\x04", "save it as CSV"),
    ],
)
def test_a_broken_file_is_refused_with_the_place_and_the_cause(read, name, content, message):
    with pytest.raises(FileError, match=message):
        read(name, content)


def test_damage_of_any_kind_gives_rows_or_a_file_error(read):
    chance = random.Random(0)
    for _ in range(1500):
        name = chance.choice(list(FORMS))
        content = bytearray(FORMS[name].encode(chance.choice(["utf-8", "utf-16", "cp1252"])))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(content))
            content[at : at + chance.randint(0, 3)] = chance.choice(
                [b"\0", b'"', chance.randbytes(1)]
            )
        try:
            assert read(name, bytes(content))
        except FileError as error:
            assert str(error).isprintable()


def test_a_field_is_found_whatever_its_case_unless_that_is_ambiguous():
    assert Record(1, 1, {" Prompt": "a"}).get("prompt") == "a"
    with pytest.raises(FileError, match=r"row 2 \(line 5\) has both"):
        Record(2, 5, {"Prompt": "a", "prompt": "b"}).get("prompt")


@pytest.mark.parametrize(
    "content", ['prompt,"notes\n(optional)"\na,1\n', 'Title\nprompt;"notes\n(optional)"\na;1\n']
)
def test_a_column_name_may_be_wrapped(read, content):
    assert read("a.csv", content) == [{"prompt": "a", "notes\n(optional)": "1"}]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_header_of_a_joined_table_is_not_a_row(read, mark, quoting):
    assert read("a.csv", (mark + table(ROWS, quoting=quoting)) * 2) == ROWS * 2
    assert "Line 5 repeats the header" in read.notes[0]


def test_a_file_of_one_conversation_has_one_row(read):
    conversation = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    assert read("a.jsonl", jsonl([conversation])) == [conversation]
    rows = [{"role": "chef", "prompt": "a"}]
    assert read("a.json", jsonl([rows])) == rows


def test_a_header_may_lie_under_another_and_have_a_sentence_in_it(read):
    rows = read("survey.csv", "Q1,Q2\nprompt,What is your age?\nHi,7\n")
    assert rows == [{"prompt": "Hi", "What is your age?": "7"}]
