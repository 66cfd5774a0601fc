"""Server-sent events and JSON lines are read as their standards say, wherever they are cut."""

import re

from stopwhen.engines.remote.events import EventParser, LineParser
from tests.fuzz.harness import other_cuts

SEEDS = [
    'data: {"a": 1}\n\ndata: [DONE]\n\n',
    '\ufeffdata:{"a":\r\ndata: 1}\r\n\r\n: comment\r\rid: 3\nretry: 1\ndata\n\n',
    'event: ping\ndata: {}\n\nevent: message\ndata: "é\u2028"\n\nerror: {"code": 500}\n\n',
    '{"response": "a"}\r\n\n{"done": true}\n',
]
WORDS = [
    "data:",
    "data: ",
    "\r\n",
    "\n\n",
    "\r\r",
    "event: ping",
    "error:",
    "\ufeff",
    "\x0c",
    "\x85",
]

#: What servers send that the standard would read otherwise.
EXTENSIONS = re.compile("event|error|.\ufeff", re.DOTALL)


def check(case):
    stream = case.encode()
    for parser in (EventParser, LineParser):
        whole = read(parser(), [stream])
        assert all(read(parser(), blocks) == whole for blocks in other_cuts(stream)), parser
    found = read(EventParser(), [stream])
    if not EXTENSIONS.search(case):
        assert found == list(standard_events(stream))
    return bool(found)


def read(parser, blocks):
    """The words of each event. Which line break lies between two means nothing in JSON."""
    return [event.split() for block in blocks for event in parser.feed(block)]


def standard_events(stream):
    """The oracle: the words of each event's data, by the HTML standard's algorithm."""
    words = []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix("\ufeff".encode()))[:-1]:
        name, _, value = line.partition(b":")
        if name == b"data":
            words += value.split()
        elif not line and words:
            yield words
            words = []
