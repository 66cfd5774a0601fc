"""A stencil gives the steps that parsing would, whatever comes between the events that fit it."""

import json
import random
from types import SimpleNamespace

from stopwhen.engines.protocol import PromptInfo, Request
from stopwhen.engines.remote import steps
from stopwhen.engines.remote.dialects import DIALECTS
from stopwhen.engines.remote.faults import Faults
from stopwhen.engines.remote.filters import StepFilter
from stopwhen.engines.remote.server import Server
from stopwhen.errors import StopwhenError

TEXTS = [*[" a", "é", "100%", "]"] * 9, "", "\n", '"', "\\", '"content":"', "\u2028", "😀"]


def stream(seed):
    chance, count = random.Random(seed), 0
    has_ids, has_usage, is_chat, is_ascii, is_tight = (chance.random() < 0.6 for _ in range(5))
    for _ in range(60):
        oddity, text = chance.randrange(70), chance.choice(TEXTS)
        tokens = 2 if oddity == 0 else 1
        count += tokens
        choice = {"delta": {"content": text}} if is_chat else {"text": text}
        choice["finish_reason"] = "stop" if oddity == 1 else None
        if has_ids:
            choice["token_ids"] = [chance.randrange(2000) for _ in range(tokens)]
        chunk = {"id": "5%d", "choices": [choice], "tier": "b" if oddity == 2 else "a%"}
        if has_usage:
            prompt, shown = 9 + (oddity == 3), count + (oddity == 4)
            chunk["usage"] = {"prompt_tokens": prompt, "completion_tokens": shown}
            chunk["usage"]["total_tokens"] = prompt + shown
        separators = (",", ":") if is_tight else None
        event = json.dumps(chunk, ensure_ascii=is_ascii, separators=separators).encode()
        yield event.replace(b" a", chance.choice([b"\xff", b"\t"])) if oddity == 5 else event


def read(events):
    server = Server(SimpleNamespace(faults=Faults("here", [])), DIALECTS["vllm"], "", {})
    reader = steps.ChunkReader(server, Request("", {}), StepFilter(), PromptInfo(0))
    try:
        for event in events:
            yield reader.read(event), reader.went_on
    except StopwhenError as error:
        yield str(error)


def test_it_changes_nothing_and_spares_many_events_their_parsing(monkeypatch):
    parsed, parse = [], steps.ChunkReader._parse
    monkeypatch.setattr(
        steps.ChunkReader, "_parse", lambda *given: parsed.append(1) or parse(*given)
    )
    quick = [list(read(stream(seed))) for seed in range(300)]
    assert len(parsed) < 0.8 * sum(map(len, quick))
    monkeypatch.setattr(steps, "_STENCIL_TRIES", 0)
    assert quick == [list(read(stream(seed))) for seed in range(300)]
