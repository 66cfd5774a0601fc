"""`loop` stops text that adds nothing new, and lets repetitive but healthy text through."""

import base64
import itertools
import json
import random
import re
import statistics
import string
import tracemalloc

import pytest

from benchmarks.loops.structured import structured_texts
from stopwhen.errors import RequestError
from stopwhen.rules import Watcher, loop, rule
from stopwhen.rules.loop.limits import MAX_LOOP_HELD, MAX_LOOP_PERIOD

OPENING = "Here is what I found when I looked into your question.\n"
HAN = [chr(code) for code in range(0x4E00, 0x4E00 + 1500)]


def prose(length, seed=0, alphabet=string.ascii_lowercase, space=" ", stop=". ", vocabulary=3000):
    """Whole sentences of made-up words, with the uneven frequencies that real words have."""
    chance = random.Random(seed)
    sizes = (3, 9) if space else (1, 3)
    words = ["".join(chance.choices(alphabet, k=chance.randint(*sizes))) for _ in range(vocabulary)]
    frequencies = list(itertools.accumulate(1 / rank for rank in range(3, vocabulary + 3)))
    text = ""
    while len(text) < length:
        sentence = chance.choices(words, cum_weights=frequencies, k=chance.randint(6, 16))
        text += space.join(sentence).capitalize() + stop
    return text


def watch(text, size=4, **options):
    """The text that is released, and what stopped it."""
    watcher = Watcher(loop(**options))
    released = "".join(watcher.feed(text[at : at + size]) for at in range(0, len(text), size))
    return released + watcher.finish(), watcher.stopped_by


def numbered(line, numbers=range(1, 200)):
    return "".join(line.format(number) for number in numbers)


def drifting(seed=0):
    chance = random.Random(seed)
    subjects = ["The garden", "The old house", "The village", "The river"]
    qualities = ["peace and quiet", "beauty and wonder", "hope and joy"]
    return "".join(
        f"{chance.choice(subjects)} was a place of {chance.choice(qualities)}, and "
        f"{chance.choice(['she', 'everyone', 'the boy'])} loved it very much. "
        for _ in range(80)
    )


def encoded(zeros, encode=base64.b64encode):
    """Encoded data with a blank area in its middle."""
    noise = random.Random(0).randbytes
    return encode(noise(300) + bytes(zeros) + noise(300)).decode()


def padded_table(width, columns):
    cells = iter(prose(100 * columns).split())
    header, *rows = (
        "| " + " | ".join(next(cells).ljust(width) for _ in range(columns)) + " |\n"
        for _ in range(6)
    )
    return header + "|" + ("-" * (width + 2) + "|") * columns + "\n" + "".join(rows)


COPIES = {
    "a sentence": "I am sorry, but I cannot help with that. ",
    "a line": "- check the cable\n",
    "two paragraphs": "First, open the lid. Then wait.\n\nNext, close the lid. Then look.\n\n",
    "a word": "very ",
    "code": "    total = add(total, item)\n    items.append(item)\n",
    "92 lines": "".join(f"{prose(1, seed, vocabulary=50).strip()}\n" for seed in range(92)),
    "8,000 characters": prose(8_000),
    "Chinese": "我不知道该怎么回答这个问题。",
    "Japanese": "申し訳ありませんが、よくわかりません。",
    "Korean": "죄송하지만 잘 모르겠습니다. ",
    "Russian": "Я не знаю, что на это ответить. ",
    "Arabic": "لا أعرف كيف أجيب عن هذا السؤال. ",
    "Hindi": "मुझे इस सवाल का जवाब नहीं पता। ",
    "Thai": "ฉันไม่รู้ว่าจะตอบอย่างไร ",
}

