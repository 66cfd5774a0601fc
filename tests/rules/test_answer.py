"""`answer()`: what counts as a final answer, and when it has ended."""

import random
import re
from pathlib import Path

import pytest

import stopwhen as sw
from stopwhen.rules.answer import Answer, answer, last_answer
from stopwhen.rules.answer.limits import MAX_ANSWER_LENGTH, MAX_ANSWER_SENTENCE
from tests.generation.templates import MAY_THINK
from tests.scripted import cuts, scripted

# The bar marks where the reply is cut.
ANSWERS = {
    "So. Answer: 1,200|\nNext": "1,200",
    "Answer: 1,200,000.50|. Question 2": "1,200,000.50",
    "Answer: 42|": "42",
    "Answer: 42|.": "42",
    "Answer:42|, since 6 * 7 = 42 and 2 = 2.": "42",
    "answer: 42|\r\nMore": "42",
    "ANSWER: B|\n": "B",
    "**Answer:** 42|\n": "42",
    "**Answer**: **42**|.\n": "42",
    "**Answer: 42**|\n": "42",
    "__Final Answer:__ `42`|\n": "42",
    "### Final answer: *-3.5*|\n": "-3.5",
    "#### Answer: 7|\n": "7",
    "Answer: \u22127|\n": "-7",
    "Answer: .5|\n": ".5",
    "Answer: 3.14|. More": "3.14",
    "Answer: 6.02e23|\n": "6.02e23",
    "Answer: 3/4| of a cup\n": "3/4",
    "Answer: 2 1/2| cups\n": "2 1/2",
    "Answer: 3:45| pm\n": "3:45",
    "Answer: $18| a day, or $126 a week\n": "18",
    "Answer: -$5.50|\n": "-5.50",
    "Answer: 5| cm^2\n": "5",
    "Answer: 25%|\n": "25",
    "Answer: 5 million| people\n": "5 million",
    "Answer: about 12| (6 + 6)\n": "12",
    "Answer: ... 12|\n": "12",
    "Answer: 2, 3 and 5|\n": "2, 3 and 5",
    "Answer: √(2 × λ) / (U₄ × ψ³)|\n": "√(2 × λ) / (U₄ × ψ³)",
    "Answer: [0, 1)|\n": "[0, 1)",
    "Answer: (3, 4)|\n": "(3, 4)",
    "Answer: x^2 + 2x + 1|\n": "x^2 + 2x + 1",
    "Answer: 2 * 3**2|\n": "2 * 3**2",
    "Answer: x = 2, y = 3|\n": "x = 2, y = 3",
    "Answer: $\\frac{1}{2}$|.\n": "\\frac{1}{2}",
    "Answer: \\( 41 \\)|\n": "41",
    "Answer: (B)|\n": "B",
    "Answer: (B)| Paris\n": "B",
    "Answer: **C)| 12 apples**\n": "C",
    "Answer: A|. Paris\n": "A",
    "Answer: I|\n": "I",
    "Answer: Option D|\n": "D",
    'Answer: "Paris"|.\n': "Paris",
    "Answer: 42|です\n": "42",
    '"Answer: 6"|': "6",
    '10 - 4 = 6. "Answer: 6"|\n': "6",
    "Answer: A dog|\n": "A dog",
    "Answer: New York|. It is": "New York",
    "Answer: St. Louis|\n": "St. Louis",
    "Answer: Yes|, it is even, as all can see.\n": "Yes",
    "Answer: 東京|。次": "東京",
    "Answer:\n\n42|\n": "42",
    "**Final Answer**\n42|\n": "42",
    "Answer:\n1|.\nNext": "1",
    "**Final Answer:**\n\\[\n2\\sqrt{3}\n\\]|\nMore": "2\\sqrt{3}",
    "So.\nAnswer: 3 + 4 = 7|\n": "7",
    "So.\nAnswer: 3 pens + 4 pens = 7| pens\n": "7",
    "So.\nAnswer: Tom has 15| apples.\n": "15",
    "Answer: Tom has 15| apples left.": "15",
    "So.\n**Answer:** For 3 days he needs **318| seats**.\n": "318",
    "Final answer: The cost of 14 miles is about $182.90|.\n": "182.90",
    "The answer is 42|. Next": "42",
    "so the answer is: 42|\n": "42",
    "The answer is (C)|.": "C",
    "The correct answer is **B**| because it is.": "B",
    "The answer is Paris|.\n": "Paris",
    "The answer is **a river**|.\n": "a river",
    "The answer is 42|, and here is why:\n": "42",
    "The answer is no|.\n": "no",
    "Final Answer: The final answer is $5$|. I hope": "5",
    "**Final Answer:** Therefore, the answer is 5|.\n": "5",
    "### Final Answer\nSo the correct answer is **B**|.\n": "B",
    "Answer: No, the answer is 5|.\n": "5",
    "Answer: Correct Answer: B|\n": "B",
    "Answer: Sure! It is odd.\nAnswer: 5|\n": "5",
    "So.\nAnswer:\n**Step 1:** add\nAnswer: 5|\n": "5",
    "The answer is 12|, and 3 + 4 = 7 checks it.\n": "12",
    "Answer: 12| when x = 3\n": "12",
    "Answer: 42| = 6 * 7\n": "42",
    "So.\nAnswer: 2 * 3 = 6π|\n": "6π",
    "So.\nAnswer: 1/2 + 1/4 = \\frac{3}{4}|\n": "\\frac{3}{4}",
    "So.\nAnswer: The result is 2x + 1|.\n": "2x + 1",
    "So.\nAnswer: The total is 1.5 million| people.\n": "1.5 million",
    "Answer: $\\$18$|\n": "18",
    "Answer: B and C|\n": "B and C",
    "Answer: A, B, and D|.\n": "A, B, and D",
    "Answer: B|, I think\n": "B",
    "Answer: [A]|\n": "A",
    "Answer: 'Paris'|\n": "Paris",
    "So.\nAnswer: January 5, 2024|\n": "January 5, 2024",
    "So.\nAnswer: World War 2|\n": "World War 2",
    "So the answer is valid|.\n": "valid",
    'The answer is "nk"|.\n': "nk",
    "####42|\n": "42",
    "#### yes|\n": "yes",
    "She has 72.\n#### 72|\n\nQuestion": "72",
    "#### -1,200|": "-1,200",
    "So $\\boxed{\\frac{1}{2}}|$ it is": "\\frac{1}{2}",
    "\\boxed{\\{1, 2\\}}|": "\\{1, 2\\}",
    "\\boxed{\\left\\{ x \\right.}|": "\\left\\{ x \\right.",
    "\\boxed{\\text{(B)}}|": "B",
    "\\boxed{\\$1{,}200.00}|": "1,200.00",
    "\\boxed{12 \\text{ inches}}|": "12",
    "\\boxed{90^\\circ}|": "90",
    "\\boxed{N}|": "N",
    "\\boxed{<}|": "<",
    "\\boxed{\\boxed{5}|}": "5",
    "**Answer:** 12 eggs cost \\(\\boxed{4}|\\) dollars": "4",
    "Final Answer:\n\\[\n\\boxed{7}|\n\\]": "7",
    "<answer>\n 42 \n</answer>|.": "42",
    "<answer>(1 + 2) * 3</answer>|": "(1 + 2) * 3",
    "<answer>So $\\boxed{3}$</answer>|": "3",
    "Use <answer> tags. <answer>Paris</answer>|": "Paris",
    'I must end with "Answer: ...". 6 * 7 = 42.\nAnswer: 42|\n': "42",
    "Answer: ...\nAnswer: <number>\nAnswer: [your answer]\nAnswer: X\nAnswer: 9|\n": "9",
    "Put it in \\boxed{} or \\boxed{...} or \\boxed{{}}: \\boxed{9}|": "9",
    "Answer: Let's think step by step.\nHe has 3. The answer is 3|.\n": "3",
}

