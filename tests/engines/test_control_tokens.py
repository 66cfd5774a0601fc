"""Look-alikes for the control tokens in inserted text."""

import random

from stopwhen.engines.control_tokens import Disarmer

PIECES = ["<", "|", "im_end", "|>", "</", "think>", "[", "INST]", " ", "words " * 8]


def test_only_what_touches_an_insert_is_changed():
    text = "<s> a </think> <b> [INST] <s>"
    assert Disarmer(["</think>"]).disarm(text, [(8, 21)]) == "<s> a ＜/think> <b> ［INST] <s>"


def test_what_it_has_seen_before_changes_nothing():
    chance, changed = random.Random(0), 0
    for _ in range(40):
        disarmer, text, stretches = Disarmer(["</think>"]), "", []
        for _ in range(60):
            if chance.random() < 0.2:
                text = text[: max(0, len(text) - chance.randrange(150))]
                stretches[:] = [(a, min(b, len(text))) for a, b in stretches if a < len(text)]
            start, text = len(text), text + "".join(chance.choices(PIECES, k=3))
            if chance.random() < 0.5:
                stretches.append((start, len(text)))
            safe = disarmer.disarm(text, stretches)
            assert safe == Disarmer(["</think>"]).disarm(text, stretches)
            changed += safe != text
    assert changed > 500
