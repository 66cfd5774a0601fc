"""Lexemes and unordered members, written out in the kinds of node that GBNF has."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from stopwhen.grammar.graph import (
    Character,
    Either,
    Lexeme,
    Node,
    Series,
    Times,
    Unordered,
    one_of,
)
from stopwhen.grammar.limits import MAX_AUTOMATON_STEPS, MAX_UNORDERED_GBNF_KEYS
from stopwhen.threads import checkpoint

#: The nodes still to be matched, innermost first, each with how many parts or repeats are done.
Stack: TypeAlias = tuple[tuple[Node, int], ...]
#: For each language of a lexeme, the stacks that are empty or wait for a character.
_State: TypeAlias = tuple[frozenset[Stack], ...]


def expand(stack: Stack) -> Iterator[Stack]:
    """The stacks that this one becomes without reading. No character is on top of it."""
    (node, done), below = stack[0], stack[1:]
    if isinstance(node, Either):
        yield from (((part, 0), *below) for part in node.parts)
    elif isinstance(node, Times):
        if done >= node.least:
            yield below
        if node.most is None:
            yield ((node.parts[0], 0), (node, min(done + 1, node.least)), *below)
        elif done < node.most:
            yield ((node.parts[0], 0), (node, done + 1), *below)
    elif done + 1 < len(node.parts):
        yield ((node.parts[done], 0), (node, done + 1), *below)
    else:  # The last part takes the series' place, so that right recursion does not pile up.
        yield (*((part, 0) for part in node.parts[done:]), *below)


def orderings(node: Unordered) -> Node:
    """A rule for each set of members so far. Those past the limit follow the rest, in order."""
    separator, *members = node.parts
    others = [members.pop()] if node.repeats_last else []
    free = members[:MAX_UNORDERED_GBNF_KEYS]
    later = [
        Times([Series([separator, each])], least=int(at < node.required), most=1)
        for at, each in enumerate(members)
    ]
    repeats: list[Node] = [
        Times([Series([separator, each])], least=0, most=None) for each in others
    ]
    tails = [Series(repeats)]
    for each in reversed(later[len(free) :]):
        tails.insert(0, Series([each, tails[0]]))

    needed = (1 << min(node.required, len(free))) - 1
    rests = [Either() for _ in range(1 << len(free))]

    def onward(seen: int) -> list[Node]:
        unseen = ((each, 1 << bit) for bit, each in enumerate(free) if not seen & 1 << bit)
        steps = [*unseen, *((each, 0) for each in others)]
        return [Series([each, rests[seen | bit]]) for each, bit in steps]

    for seen, rest in enumerate(rests):
        rest.parts = [Series([separator, Either(onward(seen))])]
        rest.parts += tails[:1] if seen & needed == needed else []
    skipping = zip(members[len(free) :], tails[1:], strict=True) if not needed else ()
    return Either([*onward(0), *(Series([*each]) for each in skipping)])


def automaton(lexeme: Lexeme) -> Node | None:
    """A rule for each state of the lexeme's DFA, or None if that is too much work."""
    if len(lexeme.wanted) == 1 and not lexeme.unwanted:
        return lexeme.wanted[0]
    languages = [*lexeme.wanted, lexeme.unwanted or Either()]
    todo = [tuple(_settled([((each, 0),)]) for each in languages)]
    rules: dict[_State, Node] = {todo[0]: Series()}
    steps = 0
    for state in todo:
        moves: defaultdict[_State, list[tuple[int, int]]] = defaultdict(list)
        for span, following in _moves(state):
            checkpoint()
            if (steps := steps + sum(map(len, (*state, *following)))) > MAX_AUTOMATON_STEPS:
                return None
            if all(following[:-1]):
                moves[following].append(span)
        loop = [Times([one_of(moves.pop(state))], least=0, most=None)] if state in moves else []
        fresh = [each for each in moves if each not in rules]
        todo += fresh
        rules |= {each: Series() for each in fresh}
        ways: list[Node] = [Series([one_of(spans), rules[each]]) for each, spans in moves.items()]
        *wanted, unwanted = (() in stacks for stacks in state)
        ways += [Series()] if all(wanted) and not unwanted else []
        rules[state].parts = [*loop, Either(ways)]
    return rules[todo[0]]


def _moves(state: _State) -> Iterator[tuple[tuple[int, int], _State]]:
    """Each span of characters that a state treats alike, and the state that it leads to."""
    waiting = [
        [
            (low, high, stack[1:])
            for stack in filter(None, stacks)
            if isinstance(node := stack[0][0], Character)
            for low, high in node.ranges
        ]
        for stacks in state
    ]
    edges = {edge for spans in waiting for low, high, _ in spans for edge in (low, high + 1)}
    for first, after in itertools.pairwise(sorted(edges)):
        matched = ([rest for low, high, rest in spans if low <= first <= high] for spans in waiting)
        yield (first, after - 1), tuple(map(_settled, matched))


def _settled(stacks: Iterable[Stack]) -> frozenset[Stack]:
    todo = list(stacks)
    seen, settled = set(todo), set[Stack]()
    for stack in todo:
        if not stack or isinstance(stack[0][0], Character):
            settled.add(stack)
        else:
            fresh = set(expand(stack)) - seen
            seen |= fresh
            todo += fresh
    return frozenset(settled)
