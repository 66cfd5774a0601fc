"""A rule's JSON is refused or survives a round trip, and stops at one place at any cut."""

import json

from stopwhen.errors import RequestError, StopwhenError
from stopwhen.rules import Watcher, rule
from tests.fuzz.harness import other_cuts

TEXT = 'So {"a": [1, "}"]} it is.\n```py\nx = 1\n```\nThe answer is \\boxed{\\frac{1}{2}}. END é'
END, NUMBER = {"type": "text", "text": "END"}, {"type": "regex", "pattern": r"(?P<n>\d+)"}

SEEDS = [
    {"rule": each, "text": TEXT}
    for each in [
        [END | {"keep": True, "name": "a", "scope": "all"}, NUMBER | {"count": 2}],
        {"type": "sequence", "rules": [{"type": "json", "kind": "object"}, END]},
        {"type": "all", "rules": [{"type": "code_block", "language": "py"}, {"type": "answer"}]},
        {"type": "any", "count": 2, "rules": [NUMBER, {"type": "end"}]},
        {"type": "answer", "keep": False},
        {"type": "loop", "sensitivity": "high", "action": "stop"},
        {"type": "ban", "phrases": ["it is", "É"], "action": "stop"},
        END | {"action": "insert", "insert": "Wait", "times": 2},
        NUMBER | {"action": "retry", "retries": 2},
        {"type": "expr", "expr": 'tokens >= 3 && text.matches("a+") || int(text.trim()) % 2 == 1'},
        {"type": "require", "expr": "size(text) > 3", "every": "line", "action": "stop"},
        {"type": "function", "name": "f", "args": {"a": 1}},
    ]
]


def check(case):
    try:
        parsed = rule(case.get("rule"), functions={})
    except RequestError:
        return False
    written = json.dumps(parsed.to_json(), allow_nan=False)
    assert rule(json.loads(written), functions={}) == parsed
    if not isinstance(text := case.get("text"), str):
        return False
    whole = outcome(parsed, [text])
    for pieces in other_cuts(text):
        found = outcome(parsed, pieces)
        # An expression is asked after each piece, so its verdict depends on them.
        assert found == whole or '"expr"' in written, (pieces, found, whole)
    return whole is not None


def outcome(parsed, pieces):
    try:
        watcher = Watcher(parsed)
        text = "".join(map(watcher.feed, pieces)) + watcher.finish()
    except StopwhenError as error:
        assert error.status == 400, error
        return None
    return text, watcher.stopped_by and watcher.stopped_by.match
