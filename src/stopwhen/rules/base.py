"""What every rule shares: the options, the operators and the JSON form."""

from __future__ import annotations

import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, TypedDict, get_args

from stopwhen.errors import RequestError
from stopwhen.rules.limits import DEFAULT_RETRIES, DEFAULT_TIMES, MAX_INSERT_LENGTH
from stopwhen.rules.matcher import Matcher
from stopwhen.rules.named_functions import json_name
from stopwhen.rules.settings import check, setting, settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from stopwhen.rules.output import Output
    from stopwhen.rules.stopped_by import StoppedBy

Scope = Literal["answer", "reasoning", "all"]
ActionName = Literal["stop", "retry", "recover", "insert", "answer"]
Groups: TypeAlias = Mapping[int | str, str | None]
#: A text, or a function of the match that gives one. It may be `async`.
Insertion: TypeAlias = "str | Callable[[StoppedBy], str | Awaitable[str | None] | None]"

ACTIONS = list(get_args(ActionName))
_NAMED_FUNCTION = {
    "type": "object",
    "properties": {"function": {"type": "string"}},
    "required": ["function"],
    "additionalProperties": False,
}


class CommonOptions(TypedDict, total=False):
    """`Options`, less the two for which `loop` has defaults of its own."""

    keep: bool | None
    count: int
    scope: Scope | None
    name: str | None
    insert: Insertion | None
    times: int | None


class Options(CommonOptions, total=False):
    """The keyword arguments that every rule takes."""

    action: ActionName | None
    retries: int | None


@dataclass(frozen=True, repr=False)
class Rule:
    """A condition that ends a reply, or acts on it. It is immutable, so replies can share one."""

    #: The `type` of the JSON form, and the `rule` of `stopped_by`.
    type: ClassVar[str]

    _: KW_ONLY
    keep: bool | None = setting(
        "Whether the match stays in the reply.", type="boolean", default=None
    )
    count: int = setting(
        "Fire on the n-th match.", type="integer", minimum=1, limit="MAX_COUNT", default=1
    )
    scope: Scope | None = setting(
        "The part of the reply to read.", enum=["answer", "reasoning", "all"], default=None
    )
    name: str | None = setting(
        "A label, returned in `stopped_by`.", type="string", limit="MAX_NAME_LENGTH", default=None
    )
    action: ActionName | None = setting(
        "What to do when it fires. `recover` is another word for `retry`.",
        enum=ACTIONS,
        default=None,
    )
    retries: int | None = setting(
        "How often one reply may go back.",
        type="integer",
        minimum=0,
        limit="MAX_ACTIONS",
        default=None,
    )
    insert: Insertion | None = setting(
        "The text to write at the match, or the operator's function that gives it.",
        anyOf=[{"type": "string", "maxLength": MAX_INSERT_LENGTH}, _NAMED_FUNCTION],
        default=None,
    )
    times: int | None = setting(
        "How often it inserts before it rests.",
        type="integer",
        minimum=1,
        limit="MAX_ACTIONS",
        default=None,
    )

    def __post_init__(self) -> None:
        for option in settings(type(self)):
            check(option, getattr(self, option.name))
        if self.insert is not None and not callable(self.insert):
            check_insert(self.insert)
        action = self.own_action
        if self.insert is not None and action not in ("insert", "answer"):
            raise RequestError(f'cannot go with action="{self.action}"', param="insert")
        if action == "insert" and self.insert is None:
            raise RequestError('is required with action="insert"', param="insert")
        if action == "answer" and self.scope == "answer":
            raise RequestError('must be "reasoning" with action="answer"', param="scope")

    @property
    def own_action(self) -> ActionName | None:
        """The action that this rule itself asks for, under its main name."""
        action: ActionName | None = self.given("action")
        if action is None:
            return None if self.insert is None else "insert"
        return "retry" if action == "recover" else action

    def given(self, option: str) -> Any:
        """The value of an option, or None if it was left at its default."""
        value = getattr(self, option)
        return None if value == self.__dataclass_fields__[option].default else value

    # The operators import late because what they build is itself a rule.

    def __or__(self, other: RuleLike) -> Rule:
        """Fire on whichever fires first."""
        from stopwhen.rules.parsing import join

        return join("any", (self, other))

    def __ror__(self, other: RuleLike) -> Rule:
        from stopwhen.rules.parsing import join

        return join("any", (other, self))

    def __and__(self, other: RuleLike) -> Rule:
        """Fire on the last to fire, once both have."""
        from stopwhen.rules.parsing import join

        return join("all", (self, other))

    def __rand__(self, other: RuleLike) -> Rule:
        from stopwhen.rules.parsing import join

        return join("all", (other, self))

    def then(self, other: RuleLike, **options: Unpack[Options]) -> Rule:
        """Fire on `other`, which starts reading where this rule's match ends."""
        from stopwhen.rules.parsing import join

        return join("sequence", (self, other), **options)

    def to_json(self) -> dict[str, Any]:
        """The form that `rule` and the HTTP API take, with defaults left out."""
        form = {"type": self.type, **self._given()}
        if callable(self.insert):
            form["insert"] = {"function": json_name(self.insert)}
        return form

    def literals(self) -> list[str]:
        """The texts and patterns that this rule names."""
        return []

    def walk(self) -> Iterator[Rule]:
        """This rule, and every rule inside it."""
        yield self

    def _given(self) -> dict[str, Any]:
        values = ((option, getattr(self, option.name)) for option in settings(type(self)))
        return {option.name: value for option, value in values if value != option.default}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, repr=False)
