"""The table of parameters by engine. `python -m tests.engines.parameter_table` rewrites it."""

import re
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from stopwhen.engines.local.engine import SUPPORTS
from stopwhen.engines.remote.dialects import DIALECTS
from stopwhen.engines.transformers import SUPPORTED
from stopwhen.engines.triton.inputs import supported
from stopwhen.generation.support import ON_EVERY_ENGINE, WITH_A_TEMPLATE
from stopwhen.params.catalogue import NAMES

PAGE = Path(__file__).parents[2] / "docs" / "engines.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end of table -->)", re.DOTALL)


def _local(supports):
    return dict.fromkeys(supports | ON_EVERY_ENGINE | WITH_A_TEMPLATE, "yes")


def _triton():
    """At its best: the core model, with a tokenizer and guided decoding."""
    model = SimpleNamespace(takes=lambda _: True, takes_tokens=True)
    return _local(supported(SimpleNamespace(model=model, takes_grammars=True)))


def _remote(dialect):
    cells = dict.fromkeys(dialect.supports | ON_EVERY_ENGINE, "yes")
    cells |= dict.fromkeys(dialect.chat_only, "chat")
    cells["top_logprobs"] = cells["logprobs"]
    if dialect.continuing is None:
        cells |= {"thinking_budget": "", "continue_final_message": ""}
        cells["start"] = "raw"
    return cells


def table():
    columns = {
        "llama.cpp": _local(SUPPORTS),
        "transformers": _local(SUPPORTED),
        "Triton": _triton(),
    }
    columns |= {f"`{name}`": _remote(dialect) for name, dialect in DIALECTS.items()}
    rows = defaultdict(list)
    for name in NAMES:
        rows[tuple(cells.get(name, "") for cells in columns.values())].append(f"`{name}`")
    lines = [["parameters", *columns], ["---"] * (len(columns) + 1)]
    lines += [
        [", ".join(rows[row]), *row] for row in sorted(rows, key=lambda row: -row.count("yes"))
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current_page():
    return _TABLE.sub(lambda _: f"\n{table()}\n", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