LOOPS = {
    "numbered lines": numbered("{}. Check that the cable is plugged in.\n"),
    "a number twice": numbered("Step {0}: take result {0} and carry on.\n"),
    "steps of five": numbered("In {}, the town grew again.\n", range(1900, 2900, 5)),
    "a numbered pair": "".join(f"{n}. Turn {('left', 'right')[n % 2]}\n" for n in range(1, 200)),
    "numbered Chinese": numbered("第{}步：检查电源是否已经接通。\n"),
    "numbered JSON": "[" + numbered('{{"id": {}, "status": "pending"}}, '),
    "endless counting": numbered("{}, ", range(1, 2000)),
    "drifting": drifting(),
    "drifting Chinese": "".join(
        "{}是一个{}的地方，{}都非常喜欢那里。".format(*map(random.Random(seed).choice, choices))
        for seed in range(150)
        for choices in [(["花园", "老房子", "村庄"], ["安静", "美丽", "快乐"], ["大家", "孩子们"])]
    ),
    "numbered code": numbered("    button_{0} = Button(window, text='{0}')\n"),
    "numbers that rise together": "".join(f"dish{n}, {n * 10}\n" for n in range(1, 400)),
    "a stutter that changes its word": " ".join(
        f"{word} {word} {word} {word}ISM {word}ISM" for word in prose(900).upper().split()
    ),
    "an endless divider": "| Name | Age |\n|" + "-" * 1100,
    "endless empty rows": "| Name | Age |\n" + "|      |     |\n" * 100,
    "an endless run in base64": encoded(9000).partition("A" * 9000)[0] + "A" * 9000,
    "zeros in a value": '{"price": 1' + "0" * 1000,
    "any digits in a value": '{"id": ' + "".join(random.Random(0).choices(string.digits, k=3000)),
    "a phrase in a value": '{"summary": "It is good' + " and very good" * 100,
    "blank lines": "\n" * 1000,
    "one emoji": "🎉" * 1000,
}

CHORUS = (
    "Carry me over, carry me home,\nOver the water and over the foam,\n"
    "Carry me over, wherever I roam,\nCarry me, carry me, carry me home.\n\n"
)
MODULE = prose(2_500, seed=3, stop=";\n")

