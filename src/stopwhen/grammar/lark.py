"""Write a graph in llguidance's dialect of Lark, where TERMINALS are lexemes and rules are not."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from stopwhen.grammar import lexemes
from stopwhen.grammar.graph import (
    Character,
    Either,
    Json,
    Lexeme,
    Node,
    Ranges,
    Times,
    Token,
    TokenSet,
    Unforced,
    Unordered,
)
from stopwhen.threads import checkpoint

NO_FORCING = '%llguidance {"no_forcing": true}\n'


def write(root: Node, tokens: Mapping[TokenSet, Sequence[int]], *, forcing: bool = True) -> str:
    """One definition a node, since llguidance bounds the nesting of parentheses.

    Args:
        root: A graph in which every node has some text.
        tokens: The ids that stand for each token terminal.
        forcing: Whether llguidance may look for forced text, and allow one spelling of it.
    """
    whole = lexemes.choose(root)
    names: dict[tuple[Node, bool], str] = {}
    schemas: dict[str, Json] = {}
    todo: list[tuple[Node, bool]] = []

    def mention(node: Node, in_lexeme: bool) -> str:
        in_lexeme = in_lexeme or node in whole or isinstance(node, Lexeme)
        if isinstance(node, Lexeme) and len(node.wanted) == 1 and not node.unwanted:
            return mention(node.wanted[0], True)
        if in_lexeme and not isinstance(node, Lexeme) and _is_flat(node):
            return _pattern(node)
        if isinstance(node, Json):
            node = schemas.setdefault(node.schema, node)
        if (node, in_lexeme) not in names:
            names[node, in_lexeme] = f"{'T' if in_lexeme else 'r'}{len(names)}"
            todo.append((node, in_lexeme))
        return names[node, in_lexeme]

    lines = [f"start: {mention(root, False)}"]
    while todo:
        checkpoint()
        node, in_lexeme = todo.pop()
        parts = [mention(part, in_lexeme) for part in node.parts]
        match node:
            case Json():
                body = f"%json {node.schema}"
            case Token():
                body = " | ".join(f"<[{token}]>" for token in tokens[node.among])
            case Lexeme():
                unwanted = [f"~{mention(node.unwanted, True)}"] if node.unwanted else []
                body = " & ".join([*(mention(each, True) for each in node.wanted), *unwanted])
            case Unordered():
                body = _unordered(node, f"{names[node, in_lexeme]}_rest", parts)
            case Either():
                body = " | ".join(parts)
            case Times():
                body = parts[0] + _counts(node)
            case _:
                body = " ".join(parts) or '""'
        lines.append(f"{names[node, in_lexeme]}: {body}")
    if root not in whole and any(isinstance(node, Unforced) for node, _ in names):
        forcing = False
    return ("" if forcing else NO_FORCING) + "\n".join(lines) + "\n"


def _unordered(node: Unordered, rest: str, parts: list[str]) -> str:
    """A rule's body, and a parametric rule for the rest, with a bit for each member so far."""
    separator, *members = parts
    last = [members.pop()] if node.repeats_last else []
    firsts = [f"{each} {rest}::{1 << bit:#x}" for bit, each in enumerate(members)]
    firsts += [f"{each} {rest}::0x0" for each in last]
    nexts = [f'"" %if is_ones([0:{node.required}])' if node.required else '""']
    for bit, each in enumerate(members):
        nexts.append(f"{separator} {each} {rest}::set_bit({bit}) %if bit_clear({bit})")
    nexts += [f"{separator} {each} {rest}::_" for each in last]
    return " | ".join(firsts) + f"\n{rest}::_ : " + "\n  | ".join(nexts)


def _is_flat(node: Node) -> bool:
    return all(isinstance(part, Character) for part in node.parts)


def _pattern(node: Node) -> str:
    """A character, or a node made only of characters, as one regular expression."""
    if isinstance(node, Character):
        return f"/{_character(node.ranges)}/"
    parts = [_character(part.ranges) for part in node.parts if isinstance(part, Character)]
    if isinstance(node, Times):
        return f"/{parts[0]}{_counts(node)}/"
    return f"/{('|' if isinstance(node, Either) else '').join(parts)}/" if parts else '""'


def _counts(node: Times) -> str:
    return f"{{{node.least},{'' if node.most is None else node.most}}}"


@functools.lru_cache(4096)
def _character(ranges: Ranges) -> str:
    spans = [_escape(a) if a == b else f"{_escape(a)}-{_escape(b)}" for a, b in ranges]
    return spans[0] if ranges[0][0] == ranges[-1][1] else f"[{''.join(spans)}]"


def _escape(code: int) -> str:
    return chr(code) if code < 0x80 and chr(code).isalnum() else f"\\x{{{code:x}}}"