NO_ANSWERS = [
    "Answer:",
    "Answer: \n\n",
    "Answer: $LETTER\n",
    "Answer: (2 apples + 3 pears) / 5\n",
    "Answer: 5 + 3 =\n",
    "Answer: Pam rode the roller coaster 2 times. Then",
    "Answer: 16 - 3 = 13 eggs are left.\nThen",
    "Answer:\n1. Add them up.\n",
    "Answer:\n```python\nprint(1)\n```",
    "So.\nAnswer: The shop has 40 white shirts and 50 red ones.\n",
    "Final answer: the 3 roots are:\n",
    "The answer is not 5.\n",
    "The answer is a little more subtle.\n",
    "The answer is simple.\n",
    "Then the answer is different.\n",
    "The answer is written as a fraction.\n",
    "The answer is 5? No.\n",
    "If the answer is 5, then we are done.\n",
    "The answer isn't 5.\n",
    "Here is my answer: we add them up.\n",
    "That is the final answer\nand no more\n",
    'print("Answer: 5")\n',
    "Nonanswer: 5\n",
    "#### Step 1\n",
    "#### 1. Add them up\n",
    "#### 2024 results\n",
    "#### 1990s\n",
    "#### （1）導入\n",
    "##### 5\n",
    "\\boxed{\\frac{1}{2}",
    "\\boxed{your answer}",
    "<answer></answer> <answer>...</answer> <answer>4",
]


