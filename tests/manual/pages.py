"""The manual's code blocks, for the tests that check them. It needs only the standard library."""

import doctest
import json
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


@dataclass(frozen=True)
class Example:
    page: str
    language: str
    code: str

    def replacing(self, old, new):
        """The same example with a placeholder, such as an address, filled in."""
        assert old in self.code
        return replace(self, code=self.code.replace(old, new))

    def run(self, **names):
        """Run it as Python, and give its variables.

        A line that ends in `# -> text` must print that text, over all the times that it runs.
        """
        printed = {}

        def record(line):
            def write(*values, end="\n"):
                printed[line] = printed.get(line, "") + " ".join(map(str, values)) + end

            return write

        lines = self.code.splitlines()
        code = (line.replace("print(", f"_print({at})(") for at, line in enumerate(lines))
        exec("\n".join(code), names := names | {"_print": record})
        for at, line in enumerate(lines):
            if stated := line.partition("# -> ")[2]:
                assert_reads(printed[at], stated)
        return names | {"printed": "".join(printed.values())}

    def commands(self, program):
        """The arguments of each call of a program in a shell example."""
        lines = re.sub(r"(?m)^\$ |\\\n", "", self.code)
        calls = re.findall(rf"(?m)^(?:\w+=\S+ +)*{program} ((?:[^'\n]|'[^']*')*)", lines)
        return [shlex.split(call, comments=True) for call in calls]

    def curl(self):
        """The path of its one `curl`, and the rest of that request as arguments for httpx."""
        [(url, *options)] = self.commands("curl")
        given = list(zip(options[::2], options[1::2], strict=True))
        [body] = (value for flag, value in given if flag in ("-d", "--json"))
        headers = dict(value.split(": ", 1) for flag, value in given if flag == "-H")
        return re.sub(r"^(http://)?[^/]+", "", url), {"json": json.loads(body), "headers": headers}


def examples(page):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", PAGES[page].read_text(encoding="utf-8"))
    return [Example(page, language, code) for language, code in blocks]


def example(page, phrase):
    """The one block of a page that has this phrase.

    Write both arguments as literals: `test_pages.py` finds the calls, to see what has no test.
    """
    found = [each for each in examples(page) if phrase in each.code]
    assert len(found) == 1, f"{len(found)} code blocks of {page} have {phrase!r}"
    return found[0]


def assert_reads(got, stated):
    """An output must be as the manual states it, where `...` is any text."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(stated, got, flags), f"{got!r} is not {stated!r}"