class Leaf(Rule):
    """A rule that holds no others."""

    #: What the options are when neither this rule nor one around it sets them.
    default_keep: ClassVar[bool] = True
    default_scope: ClassVar[Scope] = "answer"
    default_action: ClassVar[ActionName] = "stop"
    default_times: ClassVar[int] = DEFAULT_TIMES

    #: Whether its match is a fault, which no action leaves in the reply.
    rejects: ClassVar[bool] = False
    #: Whether the fault begins where the match does. If not, a retry looks for the place in it.
    locates_fault: ClassVar[bool] = True
    #: Whether a forced start, `min_tokens` and inserted text are safe from it.
    protectable: ClassVar[bool] = True

    #: Where in the request it was given, for the errors that come up only in mid-reply.
    param: str = field(default="stop_when", compare=False, kw_only=True)

    def blamed(self, error: RequestError) -> RequestError:
        """An error met while reading, as one that names this rule and the parameter it is in."""
        subject = " ".join([f"the {self.type}", *map(reprlib.repr, self.literals())])
        return RequestError(f"{subject} failed: {error.message}", param=self.param)

    def __post_init__(self) -> None:
        super().__post_init__()
        action = self.own_action or self.default_action
        if self.times is not None and action not in ("insert", "answer"):
            raise RequestError("needs an insert beside it", param="times")
        # A loop's `retries` has always been taken without its action.
        if self.retries is not None and action != "retry" and self.type != "loop":
            raise RequestError('needs action="retry" beside it', param="retries")

    @property
    def default_retries(self) -> int:
        return DEFAULT_RETRIES

    def keeps(self, action: ActionName, inserts: bool) -> bool:
        """Whether the match stays in the reply, if `keep` does not say."""
        return not (self.rejects or action == "retry") and (inserts or self.default_keep)

    def groups(self, text: str, start: int, end: int) -> Groups:
        """The parts of the match `text[start:end]` that `stopped_by` reports.

        This is asked once, of the rule that ends the reply. `text` runs from the beginning of what
        the rule could see to at least the character that settled the match.
        """
        return {}


def check_insert(text: object) -> str:
    """Refuse what cannot be inserted."""
    if not isinstance(text, str):
        raise RequestError(f"must be a text, not {reprlib.repr(text)}", param="insert")
    if len(text) > MAX_INSERT_LENGTH:
        fault = f"has more than {MAX_INSERT_LENGTH} characters (MAX_INSERT_LENGTH)"
        raise RequestError(fault, param="insert")
    if text.encode(errors="ignore").decode() != text:
        raise RequestError("has half of a surrogate pair", param="insert")
    return text


@dataclass(frozen=True, repr=False)
class Search(Leaf, ABC):
    """A rule that looks for a stretch of text, and finds the same one however the text arrives."""

    #: Whether the end of a reply that ran out of tokens or time can settle a match.
    settles_when_cut: ClassVar[bool] = True

    @property
    def looks_back(self) -> bool:
        """Whether, after `a.then(...)`, the text up to the end of `a`'s match is its context."""
        return True

    @abstractmethod
    def matcher(self, before: str, cutting: bool) -> Matcher:
        """Fresh state for one search.

        Args:
            before: The text just ahead of the first character to be fed, as context in which no
                match may start: up to `MAX_LOOKBEHIND` characters, and empty at the beginning.
            cutting: Whether the match would be cut from the reply, which decides `Matcher.held`.
        """


@dataclass(frozen=True, repr=False)
class Check(Leaf, ABC):
    """A rule that is asked, as tokens arrive, whether to stop. Its match is `Output.delta`."""

    @property
    def interval(self) -> int | Literal["line", "end"]:
        """How many tokens pass between two questions, or that one follows each line or the end."""
        return 1

    @property
    def reads_text(self) -> bool:
        """Whether it needs all the text so far, which costs a copy each time."""
        return True

    @abstractmethod
    def may_block(self, output: Output) -> bool:
        """Whether asking about this output could hold up an event loop."""

    @abstractmethod
    def test(self) -> Callable[[Output], bool | Awaitable[bool]]:
        """What to ask during one reply. It raises nothing but `StopwhenError`."""


@dataclass(frozen=True, repr=False)
class TokenRule(Leaf, ABC):
    """A rule that reads tokens, not text. Its match is kept, and shows an unfinished reply."""

    @abstractmethod
    def reader(self) -> Callable[[Hashable], int]:
        """Fresh state for one search.

        It is called with each token's id, or with its text where there are no ids. It returns how
        many of the last tokens make up the match, or 0 for none. It is a method of its state, so
        that a snapshot can copy that.
        """


RuleLike: TypeAlias = (
    "Rule | Mapping[str, Any] | re.Pattern[str] | Callable[..., object] | Sequence[RuleLike]"
)
