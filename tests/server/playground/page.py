"""What a person does on the page, and what they then see."""

import itertools
import os
import subprocess
import sys

PHONE = (340, 640)
#: Each copy button, with the program that runs what it copies.
SHELLS = {"curl": "sh", "python": sys.executable}

_PARTS = """pre => {
  const show = (node) => {
    if (node.nodeName === "#text") return node.data;
    if (node.matches(".retry")) return `↶${node.dataset.times}`;
    const [opening, closing] = { MARK: "[]", DEL: "{}", INS: "«»" }[node.nodeName];
    return opening + [...node.childNodes].map(show).join("") + closing;
  };
  return [...pre.childNodes].map(show).join("");
}"""


def fill(page, **fields):
    for name, value in ({"prompt": "Hello"} | fields).items():
        field = page.locator(f"form [name={name}]")
        if name in ("rule", "action"):
            field.select_option(value)
        elif isinstance(value, bool):
            field.set_checked(value)
        else:
            field.fill(str(value))


def run(page, **fields):
    fill(page, **fields)
    page.click("#run")
    return ending(page)


def run_example(page, title):
    page.get_by_role("button", name=title).click()
    return ending(page)


def ending(page):
    page.wait_for_selector("#stop:disabled")
    return page.text_content("#ending")


def parts(page, scope="answer"):
    """The text, with a [match], a {cut match}, «inserted text», and ↶ where it went back."""
    return page.eval_on_selector(f"#{scope}", _PARTS)


def tally(page):
    rows = page.locator("#tally tr:visible").all()
    return [tuple(row.locator("th, td").all_text_contents()) for row in rows]


def copy(page, kind):
    page.click(f"#{kind}")
    page.wait_for_selector("#copy-note:has-text('Copied')")
    return page.evaluate("navigator.clipboard.readText()")


def paste(kind, snippet, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "STOPWHEN_API_KEY"} | variables
    command = [SHELLS[kind], "-c", snippet]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")


def is_in_view(page, selector):
    """Whether all of an element is on the screen, and not scrolled out of its panel."""
    return page.eval_on_selector(
        selector,
        """element => new Promise((resolve) => {
          const seen = ([entry]) => resolve(entry.intersectionRatio > 0.95);
          new IntersectionObserver(seen).observe(element);
        })""",
    )


def endless():
    return itertools.cycle(["word ", 0.01])
