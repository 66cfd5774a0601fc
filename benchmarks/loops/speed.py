"""What `loop` costs for each token, early and late in a long reply, and beside another version.

    python -m benchmarks.loops.speed [--against OTHER_CHECKOUT]

The text is Python's own reference manual, fed to a `Watcher` four characters at a time.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

from stopwhen.rules import Watcher, loop

SPAN = 512
LATE = 32_768
ROUNDS = 9


def microseconds(lead: int, span: int = SPAN) -> float:
    """The CPU time of each of `span` tokens that come after `lead` others."""
    # The topics overlap, so each paragraph is taken once.
    text = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    pieces = [text[at : at + 4] for at in range(0, 4 * (LATE + SPAN), 4)]
    watcher = Watcher(loop(keep=False))
    for piece in pieces[-span - lead : -span]:
        watcher.feed(piece)
    began = time.process_time()
    for piece in pieces[-span:]:
        watcher.feed(piece)
    elapsed = time.process_time() - began
    assert watcher.stopped_by is None
    return elapsed / span * 1e6


def in_checkout(checkout: Path) -> float:
    """The cost over the whole text, in a process that imports stopwhen from `checkout`."""
    code = f"import runpy; print(runpy.run_path({__file__!r})['microseconds'](0, {LATE}))"
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a checkout that this must be no slower than")
    other = parser.parse_args().against
    rounds = [(microseconds(SPAN), microseconds(LATE)) for _ in range(ROUNDS)]
    early, late = map(min, zip(*rounds, strict=True))
    print(f"{early:.1f} µs a token after 512, {late:.1f} µs after 32k: {late / early:.2f} times")
    missed = late > 25 or late > 1.5 * early
    if other:
        this = Path(__file__).parents[2]
        ratio = statistics.median(in_checkout(this) / in_checkout(other) for _ in range(ROUNDS))
        print(f"{ratio:.2f} times the cost in {other}")
        missed |= ratio > 1
    sys.exit(missed)


if __name__ == "__main__":
    main()
