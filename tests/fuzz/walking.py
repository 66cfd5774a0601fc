"""Random replies under a grammar, with what must hold at every token of them."""

from stopwhen.errors import RequestError
from stopwhen.grammar import check
from tests.grammar.vocabularies import Toy, allowed, follows

VOCABULARY = Toy([b"ab", b"ba", b"aa", b'":', b'",', b"},", b"12", "é".encode(), b"a\xc3"])
CLOSERS = {VOCABULARY.ids[bytes([byte])] for byte in b'"]})'} | VOCABULARY.end_ids
LONGEST_WALK = 40


def is_usable(grammar):
    try:
        check(grammar)
        VOCABULARY.compiler.constrain(grammar)
    except RequestError as error:
        assert_explained(error)
        return False
    return True


def assert_explained(error):
    assert "panic" not in error.message.lower(), error


def accepts(grammar, text):
    """Whether the grammar produces a text, or None if a limit is met on the way."""
    try:
        return follows(
            VOCABULARY.compiler.constrain(grammar), VOCABULARY.encode_fragment(text.encode())
        )
    except RequestError as error:
        assert "MAX_" in error.message, error
        return None


def random_reply(grammar, random):
    """The text of a walk that the mask led to an end, or None if it did not get there."""
    try:
        reply = random_walk(grammar, random)
    except RequestError as error:
        assert "MAX_" in error.message, error
        return None
    return None if reply is None else reply.decode()


def random_walk(grammar, random):
    constraint, reply = VOCABULARY.compiler.constrain(grammar), b""
    for _ in range(LONGEST_WALK):
        tokens = allowed(constraint, VOCABULARY)
        likely = random.random() < 0.4 and tokens & CLOSERS
        token = random.choice(sorted(likely or tokens))
        assert constraint.allows(token), (reply, token)
        if token in VOCABULARY.end_ids:
            return reply
        constraint.accept(token)
        reply += VOCABULARY.pieces[token]
    return None
