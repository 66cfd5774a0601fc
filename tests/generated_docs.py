"""The manual's tables that are made from the code. `python -m tests.generated_docs` writes them."""

import importlib
import json
import re
from pathlib import Path

from stopwhen.engines.local.sampler import DEFAULTS
from stopwhen.params.catalogue import schemas
from stopwhen.params.model import GROUPS
from stopwhen.params.spellings import ALIASES, BOOKKEEPING, GUIDED, NEUTRAL_ONLY, main_name
from tests.formats.round_trip import families

ROOT = Path(__file__).parent.parent
MARK = "<!-- Generated from here on, by `python -m tests.generated_docs`. -->\n"

AREAS = {
    "server": "The server",
    "params": "Parameters",
    "rules": "Rules",
    "rules.regex": "Regular expressions",
    "rules.loop": "Loops",
    "rules.answer": "Answer rules",
    "grammar": "Grammars",
    "generation": "Replies",
    "formats": "Thinking and tool calls",
    "engines.local": "Local engines",
    "engines": "Remote servers and Triton as engines",
    "cli": "Files and batch runs",
}


def parameters():
    for title, group in GROUPS.items():
        yield f"\n## {title.capitalize()}\n\n| Parameter | Type | Meaning |\n|---|---|---|"
        for name in group.__annotations__:
            schema = schemas()[name]
            aliases = [f"`{alias}`" for alias in (*ALIASES, *GUIDED) if main_name(alias) == name]
            notes = [f"Default: `{json.dumps(DEFAULTS[name])}`."] if name in DEFAULTS else []
            notes += [f"Also {', '.join(aliases)}."] if aliases else []
            yield f"| `{name}` | {kind(schema)} | {' '.join([schema['description'], *notes])} |"
    yield "\n## Other servers' fields\n\nThese ask nothing of the reply, and are accepted:"
    yield ", ".join(f"`{name}`" for name in sorted(BOOKKEEPING)) + "."
    yield "\nThese are accepted only at the value shown, where they ask for nothing:\n"
    yield (
        ",\n".join(f"`{name}: {json.dumps(values[0])}`" for name, values in NEUTRAL_ONLY.items())
        + "."
    )


def limits():
    package = ROOT / "src" / "stopwhen"
    areas = [".".join(path.relative_to(package).parts[:-1]) for path in package.rglob("limits.py")]
    for area in [*AREAS, *sorted(set(areas) - set(AREAS))]:
        module = importlib.import_module(f"stopwhen.{area}.limits")
        title = AREAS.get(area, area.rpartition(".")[2].capitalize() + " " + area.partition(".")[0])
        yield f"\n## {title}\n\n| Limit | Value | Of |\n|---|---|---|"
        source = Path(module.__file__).read_text()
        for comment, name in re.findall(
            r"((?:^#: .*\n)+)((?:MAX|DEFAULT)_\w+)", source, re.MULTILINE
        ):
            meaning = " ".join(line[3:] for line in comment.splitlines()).replace("|", r"\|")
            yield f"| `{name}` | {getattr(module, name):,} | {meaning} |"


def kind(schema):
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(kind, schema["anyOf"])))
    return schema.get("type", "object" if "$ref" in schema else "rule")


PAGES = {"parameters.md": parameters, "limits.md": limits, "reasoning.md": families}


def current(page):
    """The page as it should be: its own opening, then the tables."""
    opening = (ROOT / "docs" / page).read_text().partition(MARK)[0]
    return opening + MARK + "\n".join(PAGES[page]()) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (ROOT / "docs" / page).write_text(current(page))