HEALTHY = {
    **dict(structured_texts()),
    "dot leaders": "".join(
        f"{prose(1, page, vocabulary=50)[:20]:.<90}{page * 7}\n" for page in range(30)
    ),
    "a billion": "It comes to 1,000,000,000, or maybe 1,000,000,000,000.",
    "a googol": "A googol is 10" + ",000" * 33 + ". " + prose(600),
    "a divider row": "|" + "------------------------|" * 12 + "\n",
    "a narrow divider row": "|" + "---|" * 30 + "\n",
    "base64": base64.b64encode(random.Random(0).randbytes(6000) + bytes(90)).decode(),
    **{f"a divider of {mark}": mark * (900 // len(mark)) for mark in ("-", "=", "_", "─", "* ")},
    "wide cells": padded_table(width=800, columns=3),
    "many columns": padded_table(width=40, columns=40),
    "a form to fill in": "| Name | Date | Signature |\n" + "|        |        |        |\n" * 20,
    "a run in base64": encoded(4096),
    "a run in wrapped base64": encoded(4096, base64.encodebytes),
    "a run in hexadecimal": encoded(2048, base64.b16encode),
    "one colour in base64": base64.b64encode(
        random.Random(0).randbytes(99) + b"\x10\x80\xf0\xff" * 900
    ).decode(),
    "ten buttons": numbered(
        'button_{0} = Button(window, text="{0}", padx=40, pady=20, command=lambda: press({0}))\n'
        "button_{0}.grid(row={0}, column=0, sticky=tk.W + tk.E + tk.N + tk.S)\n\n",
        range(1, 11),
    ),
    "40 emoji": "🎉" * 40,
    "40 joined emoji": "👨‍👩‍👧‍👦" * 40,
    "a thousand digits": "3." + "".join(random.Random(0).choices(string.digits, k=1000)),
    "an empty board": json.dumps([[0] * 9] * 9).replace("], ", "],\n"),
    "a song": "".join(prose(250, verse, stop="\n") + "\n" + CHORUS for verse in range(4)),
    "a last chorus": "".join(
        prose(250, verse, stop="\n") + "\nChorus:\n" + CHORUS * copies
        for verse, copies in enumerate([1, 1, 3])
    ),
    "a rewrite": f"{MODULE}\nHere it is again, with the fix:\n{MODULE}",
    "long thinking": prose(150_000),
    "a small vocabulary": prose(60_000, vocabulary=300),
    "Chinese": prose(30_000, alphabet=HAN, space="", stop="。"),
    "a Chinese list": numbered("{}. {{}}的首都是{{}}。\n", range(1, 61)).format(*HAN),
    "Russian": prose(30_000, alphabet="абвгдежзиклмнопрстуя"),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_a_cycle_is_cut_back_to_its_first_copy(copy):
    text, stopped_by = watch(OPENING + copy * (4 + 1000 // len(copy)), keep=False)
    assert text == OPENING + copy
    assert stopped_by.start == len(text)


@pytest.mark.parametrize("period", [1, 2, 3, 7, 8, 19, 64, 257, 1001, 8000, MAX_LOOP_PERIOD])
@pytest.mark.parametrize("alphabet", [string.ascii_letters, HAN], ids=["Latin", "Han"])
def test_a_cycle_needs_no_words(period, alphabet):
    copy = "".join(random.Random(period).choices(alphabet, k=period - 1)) + "é"
    text, stopped_by = watch(copy * (4 + 1000 // period), keep=False)
    assert text == copy
    assert stopped_by.end <= max(1000, 4 * period)


@pytest.mark.parametrize("thinking", [False, True])
def test_any_cycle_is_caught_within_1000_characters_or_four_copies(thinking):
    chance = random.Random(0)
    parts = ["a", "-", " ", "|", "\n", "0", "7, ", "word ", "世", "é", "A" * 70, "-" * 150]
    lead = prose(9000)
    for _ in range(150):
        alphabet = chance.sample(parts, chance.randint(1, 4))
        copy = "".join(chance.choices(alphabet, k=chance.choice([1, 2, 5, 20, 60])))
        most = max(1000, 4 * len(copy))
        before = lead[: chance.choice([0, 0, 0, 500, 9000])] + "\n"
        matcher = loop().matcher("", cutting=False, thinking=thinking)
        assert matcher.feed(before + (copy * 1000)[:most]), copy


def circling(sentences):
    """Reasoning that goes over the same few cases, in many orders."""
    chance = random.Random(0)
    return "".join(
        "If {} crosses with {}, then {} has to bring the torch back. ".format(
            *chance.sample(["Ann", "Bob", "Cy", "Di"], 3)
        )
        for _ in range(sentences)
    )


def test_thinking_may_circle_for_longer_than_an_answer_but_not_for_ever():
    def stops(text, thinking):
        return loop().matcher("", cutting=False, thinking=thinking).feed(text) is not None

    assert stops(circling(25), thinking=False)
    assert not stops(circling(25), thinking=True)
    assert stops(circling(200), thinking=True)


def test_a_long_document_may_restate_itself_for_longer():
    lead = prose(40_000)
    assert watch(lead + circling(20), size=64)[1] is None
    assert watch(lead + circling(200), size=64)[1] is not None


@pytest.mark.parametrize("sensitivity", ["low", "normal", "high"])
def test_a_cut_falls_after_a_word_so_that_nothing_can_be_added_to_it(sensitivity):
    for seed in range(40):
        chance = random.Random(seed)
        lap = prose(chance.randint(1, 200), seed, stop=chance.choice([". ", " and "]))
        body = chance.choice([lap * 40, drifting(seed)])
        text = (prose(300, seed + 1)[: chance.choice([0, 150])] + body)[chance.randint(0, 30) :]
        match = loop(action="recover", sensitivity=sensitivity).matcher("", True).feed(text)
        assert re.fullmatch(r"\s.|\.\s", text[match.cut - 1 : match.cut + 1]), seed


def test_a_cut_that_the_cap_has_moved_falls_after_a_word_too():
    paragraphs = [prose(300, seed, stop="; ", vocabulary=500) for seed in range(30)]
    text = "".join(paragraphs + paragraphs[::-1] + paragraphs[::2] + paragraphs[1::2]) * 5
    match = loop(sensitivity="low").matcher("", cutting=True, thinking=True).feed(text)
    assert match.start < match.cut
    assert text[match.cut - 1] in " ;"


def test_a_cycle_entered_in_mid_sentence_is_cut_at_the_end_of_one():
    text, _ = watch("I think that cats are nice. " + "Dogs say cats are nice. " * 40, keep=False)
    assert text == "I think that cats are nice. Dogs say cats are nice. "


@pytest.mark.parametrize("line", ["{}. Check the cable.\n", "第{}步：检查电源是否已经接通。\n"])
def test_a_cycle_under_rising_numbers_is_cut_back_to_its_first_item(line):
    assert watch(OPENING + numbered(line), keep=False)[0] == OPENING + line.format(1)


def test_recycled_sentences_are_cut_at_the_end_of_an_early_one():
    healthy = prose(1000)
    text, _ = watch(healthy + drifting(), keep=False)
    assert text.startswith(healthy)
    assert text.endswith("very much. ")
    assert len(text) < len(healthy) + 500


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_a_loop_is_stopped(text):
    released, stopped_by = watch(OPENING + text)
    assert stopped_by.rule == "loop"
    assert released == (OPENING + text)[: stopped_by.end]
    assert stopped_by.match == released[stopped_by.start :]


@pytest.mark.parametrize("sensitivity", ["normal", "high"])
@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_letting_blocks_gather_delays_no_verdict(text, sensitivity):
    gathering, prompt = (loop(sensitivity=sensitivity).matcher("", each) for each in (False, True))
    for character in prose(300) + text:
        match = prompt.feed(character)
        assert gathering.feed(character) == match
        if match:
            break
    assert match


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_healthy_text_passes_whole(text):
    assert watch(OPENING + text, size=64, keep=False) == (OPENING + text, None)


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_it_does_not_matter_how_the_text_is_cut(text):
    text = prose(300) + text
    first, *others = (watch(text, size, keep=False) for size in (1, 3, 50, len(text)))
    assert others == [first] * 3
    assert watch(text)[1] == first[1]


def test_a_loop_leaves_the_reply_unfinished():
    watcher = Watcher(loop())
    watcher.feed("again and " * 100)
    assert watcher.finish_reason == "length"


@pytest.mark.parametrize("text", [COPIES["a sentence"] * 50, LOOPS["drifting"]])
def test_a_higher_sensitivity_stops_sooner(text):
    low, normal, high = (watch(text, sensitivity=each)[1].end for each in ("low", "normal", "high"))
    assert low > normal > high


def held_while_reading(text, **options):
    watcher = Watcher(loop(**options))
    for at in range(0, len(text), 4):
        watcher.feed(text[at : at + 4])
        yield watcher.held


def test_healthy_text_is_held_back_by_a_few_words():
    held = list(held_while_reading(prose(20_000), keep=False))
    assert statistics.mean(held) < 50
    assert max(held) < 200


def test_nothing_is_held_back_if_the_loop_would_be_kept():
    assert set(held_while_reading(COPIES["a sentence"] * 5)) == {0}


def test_no_more_is_held_than_the_cap():
    chance = random.Random(0)
    paragraphs = ["".join(chance.choices(HAN, k=200)) for _ in range(50)]
    text = "".join(paragraphs + paragraphs[::-1])
    assert max(held_while_reading(text, keep=False)) <= MAX_LOOP_HELD


def test_memory_stops_growing():
    matcher = loop().matcher("", cutting=True)
    parts = [prose(40_000, seed) for seed in range(3)]
    tracemalloc.start()
    sizes = []
    for part in parts:
        assert matcher.feed(part) is None
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] < 1.1 * sizes[1] < 3_000_000


def test_any_characters_may_come():
    chance = random.Random(0)
    alphabet = "a1٣²_ \n\t.́\0\ud800世。🎉İ#"
    for _ in range(200):
        copy = "".join(chance.choices(alphabet, k=chance.randint(1, 40)))
        lead = "".join(chance.choices(alphabet, k=chance.randint(0, 40)))
        whole = lead + copy * (1100 // len(copy))
        text, stopped_by = watch(whole, size=chance.randint(1, 30), keep=False)
        assert text == whole[: stopped_by.start]
        assert len(copy) <= len(text) <= len(lead) + 2 * len(copy) or len(set(copy)) == 1


def test_the_json_form_gives_the_same_rule():
    built = loop(sensitivity="high", action="recover", retries=1, keep=False)
    assert rule(built.to_json()) == built


@pytest.mark.parametrize(
    "option", [{"sensitivity": "extreme"}, {"action": "skip"}, {"retries": -1}, {"retries": 999}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(RequestError) as refusal:
        loop(**option)
    assert [refusal.value.param] == list(option)
