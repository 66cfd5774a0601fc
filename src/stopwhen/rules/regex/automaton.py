"""A DFA over lists of threads, built as text calls for it and shared by all who use the pattern.

A state holds no positions, or it could not be shared. It numbers the places where its threads began
and ended, from the earliest; a search keeps the positions of those places, and each edge says which
of them are still needed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from stopwhen.rules.regex.alphabet import NOTHING, Kind
from stopwhen.rules.regex.budget import WorkBudget
from stopwhen.rules.regex.cache import CACHE, EDGE_WEIGHT, STATE_WEIGHT, THREAD_WEIGHT
from stopwhen.rules.regex.program import ACCEPT, Program
from stopwhen.rules.regex.syntax import parse
from stopwhen.rules.regex.threads import MATCHED, Behind, Lineup, Origin, Step, Threads, footprint

#: In the place of a thread's end: it is still reading, or has only just accepted.
NOW = -1

#: The end of the stream acts as a character that nothing matches.
END = ""

# The steps that an edge costs apart from its threads.
_EDGE_STEPS = 8

#: Given the old places' positions and then the character's, picks the new places' positions.
Keep: TypeAlias = Callable[[tuple[int, ...]], tuple[int, ...]]

#: Where a character leads: the next state; a `Keep`, unless the places stay as they are and the
#: match is not settled; and, if the state is anchored, where each of its threads came from.
Edge: TypeAlias = "tuple[State, Keep | None, tuple[Origin, ...]]"


@dataclass(eq=False, repr=False, slots=True)
class Context:
    """What the pattern can know of the text before a position."""

    behind: Behind
    following: dict[Kind, Context] = field(default_factory=dict)
    #: The threads of a match that begins here, and what is left of them after one character.
    beginning: Threads | None = None
    begun: dict[Kind, Threads] = field(default_factory=dict)


@dataclass(eq=False, repr=False, slots=True)
class State:
    """The threads that are alive at a position.

    Attributes:
        anchored: Whether this follows one beginning, and does not search for later ones.
        starts: For each thread, the place where it began.
        ends: For each thread, the place where it accepted, or `NOW`.
        settled: Whether the first thread is the match, whatever comes next.
        holds: The earliest place at which a match could end, and at which one could start.
        edges: By character. The hot path reads this, with no lock.
    """

    context: Context
    anchored: bool
    threads: Threads
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    settled: bool = field(init=False)
    holds: tuple[int | None, int | None] = field(init=False)
    edges: dict[str, Edge] = field(default_factory=dict)
    by_kind: dict[Kind, Edge] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settled = self.threads[:1] == (MATCHED,)
        self.holds = min(set(self.ends) - {NOW}, default=None), min(self.starts, default=None)


class Automaton:
    """One pattern's states. Any number of searches, on any threads, can share it."""

    def __init__(self, pattern: str) -> None:
        self.entries = 0
        self._pattern = pattern
        self._kinds: dict[str, Kind] = {}
        self._distinct_kinds: dict[Kind, Kind] = {}
        self._contexts: dict[tuple[Threads, ...], Context] = {}
        self._states: dict[tuple[Any, ...], State] = {}
        self._origin: Context | None = None
        self.program = Program(parse(pattern))

    def __del__(self) -> None:
        self.forget()  # Its states lead to one another, and would wait for a full collection.

    def __reduce__(self) -> tuple[Any, ...]:
        return automaton_for, (self._pattern,)

    def search_from(self, before: str, budget: WorkBudget) -> State:
        """The state in which a search begins, after the text `before`."""
        with CACHE.lock:
            CACHE.trim()
            CACHE.keep(self)
            return self._state(self._context_after(before, budget), False, (), (), ())

    def anchor(self, entry: int, before: str, budget: WorkBudget) -> Edge:
        """The way into a match that begins at the address `entry`, right after `before`."""
        with CACHE.lock:
            CACHE.trim()
            context = self._context_after(before, budget)
            lineup = Step(self.program, NOTHING, context.behind, budget).begin(entry)
            return self._anchored_edge(context, lineup)

    def follow(self, state: State, character: str, budget: WorkBudget) -> Edge:
        """The edge for a character or `END`, worked out if need be, and noted in `state.edges`."""
        with CACHE.lock:
            CACHE.trim()
            budget.spend(1)
            kind = self._kind(character, budget)
            if kind not in state.by_kind:
                state.by_kind[kind] = self._edge(state, kind, budget)
            edge = state.edges[character] = state.by_kind[kind]
            CACHE.add(self, 1)
            return edge

    def forget(self) -> None:
        """Drop every edge. A search that is under way keeps its state, and goes on from there."""
        for state in self._states.values():
            state.edges.clear()
            state.by_kind.clear()
        for context in self._contexts.values():
            context.following.clear()
            context.begun.clear()
        self._kinds, self._distinct_kinds, self._contexts, self._states = {}, {}, {}, {}
        self._origin = None

    def _edge(self, state: State, kind: Kind, budget: WorkBudget) -> Edge:
        budget.spend(_EDGE_STEPS)
        context = self._following(state.context, kind, budget)
        step = Step(self.program, kind, context.behind, budget)
        lineup = step.advance(state.threads)
        if state.anchored:
            return self._anchored_edge(context, lineup)

        if MATCHED not in lineup.origins:
            for thread in self._begun(state.context, kind, step, budget):
                lineup.add(thread, (len(state.threads), 0))

        # The character's own position is one more place, after the state's.
        here = max((*state.starts, *state.ends), default=NOW) + 1
        old_starts = (*state.starts, here)
        old_ends = [
            here if end == NOW and thread[0] == ACCEPT else end
            for thread, end in zip(state.threads, state.ends, strict=True)
        ] + [NOW]
        starts = [old_starts[parent] for parent, _ in lineup.origins.values()]
        ends = [old_ends[parent] for parent, _ in lineup.origins.values()]
        kept = sorted({*starts, *ends} - {NOW})
        renumber = ({place: number for number, place in enumerate(kept)} | {NOW: NOW}).__getitem__
        target = self._state(
            context, False, lineup.threads, tuple(map(renumber, starts)), tuple(map(renumber, ends))
        )
        unchanged = kept == list(range(here)) and not target.settled
        CACHE.add(self, EDGE_WEIGHT + len(kept) // 4)
        return target, None if unchanged else _picker(kept), ()

    def _anchored_edge(self, context: Context, lineup: Lineup) -> Edge:
        origins = tuple(lineup.origins.values())
        CACHE.add(self, EDGE_WEIGHT + len(origins) * (2 + self.program.group_count // 128))
        return self._state(context, True, lineup.threads, (), ()), None, origins

    def _begun(self, context: Context, kind: Kind, step: Step, budget: WorkBudget) -> Threads:
        """The threads of a match that begins with this character.

        Keeping them out of the states makes a long list of alternatives cost once, not in each.
        """
        if context.beginning is None:
            here = Step(self.program, kind, context.behind, budget)
            context.beginning = here.begin(self.program.entry).threads
            CACHE.add(self, THREAD_WEIGHT * footprint(context.beginning))
        if kind not in context.begun:
            context.begun[kind] = step.advance(context.beginning).threads
            CACHE.add(self, 1 + THREAD_WEIGHT * footprint(context.begun[kind]))
        budget.spend(len(context.begun[kind]))
        return context.begun[kind]

    def _context_after(self, before: str, budget: WorkBudget) -> Context:
        if self._origin is None:
            self._origin = self._context({}, NOTHING, budget)
            # The cache keeps the program alive too.
            CACHE.add(self, STATE_WEIGHT + THREAD_WEIGHT * len(self.program.instructions))
        context = self._origin
        for character in before[max(len(before) - self.program.reach, 0) :]:
            context = self._following(context, self._kind(character, budget), budget)
        return context

    def _following(self, context: Context, kind: Kind, budget: WorkBudget) -> Context:
        if kind not in context.following:
            context.following[kind] = self._context(context.behind, kind, budget)
            CACHE.add(self, 1)
        return context.following[kind]

    def _context(self, before: Behind, kind: Kind, budget: WorkBudget) -> Context:
        behind: Behind = {}
        Step(self.program, kind, behind, budget).look_behind(before)
        key = tuple(behind.values())
        if key not in self._contexts:
            self._contexts[key] = Context(behind)
            CACHE.add(self, STATE_WEIGHT + THREAD_WEIGHT * sum(map(footprint, key)))
        return self._contexts[key]

    def _state(self, *key: Any) -> State:
        state = self._states.get(key)
        if state is None:
            state = self._states[key] = State(*key)
            CACHE.add(self, STATE_WEIGHT + THREAD_WEIGHT * footprint(state.threads))
        return state

    def _kind(self, character: str, budget: WorkBudget) -> Kind:
        if character not in self._kinds:
            kind = NOTHING if character == END else self.program.alphabet.kind(character, budget)
            CACHE.add(self, 2 if kind in self._distinct_kinds else EDGE_WEIGHT + len(kind))
            self._kinds[character] = self._distinct_kinds.setdefault(kind, kind)
        return self._kinds[character]


# An automaton lives while a rule uses it, or it is among the latest in the cache.
_automata: WeakValueDictionary[str, Automaton] = WeakValueDictionary()


def automaton_for(pattern: str) -> Automaton:
    """The automaton for a pattern, warm if a recent request had the same one."""
    return _automata.get(pattern) or _automata.setdefault(pattern, Automaton(pattern))


def _picker(indices: list[int]) -> Keep:
    # Given fewer than two indices, `itemgetter` would not return a tuple.
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))
