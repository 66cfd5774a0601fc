"""What the fuzz targets share.

A target is a module in `targets` with `SEEDS` and `check(case)`, which raises if it finds a fault,
and returns whether the case got past the parser's refusals.
"""

import contextlib
import itertools
import signal
import zlib
from pathlib import Path
from random import Random

TARGETS = sorted(path.stem for path in (Path(__file__).parent / "targets").glob("*.py"))

#: Divides a case that has several texts, such as a pattern and what it is tried on.
DIVIDER = "\0"
#: How many cuts in a row are tried. All of a long text's would leave time for few cases.
STRETCH = 64


class Slow(BaseException):
    """A case has used up its processor time."""


@contextlib.contextmanager
def processor_limit(seconds):
    def interrupt(*_):
        raise Slow(f"more than {seconds} s")

    outer_handler = signal.signal(signal.SIGVTALRM, interrupt)
    outer_timer = signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *outer_timer)
        signal.signal(signal.SIGVTALRM, outer_handler)


def patience():
    """For `re` as an oracle, since it may backtrack for hours. The caller catches `Slow`."""
    return processor_limit(0.1)


def random_for(case):
    """Random choices that are the same whenever the case is run again."""
    return Random(zlib.crc32(ascii(case).encode()))


def other_cuts(stream):
    """A text or bytes cut at every place in one stretch, and at a few places anywhere."""
    random = random_for(stream)
    places = range(len(stream) + 1)
    stretch = places[random.choice(places[:-STRETCH] or [0]) :][:STRETCH]
    return [
        [stream[start:end] for start, end in itertools.pairwise(sorted({0, len(stream), *cuts}))]
        for cuts in (stretch, random.choices(places, k=6))
    ]
