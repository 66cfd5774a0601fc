"""GBNF, once llguidance has it, produces the texts that a plain reading of its rules does."""

import itertools
from collections import defaultdict

from stopwhen.errors import RequestError
from stopwhen.grammar import Gbnf, gbnf
from stopwhen.grammar.graph import Character, Either, Series, Token, walk
from tests.fuzz.harness import DIVIDER, random_for
from tests.fuzz.walking import accepts, assert_explained, is_usable, random_reply, random_walk

LONGEST_TEXT = 10

SEEDS = [
    DIVIDER.join(case)
    for case in [
        ('root ::= w r\nw ::= [a-z]+\nr ::= "s" | "(" root ")"', "cats", "a(bs)", "cat"),
        ('root ::= i " " root | i\ni ::= [ab]+ " "?', "a b", "a  b", "a   b"),
        ('root ::= root "+" t | t # sum\nt ::= [0-9]{1,3} | "(" root ")"', "1+(22)", "1234"),
        ('root ::= (\n  "a"? "ab"* |\n  [^a\\n]{2,}\n)+ .', "aabb", "bb\n"),
        ('root ::= "\\x41\\u00e9\\U0001F600\\"" [\\]\\-é-ü^] [] ""', 'Aé😀"-', "A"),
        ('root ::= a b\na ::= | "a" a "b"\nb ::= b b | "b" | a', "abb", "aab", ""),
        ("root ::= <call> [a-c]* !<[97-99,3]> </call> <[5]>?", "ab"),
    ]
]
WORDS = [
    *(DIVIDER, "root", " root ", " ::= ", "\na ::= ", " a ", " | ", '"a"', '"b"', '"ab"', '""'),
    *("[ab]", "[^a]", "[^", "[]", "()", ")*", ")+", ")?", "{0}", "{2}", "{0,2}", "{2,}", "{9999}"),
    *(r"\x00", r"\ud800", r"\U00110000", r"\UFFFFFFFF", "é", "😀", "<[", "]>", "!<", "<|end|>"),
]


def check(case):
    source, *texts = case.split(DIVIDER)
    if not is_usable(grammar := Gbnf(source)):
        return False
    rules = gbnf.parse(source, "grammar")
    if any(isinstance(node, Token) for node in walk(Either(list(rules.values())))):
        try:  # A token terminal may take half a character, or lead to a dead end.
            random_walk(grammar, random_for(case))
        except RequestError as error:
            assert_explained(error)
        return True
    verdicts = {text: accepts(grammar, text) for text in texts}
    if (reply := random_reply(grammar, random_for(case))) is not None:
        verdicts = {reply[:-1]: accepts(grammar, reply[:-1]), **verdicts, reply: True}
    for text, verdict in verdicts.items():
        if len(text) <= LONGEST_TEXT and verdict is not None:
            assert verdict == produces(rules["root"], text), (text, verdict)
    return True


def produces(root, text):
    """The oracle: the spans of the text that each node produces, grown until none is new."""
    nodes, spans = list(walk(root)), defaultdict(set)
    while True:
        before = sum(map(len, spans.values()))
        for node in nodes:
            spans[node] = spans_of(node, [spans[part] for part in node.parts], text)
        if sum(map(len, spans.values())) == before:
            return (0, len(text)) in spans[root]


def spans_of(node, parts, text):
    empty = {(at, at) for at in range(len(text) + 1)}
    if isinstance(node, Character):
        fits = (any(low <= ord(each) <= high for low, high in node.ranges) for each in text)
        return {(at, at + 1) for at in itertools.compress(range(len(text)), fits)}
    if isinstance(node, Either):
        return set().union(*parts)
    if isinstance(node, Series):
        return joined(empty, parts)
    # More turns than there are characters add nothing.
    least, most = (min(count, len(text) + 1) for count in (node.least, node.most or len(text) + 1))
    optional = 0 if node.most == 0 else most - least
    return joined(empty, parts * least + [parts[0] | empty] * optional)


def joined(spans, parts):
    for part in parts:
        spans = {(start, end) for start, middle in spans for at, end in part if at == middle}
    return spans