def read(pieces, rule):
    watcher = sw.Watcher(rule)
    sent = "".join(watcher.feed(piece) for piece in pieces if not watcher.stopped_by)
    return sent + watcher.finish(), watcher.stopped_by


@pytest.mark.parametrize(("marked", "expected"), ANSWERS.items())
def test_an_answer_is_the_same_however_the_text_is_cut(marked, expected):
    kept, rest = marked.split("|")
    for pieces in cuts(kept + rest):
        sent, stopped_by = read(pieces, answer())
        assert (sent, stopped_by.rule, stopped_by.groups) == (kept, "answer", {"answer": expected})
        assert read(pieces, answer(keep=False))[0] == kept[: stopped_by.start]


@pytest.mark.parametrize("text", NO_ANSWERS)
def test_what_only_looks_like_an_answer_passes(text):
    for pieces in cuts(text):
        assert read(pieces, answer()) == (text, None)


def test_random_texts_settle_at_the_same_place_however_they_are_cut():
    chance = random.Random(0)
    parts = [part for text in [*ANSWERS, *NO_ANSWERS] for part in text.replace("|", " ").split(" ")]
    parts += ["word " * 30, "\n" * 40, "**", "$$", "\\[", "\\]", "the", "final", "answer", "is"]

    def first_match(pieces):
        matcher, fed, released = Answer().matcher("", True), 0, 0
        for piece in pieces:
            if match := matcher.feed(piece):
                assert released <= match.start < match.end <= match.settled
                assert fed < match.settled <= fed + len(piece)
                return match, matcher.answer
            fed += len(piece)
            released = max(released, fed - matcher.held)
        return matcher.finish(), matcher.answer

    for _ in range(1500):
        text = "".join(each + chance.choice(["", " ", " "]) for each in chance.choices(parts, k=20))
        match, found = first_match([text])
        assert first_match(list(text)) == (match, found), text
        if match:
            assert Answer().groups(text, match.start, match.end) == {"answer": found}, text


def test_it_fires_as_soon_as_the_answer_has_ended():
    for text in ("\\boxed{4}", "Answer: 4\n", "Answer: 4. ", "<answer>4</answer>", "#### 4\n"):
        matcher = Answer().matcher("", False)
        assert matcher.feed(text[:-1]) is None
        assert matcher.feed(text[-1]).settled == len(text)


def test_what_never_ends_is_not_held_for_ever():
    for opener, limit in (("\\boxed{", MAX_ANSWER_LENGTH), ("Answer: so", MAX_ANSWER_SENTENCE)):
        matcher = Answer().matcher("", False)
        assert matcher.feed(opener + " and" * (limit // 4)) is None
        assert matcher.held == 0
    assert read(["Answer: 42" + " and on" * 99], answer())[0] == "Answer: 42"


def test_the_last_answer_of_a_text():
    assert last_answer("The answer is 3. No: \\boxed{4}, so\nAnswer: 5") == "5"
    assert last_answer("Answer: 5\n" * 20_000 + "No more.") == "5"
    assert last_answer("There are 5.") is None


def test_count_waits_for_a_later_answer():
    sent, stopped_by = read("Answer: 3\nNo.\nAnswer: 4\nMore", answer(count=2))
    assert (sent, stopped_by.groups["answer"]) == ("Answer: 3\nNo.\nAnswer: 4", "4")


def test_drafts_in_the_thinking_do_not_end_the_reply():
    with scripted("<think>The answer is 3.\n</think>Answer: 4\nMore", template=MAY_THINK) as (
        llm,
        _,
    ):
        reply = llm.chat("Well?", stop_when=answer())
    assert (reply.text, reply.stopped_by.groups["answer"]) == ("Answer: 4", "4")


def test_an_answer_that_runs_out_of_tokens_has_not_ended():
    with scripted("Answer: 1200") as (llm, _):
        reply = llm.chat("Well?", stop_when=answer(), max_tokens=10)
    assert (reply.text, reply.finish_reason, reply.stopped_by) == ("Answer: 12", "length", None)


def test_the_manuals_table_is_true():
    page = (Path(__file__).parents[2] / "docs/evaluations.md").read_text(encoding="utf-8")
    table = page.partition("| The model writes |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `(.+?)` \| (?:`(.+?)`|none)", table, re.MULTILINE)
    assert len(rows) > 10
    assert [last_answer(written) or "" for written, _ in rows] == [bare for _, bare in rows]


def test_it_has_a_json_form():
    assert sw.rule({"type": "answer", "count": 2}) == sw.answer(count=2)


def test_a_forced_start_can_be_the_marker():
    with scripted(" 42\nMore") as (llm, _):
        reply = llm.chat("Well?", start="Answer:", stop_when=answer())
    assert (reply.text, reply.stopped_by.groups["answer"]) == ("Answer: 42", "42")
