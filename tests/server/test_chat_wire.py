import json

import httpx

from stopwhen.formats.calls import GENERAL
from tests.scripted import ScriptedEngine
from tests.serving import serving


def test_an_event_has_one_entry_for_each_call():
    tool = {"type": "function", "function": {"name": "now"}}
    request = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    request |= {"tools": [tool], "tool_choice": "required"}
    with serving(ScriptedEngine([GENERAL.write("now", {})])) as url:
        lines = httpx.post(f"{url}/v1/chat/completions", json=request, timeout=60).iter_lines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if "{" in line]
    (entry,) = (
        call for each in events for call in each["choices"][0]["delta"].get("tool_calls", ())
    )
    assert entry["function"] == {"name": "now", "arguments": "{}"}
