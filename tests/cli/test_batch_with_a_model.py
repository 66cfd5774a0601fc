import json

import stopwhen as sw
from stopwhen.cli.batch import run_batch
from stopwhen.cli.replay import scan_file
from tests.conftest import MODEL


def test_each_row_stops_by_its_own_rule_and_the_results_can_be_scanned(tmp_path, capsys):
    # A line to copy, since what follows a bare "1, 2, 3, 4," is a close call.
    counting = "1, 2, 3, 4, 5, 6, 7, 8, 9\n" * 3 + "1, 2, 3, 4,"
    rows = [
        {"prompt": counting},
        {"prompt": counting, "params": {"max_tokens": 2, "n": 2}},
        {"prompt": "word " * 600},
        {"prompt": counting, "params": {"stop_when": {"type": "function", "name": "even"}}},
    ]
    input, output = tmp_path / "prompts.json", tmp_path / "replies.jsonl"
    input.write_text(json.dumps(rows))
    status = run_batch(
        input,
        output,
        open_llm=lambda: sw.AsyncLLM(MODEL, context=256),
        settings={"model": MODEL},
        params={"temperature": 0, "stop_when": {"type": "text", "text": "8", "name": "eight"}},
        raw=True,
        concurrency=4,
        functions={"even": lambda out: int(out[-1:]) % 2 == 0},
    )
    results = [json.loads(line) for line in output.read_bytes().splitlines()]
    assert status == 1
    assert [result["text"] for result in results] == [" 5, 6, 7, ", " 5", "", " 5, 6"]
    assert len(results[1]["choices"]) == 2
    assert results[2]["error"]["code"] == "context_length_exceeded"
    summary = capsys.readouterr().err
    for line in ("text 'eight'", "a length limit", "function"):
        assert f"1 stopped by {line}" in summary

    scan_file(output, sw.text("6"), field=None, lines=False, as_json=False)
    assert "Fired on 2 of 4 rows of the field 'text'" in capsys.readouterr().out
