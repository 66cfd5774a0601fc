"""The work that matching may do outside the DFA cache."""

from __future__ import annotations

from stopwhen.errors import RequestError
from stopwhen.rules.regex import limits

# Text that is longer than this is taken to be more than one token.
_TOKEN_LENGTH = 32


#: Steps that take about a millisecond.
_STEPS_BETWEEN_RESTS = 500


class WorkBudget:
    """Counts steps, and raises `RequestError` at a limit. The regexes of a reply share one."""

    __slots__ = ("_characters", "_paid_for", "_piece_length", "_rested", "_spent", "_spent_earlier")

    def __init__(self) -> None:
        self._characters = self._piece_length = 0
        self._spent = self._spent_earlier = self._rested = 0
        self._paid_for: set[str] = set()

    @property
    def needs_rest(self) -> bool:
        """Whether a search should hand back control, before it works out another edge."""
        return self._spent > self._rested + _STEPS_BETWEEN_RESTS

    def rest(self) -> None:
        self._rested = self._spent

    def arrive(self, length: int) -> None:
        """Start on a new piece of text."""
        self._characters += length
        self._piece_length = length
        self._spent_earlier = self._spent

    def spend(self, steps: int) -> None:
        self._spent += steps
        on_piece = self._spent - self._spent_earlier
        if on_piece > limits.MAX_WORK_PER_TOKEN:
            if self._piece_length <= _TOKEN_LENGTH:
                raise _too_costly("MAX_WORK_PER_TOKEN", "a token")
            if on_piece > limits.MAX_WORK_PER_PIECE:
                raise _too_costly("MAX_WORK_PER_PIECE", "a long piece of text")
        earned = limits.MAX_WORK_PER_CHARACTER * self._characters
        if self._spent > limits.MAX_WORK_PER_REPLY + earned:
            raise _too_costly("MAX_WORK_PER_REPLY", "a reply")

    def spend_once(self, item: str, steps: int) -> None:
        """Pay for something that several patterns may need, and only the first has to make."""
        if item not in self._paid_for:
            self._paid_for.add(item)
            self.spend(steps)


def _too_costly(limit: str, unit: str) -> RequestError:
    return RequestError(
        f"needs more than {getattr(limits, limit)} steps for {unit} ({limit}) to follow all the "
        "ways in which it could match; begin it with ^ or with fixed text, use smaller counts in "
        "its repeats, or use fewer patterns"
    )
