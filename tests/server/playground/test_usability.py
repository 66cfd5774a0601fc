"""Keyboards, screen readers, phones, large text and other scripts."""

import itertools

import pytest

from tests.scripted import ScriptedEngine
from tests.server.playground.page import (
    PHONE,
    copy,
    ending,
    endless,
    fill,
    is_in_view,
    parts,
    run,
    run_example,
)

pytestmark = pytest.mark.playground

_TEXT_BOXES = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const boxes = [...document.querySelectorAll("input, select, textarea")]
    .map((field) => field.getBoundingClientRect());
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (!node.data.trim() || node.parentElement.closest("#output, select, textarea")) continue;
    const range = new Range();
    range.selectNode(node);
    boxes.push(...range.getClientRects());
  }
  return boxes.filter((box) => box.width).map((box) => [box.left, box.top, box.right, box.bottom]);
}"""


def test_the_keyboard_is_enough(visit):
    page = visit(ScriptedEngine(["Hi. ", "END"], endless()))
    page.wait_for_selector("#prompt:focus")
    for key in ["H", "Tab", "Tab", "ArrowDown", "Tab", "Tab", ".", "Control+Enter"]:
        page.keyboard.press(key)
    assert (ending(page), parts(page)) == ("Stopped when the regex matched.", "[H]")
    for key in ["x", "Enter", "Escape"]:
        page.keyboard.press(key)
    assert ending(page) == "Stopped by you."


def test_the_keys_of_an_input_method_are_left_to_it(visit):
    page = visit(engine := ScriptedEngine(endless()))
    fill(page, max_tokens="")
    page.click("#run")
    page.wait_for_selector("#answer:has-text('word')")
    page.focus("#prompt")
    composing = {"text": "にほん", "selectionStart": 3, "selectionEnd": 3}
    page.context.new_cdp_session(page).send("Input.imeSetComposition", composing)
    page.keyboard.press("Escape")
    page.dispatch_event("#prompt", "keydown", {"key": "Escape", "keyCode": 229})
    page.dispatch_event("#prompt", "keydown", {"key": "Enter", "ctrlKey": True, "keyCode": 229})
    length = len(page.text_content("#answer"))
    page.wait_for_selector(f"#answer:has-text('{'word ' * (length // 5 + 3)}')")
    assert (page.text_content("#ending"), len(engine.requests)) == ("Generating…", 1)


def test_every_control_has_a_name_and_outcomes_are_announced(visit):
    page = visit(ScriptedEngine(["Answer: 42"]), api_key="sesame")
    page.fill("#key", "sesame")
    said = run_example(page, "Take a vote")
    assert said in page.get_by_role("status").all_text_contents()
    assert page.get_by_role("table", name="Votes").get_by_role("rowheader").inner_text() == "42"
    unnamed = page.locator("input, select, textarea, button, [tabindex]").evaluate_all(
        """all => all.filter((each) => !(each.labels?.[0]?.textContent.trim() || each.ariaLabel
          || (each.matches("button") && each.textContent))).map((each) => each.outerHTML)"""
    )
    assert not unnamed


def test_each_paragraph_runs_in_its_own_direction(visit):
    page = visit(ScriptedEngine(["Hello.\n", "مرحبا بالعالم."]))
    run(page, prompt="قل مرحبا", rule="regex", pattern="مرحبا")
    assert page.eval_on_selector("#prompt", "field => getComputedStyle(field).direction") == "rtl"
    match, whole = (page.locator(each).bounding_box() for each in ("#answer mark", "#answer"))
    assert match["x"] > whole["x"] + whole["width"] / 2


@pytest.mark.parametrize("screen", [PHONE, PHONE[::-1]])
def test_the_end_of_a_long_reply_stays_on_a_phones_screen(visit, screen):
    page = visit(ScriptedEngine([*["A line.\n"] * 200, 0.05, "END"]), screen)
    run(page, rule="regex", pattern="END")
    assert is_in_view(page, "#answer mark")
    assert is_in_view(page, "#ending")
    run(page, pattern="(")
    assert is_in_view(page, "#error")


@pytest.mark.parametrize("text_size", [16, 32])
@pytest.mark.parametrize("screen", [PHONE, (800, 600), (1600, 900)])
def test_nothing_overlaps_or_overflows(visit, screen, text_size):
    engine = ScriptedEngine(["w" * 500])
    engine.model = "m" * 100
    page = visit(engine, screen, api_key="sesame")
    sizes = {"fontSizes": {"standard": text_size, "fixed": text_size}}
    page.context.new_cdp_session(page).send("Page.setFontSizes", sizes)
    page.fill("#key", "sesame")
    run(page, prompt="p" * 500, rule="text", text="t", action="insert", insert="i", vote=True)
    copy(page, "curl")
    size = page.eval_on_selector("label", "label => parseFloat(getComputedStyle(label).fontSize)")
    assert size > 0.8 * text_size
    assert page.evaluate("document.documentElement.scrollWidth") <= screen[0]
    for a, b in itertools.combinations(page.evaluate(_TEXT_BOXES), 2):
        assert min(a[2], b[2]) - max(a[0], b[0]) < 1 or min(a[3], b[3]) - max(a[1], b[1]) < 1
