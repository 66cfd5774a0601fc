"""The reply: its marks, its tally and its progress."""

import json

import pytest

import stopwhen as sw
from tests.generation.templates import MAY_THINK
from tests.scripted import ScriptedEngine
from tests.server.playground.page import ending, endless, fill, parts, run, tally
from tests.serving import eventually

pytestmark = pytest.mark.playground

LAP = "I am going round 😀 again. "


def custom(*rules):
    return {"rule": "custom", "custom": json.dumps(rules)}


class RewindingEngine(ScriptedEngine):
    """Goes back by itself, as an embedded engine does, so that each retry takes one script."""

    embedded = True


@pytest.mark.parametrize("raw", [False, True])
def test_the_match_is_shown_where_it_is(visit, raw):
    page = visit(ScriptedEngine("😀😀 is 4😀2, END"))
    for fields, shown in [
        ({"rule": "none"}, "😀😀 is 4😀2, END"),
        ({"rule": "regex", "pattern": r"4.\d"}, "😀😀 is [4😀2]"),
        ({"keep": False}, "😀😀 is {4😀2}"),
        ({"rule": "text", "text": "END"}, "😀😀 is 4😀2, {END}"),
        ({"keep": True}, "😀😀 is 4😀2, [END]"),
        (custom({"type": "text", "text": "😀", "count": 2}), "😀{😀}"),
        ({"rule": "text", "text": "𝛑😀😀 ", "start": "So 𝛑"}, "So [𝛑]{😀😀 }"),
    ]:
        run(page, raw=raw, **fields)
        assert parts(page) == shown


@pytest.mark.parametrize("raw", [False, True])
def test_a_ban_marks_each_place_where_the_model_went_back(visit, raw):
    page = visit(RewindingEngine(["😀 a", " big"], [" HUGE"], [" wide 𝛑", " big"], [" sea."]))
    said = run(page, raw=raw, start="𝛑: ", rule="ban", phrases="big\n\n huge \n")
    assert (said, parts(page)) == (
        "The model was done. Went back 3 times.",
        "𝛑: 😀 a↶2 wide 𝛑↶ sea.",
    )
    assert page.text_content("#answer") == "𝛑: 😀 a wide 𝛑 sea."
    assert page.get_by_role("img", name="went back to here 2 times").is_visible()
    assert page.text_content("#legend").strip() == "went back to here"


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"rule": "none", "action": "insert"}, "😀 one two« 𝛑!» end"),
        ({"rule": "text", "text": "one", "action": "insert"}, "😀 one« 𝛑!» end"),
        ({"rule": "regex", "pattern": " one", "action": "insert", "keep": False}, "😀« 𝛑!» end"),
        ({"rule": "ban", "phrases": "one", "action": "insert"}, "😀 « 𝛑!» end"),
    ],
)
def test_inserted_text_is_marked(visit, fields, shown):
    page = visit(ScriptedEngine("😀 one two", " end"))
    assert run(page, **fields, insert=" 𝛑!") == "The model was done. Inserted text once."
    assert parts(page) == shown


def test_marks_in_the_thinking_and_in_the_answer_each_count_from_their_own_start(visit):
    scripts = ["<think>", "😀😀", " bad"], [" good", "</think>"], [" so</think>", "𝛑", " bad"]
    page = visit(RewindingEngine(*scripts, [" fine. END"], template=MAY_THINK))
    ban = {"type": "ban", "phrases": ["bad"], "scope": "all"}
    wait = {"type": "end", "scope": "reasoning", "insert": " Wait,"}
    run(page, **custom(ban, wait, {"type": "text", "text": "END"}))
    assert parts(page, "reasoning") == "😀😀↶ good« Wait,» so"
    assert parts(page) == "𝛑↶ fine. {END}"


def test_thinking_is_shown_apart_with_its_own_match(visit):
    page = visit(ScriptedEngine("<think>Hm 😀 so.</think>Yes, so.", template=MAY_THINK))
    run(page, rule="regex", pattern="so")
    assert (parts(page, "reasoning"), parts(page)) == ("Hm 😀 so.", "Yes, [so]")
    assert page.is_visible("#reasoning")
    run(page, **custom({"type": "text", "text": "so", "scope": "reasoning"}))
    assert (parts(page, "reasoning"), parts(page)) == ("Hm 😀 {so}", "")


@pytest.mark.parametrize(("keep", "tag"), [(True, "mark"), (False, "del")])
def test_a_loop_is_shown_from_its_first_needless_copy(visit, keep, tag):
    page = visit(ScriptedEngine(["Well: ", *[LAP] * 100]))
    assert run(page, rule="loop", keep=keep).startswith("Stopped when the model looped")
    watcher = sw.Watcher(sw.loop())
    watcher.feed(text := "Well: " + LAP * 100)
    assert page.text_content(f"#answer {tag}.loop") == watcher.stopped_by.match
    assert page.text_content("#answer") == text[: watcher.stopped_by.end]


