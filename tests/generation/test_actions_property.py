"""What holds for any rules that act, over models with random tokens."""

import random
import re
from dataclasses import replace

import pytest

import stopwhen as sw
from stopwhen.generation.replies import join
from tests.generation.toy import babbler

MARK = "#"  # No model writes it, so it shows what was inserted.
PATTERNS = ["a+b", r"\bb\w", "é", r"B[ .]\n?a", r"a(?=\.)", r"(?m)^ ", r"\w\w\w\w"]


def random_rules(rng):
    """Some rules, and a pattern for each text that they keep out of the reply."""
    rules, faults = [], []
    for _ in range(rng.randint(1, 3)):
        phrase = "".join(rng.choices("ab é", k=rng.randint(1, 3))).strip() or "b"
        retries = rng.choice([None, None, 0, 3])
        match rng.randrange(8):
            case 0 | 1:
                rules.append(sw.ban(phrase, retries=retries))
                faults.append(rf"(?i)(?<!\w){re.escape(phrase).replace(' ', ' +')}(?!\w)")
            case 2:
                faults.append(pattern := rng.choice(PATTERNS))
                rules.append(sw.regex(pattern, action="retry", retries=retries))
            case 3:
                rules.append(sw.text(phrase, action="retry", retries=retries))
                faults.append(re.escape(phrase))
            case 4:
                every = rng.choice(["line", "end"])
                rules.append(sw.require(lambda text: "B." not in text, every=every))
                faults.append(r"B\.")
            case 5:
                keep = rng.random() < 0.5
                rules.append(sw.regex(rng.choice(PATTERNS), insert=MARK * 2, keep=keep, times=3))
            case 6:
                rules.append(sw.end(insert=MARK, times=rng.randint(1, 2)))
            case 7:
                rules.append(sw.text("".join(rng.choices("abAB .", k=3))))
    return rules, faults


@pytest.mark.parametrize("remote", [False, True], ids=["embedded", "remote"])
@pytest.mark.parametrize("seed", range(6))
def test_any_rules_over_any_tokens(seed, remote):
    rng = random.Random(seed)
    toy, acted, untouched = babbler(rng), 0, 0
    with toy.llm(remote=remote) as llm:
        for case in range(25):
            rules, faults = random_rules(rng)
            params = {"max_tokens": 60, "seed": case, "temperature": rng.choice([0, 0, 1])}
            params |= rng.choice([{}, {"logprobs": True}, {"start": "A"}])
            prompt, start = f"{case}?", params.get("start", "")
            chunks = list(llm.complete(prompt, stop_when=rules, stream=True, **params))
            reply = llm.complete(prompt, stop_when=rules, **params).choices[0]
            about = (rules, params, reply)

            assert join(chunks) == [reply], about
            # A reply that has run out of retries may have been cut in the middle of a word.
            last = len(reply.text) - bool(reply.stopped_by and reply.finish_reason == "length")
            for fault in faults:
                ends = [each.end() for each in re.finditer(fault, reply.text)]
                assert not [end for end in ends if len(start) < end <= last], about

            stopped = reply.finish_reason == "stop" and reply.stopped_by  # It may cut a token.
            spelt = toy.spell(reply.token_ids)
            if start:  # The first token may spell the end of it too.
                assert stopped or reply.text in (spelt, start + spelt), about
            else:
                assert spelt.startswith(reply.text) if stopped else spelt == reply.text, about
            if "logprobs" in params:
                assert [each.id for each in reply.logprobs] == reply.token_ids, about
                scored = b"".join(each.bytes for each in reply.logprobs).decode(errors="ignore")
                assert stopped or scored == reply.text, about

            inserts = [each for each in reply.actions if each.action == "insert"]
            marked = {at for each in inserts for at in range(each.start, each.end)}
            assert marked == {at for at, each in enumerate(reply.text) if each == MARK}, about
            assert all(0 <= each.start <= each.end <= len(reply.text) for each in reply.actions)

            acted += bool(reply.actions)
            if not (reply.actions or reply.stopped_by):
                untouched += 1
                plain = llm.complete(prompt, **params).choices[0]
                assert replace(reply, actions=[]) == plain, about
    assert acted >= 5 and untouched >= 1
