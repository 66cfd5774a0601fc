"""`--ban` and `--ban-file`."""

import json

import pytest

from stopwhen.cli.bans import ban_of
from stopwhen.errors import RequestError

PHRASES = ["#blessed", "as an AI, I", "café"]
DETOUR = [["We ", "delve", " in."], ["dig"], [" in."]]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def phrases(tmp_path):
    def phrases(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ban_of(None, [tmp_path / name]).to_json()["phrases"]

    return phrases


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "café\nas an AI, I\n#blessed"),
        ("a.txt", "\ufeffcafé \r\n\r\n \t\r\n  as an AI, I\r\n\ufeff#blessed\r\ncafé\r\n"),
        ("a.txt", "café\ras an AI, I\r#blessed\r".encode("utf-16")),
        ("a.txt", "café\nas an AI, I\n#blessed\n".encode("cp1252")),
        ("a", '"café"\n“as an AI, I”\n"#blessed",\n'),
        ("a.csv", 'café,\n"as an AI, I",\n,\n#blessed,\n'),
        ("a.csv", "café;\nas an AI, I;\n#blessed;\n"),
        ("a.json", json.dumps(PHRASES)),
        ("a.txt", json.dumps(PHRASES, indent=2)),
    ],
)
def test_a_file_is_read_as_people_save_it(phrases, name, content):
    assert phrases(name, content) == PHRASES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n", "no phrases"),
        ("a.json", '[["delve", 0.03]]', "not a JSON array of strings"),
        ("a.csv", "delve\nfoster,12\n", "line 2 has 2 cells"),
        ("a.csv", "delve;12\nfoster;3\n", "line 1 has 2 cells"),
        ("a.docx", b"PK\x03\x04", "zip archive"),
        ("a.txt", "ok\n" + "word " * 999, "'word word.*MAX_PHRASE_LENGTH"),
        ("a.txt", "\n".join(map(str, range(99_000))), "MAX_PHRASES"),
    ],
    ids=range(7),
)
def test_a_file_that_would_ban_the_wrong_things_is_refused(phrases, name, content, message):
    with pytest.raises(RequestError, match=f"^--ban-file: .*{message}"):
        phrases(name, content)


def test_a_missing_file_and_an_empty_phrase_are_named(tmp_path):
    with pytest.raises(RequestError, match=r"absent\.txt: it cannot be read"):
        ban_of(None, [tmp_path / "absent.txt"])
    with pytest.raises(RequestError, match=r"^--ban: '' must be"):
        ban_of([" "], None)


def test_a_single_run_shows_the_reply_without_the_phrase_and_then_the_actions(command):
    result = command("Hi", "--ban", "tapestry", "--ban", "Delve", scripts=DETOUR)
    assert result.stdout == "We dig in.\n"
    assert "actions: retry by ban 1" in result.stderr


def test_ten_thousand_phrases_hold_for_every_row_and_are_part_of_its_settings(command, tmp_path):
    listed = ["delve", *(f"phrase number {number}" for number in range(9_999))]
    (tmp_path / "bans.txt").write_text("\n".join(listed))
    own = {"stop_when": {"type": "text", "text": "."}}
    (tmp_path / "in.jsonl").write_text(json.dumps({"prompt": "Hi", "params": own}))
    flags = ("--input", "in.jsonl", "--output", "out.jsonl", "--ban-file", "bans.txt")

    assert "Actions: retry by ban 1." in command(*flags, scripts=DETOUR).stderr
    result = json.loads((tmp_path / "out.jsonl").read_text())
    assert result["text"] == "We dig in"
    assert [(each["rule"], each["action"]) for each in result["actions"]] == [("ban", "retry")]
    assert result["settings"]["ban"].startswith("sha256:")

    (tmp_path / "bans.txt").write_text("\r\n".join(reversed(listed)))
    assert command(*flags).exit_code == 0
    with pytest.raises(RequestError, match="ban was"):
        command(*flags, "--ban", "another")