def test_a_recovery_is_marked(visit):
    page = visit(ScriptedEngine([LAP] * 100, "Out."))
    assert run(page, rule="loop", action="retry") == "The model was done. Went back once."
    assert parts(page) == f"{LAP}↶Out."


@pytest.mark.parametrize(
    ("fields", "doing"),
    [
        ({"rule": "loop", "action": "retry"}, "Held until the rule has decided"),
        (custom({"type": "require", "expr": "false"}), "Held until the rule has decided"),
        ({"vote": True, "lead": 1}, "Sampling for the vote"),
    ],
)
def test_held_text_shows_as_progress(visit, fields, doing):
    page = visit(ScriptedEngine([LAP, LAP, 0.05, LAP, LAP, 600.0]))
    fill(page, **fields)
    page.click("#run")
    page.wait_for_selector(f"#held:has-text('{doing}')")
    page.wait_for_selector("#cost:has-text('4 out')")
    page.click("#stop")
    assert ending(page) == "Stopped by you."
    assert page.is_hidden("#held")


@pytest.mark.parametrize("raw", [False, True])
def test_a_vote_shows_the_winner_and_the_tally(visit, raw):
    answers = ["7", "42", "constructor", "42", "7", "42", "42"]
    page = visit(ScriptedEngine(*[[f"😀 Answer: {each}\nMore"] for each in answers]))
    said = run(page, raw=raw, rule="answer", vote=True, lead=2, temperature=1)
    assert said.startswith("This sample's answer won, with 4 of 7 votes.")
    assert parts(page) == "😀 [Answer: 42]"
    assert tally(page) == [("42", "4"), ("7", "2"), ("constructor", "1")]
    run(page, vote=False)
    assert tally(page) == []


def test_a_vote_that_decides_nothing_says_so(visit):
    page = visit(ScriptedEngine(["9"], ["1"], "too long"))
    assert "no clear winner" in run(page, vote=True, n=2)
    assert page.text_content("#vote-note") == "At temperature 0, all samples agree."
    assert tally(page) == [("9", "1"), ("1", "1")]
    assert run(page, max_tokens=2).startswith("No sample gave an answer")


def test_the_tokens_and_the_time_are_shown(visit):
    page = visit(ScriptedEngine("abcdef"))
    assert run(page, rule="expr", expr="tokens == 3") == "Stopped when the expression was true."
    assert page.text_content("#answer") == "abc"
    assert page.text_content("#cost").startswith("Tokens: 7 in, 3 out · ")


def test_text_is_never_html(visit):
    markup = "<img src=x onerror=alert(1)>&amp;</pre><b>"
    script = [f"<think>{markup}</think>", markup, "|", markup]
    engine = ScriptedEngine(script, [markup], [markup], ["."], template=MAY_THINK)
    engine.model = markup
    page = visit(engine)
    assert markup in run(page, **custom({"type": "text", "text": f"|{markup}", "name": markup}))
    assert (parts(page, "reasoning"), parts(page)) == (markup, f"{markup}{{|{markup}}}")
    assert page.text_content("#model") == markup
    assert page.locator("img, b").count() == 0
    run(page, rule="none", vote=True, lead=1)
    assert tally(page) == [(markup, "1")]
    assert page.locator("img, b").count() == 0
    run(page, vote=False, action="insert", insert=markup)
    assert parts(page) == f"{markup}«{markup}»."


def test_the_reply_streams_until_stop_frees_the_engine(visit):
    page = visit(engine := ScriptedEngine(endless()))
    fill(page, max_tokens="")
    page.click("#run")
    page.wait_for_selector("#answer:has-text('word word')")
    page.click("#stop")
    assert ending(page) == "Stopped by you."
    eventually(lambda: engine.open == 0)


def test_a_burst_of_tokens_is_not_laid_out_token_by_token(visit):
    page = visit(ScriptedEngine(["word "] * 2000))
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")
    run(page, max_tokens="")
    assert page.text_content("#answer") == "word " * 2000
    metrics = devtools.send("Performance.getMetrics")["metrics"]
    assert next(each["value"] for each in metrics if each["name"] == "LayoutCount") < 1000


def test_a_second_run_replaces_the_first(visit):
    page = visit(engine := ScriptedEngine(endless(), "Second."))
    fill(page, max_tokens="")
    page.click("#run")
    page.wait_for_selector("#answer:has-text('word')")
    assert (run(page), parts(page)) == ("The model was done.", "Second.")
    eventually(lambda: engine.open == 0)
