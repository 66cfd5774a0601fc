"""What a request gives back: chunks as it goes, which join into a reply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from stopwhen.engines.extras import Extras, join_extras
from stopwhen.engines.protocol import FinishReason
from stopwhen.errors import StopwhenError
from stopwhen.formats import CallDelta
from stopwhen.rules import StoppedBy
from stopwhen.transcript import Logprob

ThinkingClosed = Literal["budget", "loop", "rule"]


@dataclass(frozen=True)
class Usage:
    """Tokens used.

    Attributes:
        prompt_tokens: Those of the prompt and of a forced start.
        completion_tokens: All that were generated, including any that were cut or discarded.
        cached_tokens: The prompt tokens that did not have to be read again.
        reasoning_tokens: The completion tokens that went on thinking.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def to_json(self) -> dict[str, Any]:
        """OpenAI's form."""
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.total_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        }


@dataclass(frozen=True)
class ToolCall:
    """A call that the model made.

    Attributes:
        arguments: JSON text.
        extras: A remote server's own fields, such as a signature that it needs back.
    """

    id: str
    name: str
    arguments: str
    extras: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        """OpenAI's form, which can go back into `messages`."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function, **self.extras}


@dataclass(frozen=True)
class Action:
    """Something that a rule did to a reply, short of ending it.

    Attributes:
        rule: The type of the rule, such as `ban`.
        name: The rule's `name`.
        action: `retry`, `insert` or `answer`.
        scope: `answer` or `reasoning`.
        start: Where in that text the inserted text begins, or the place that was gone back to.
        end: Where the inserted text ends, or else `start`.
    """

    rule: str
    name: str | None
    action: str
    scope: str
    start: int
    end: int

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Vote:
    """How the samples of a reply voted.

    Attributes:
        answer: The one with the most votes, or None if every sample abstained.
        counts: The votes for each answer, most first.
        settled: Whether the winner got its lead, or could not be caught.
    """

    answer: str | None
    counts: dict[str, int]
    settled: bool

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(slots=True)
class Chunk:
    """What is new in one choice. Its last chunk has a `finish_reason`, and the fields after it."""

    index: int = 0
    text: str = ""
    reasoning: str = ""
    tool_calls: Sequence[CallDelta] = ()
    token_ids: Sequence[int] = ()
    logprobs: Sequence[Logprob] = ()
    finish_reason: FinishReason | None = None
    stopped_by: StoppedBy | None = None
    usage: Usage | None = None
    recoveries: int = 0
    thinking_closed: ThinkingClosed | None = None
    actions: Sequence[Action] = ()
    vote: Vote | None = None
    extras: Extras | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Choice:
    """One whole answer.

    Attributes:
        finish_reason: None only if the request failed.
        token_ids: Those of what was generated and kept, where the engine gives them.
        recoveries: How many times it went back out of a loop.
        thinking_closed: What closed the thinking, if the model did not.
        actions: What its rules did short of stopping it, in order.
        vote: The tally, on the winner of a vote.
        extras: The fields of a remote server's reply that are only passed on.
    """

    index: int = 0
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    stopped_by: StoppedBy | None = None
    token_ids: list[int] = field(default_factory=list, repr=False)
    logprobs: list[Logprob] = field(default_factory=list, repr=False)
    recoveries: int = 0
    thinking_closed: ThinkingClosed | None = None
    actions: list[Action] = field(default_factory=list)
    vote: Vote | None = field(default=None, repr=False)
    extras: Extras | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Plain data, without the token ids or any optional field that is empty."""
        optional = {
            "reasoning": self.reasoning,
            "tool_calls": [call.to_json() for call in self.tool_calls],
            "logprobs": [_plain(each) for each in self.logprobs],
            "recoveries": self.recoveries,
            "thinking_closed": self.thinking_closed,
            "actions": [action.to_json() for action in self.actions],
        }
        return {
            "text": self.text,
            "finish_reason": self.finish_reason,
            "stopped_by": self.stopped_by and self.stopped_by.to_json(),
            **{name: value for name, value in optional.items() if value},
        }


@dataclass(frozen=True)
class Reply:
    """The choices for one prompt. Its other attributes are those of the first.

    Attributes:
        error: Why this row of a batch failed. The text up to the failure is kept.
        vote: The tally, if a vote was asked for. The first choice is then a winner.
    """

    choices: list[Choice]
    usage: Usage
    error: StopwhenError | None = None
    vote: Vote | None = None

    @property
    def text(self) -> str:
        return self.choices[0].text

    @property
    def reasoning(self) -> str:
        return self.choices[0].reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.choices[0].tool_calls

    @property
    def finish_reason(self) -> FinishReason | None:
        return self.choices[0].finish_reason

    @property
    def stopped_by(self) -> StoppedBy | None:
        return self.choices[0].stopped_by

    @property
    def recoveries(self) -> int:
        return self.choices[0].recoveries

    @property
    def actions(self) -> list[Action]:
        return self.choices[0].actions

    def to_json(self) -> dict[str, Any]:
        """The first choice and `usage`, with all the `choices` if there are several."""
        record = {**self.choices[0].to_json(), "usage": self.usage.to_json()}
        if len(self.choices) > 1:
            record["choices"] = [choice.to_json() for choice in self.choices]
        if self.vote:
            record["vote"] = self.vote.to_json()
        return record


def join(chunks: Iterable[Chunk]) -> list[Choice]:
    """Put the chunks of each choice together."""
    by_choice = defaultdict(list)
    for chunk in chunks:
        by_choice[chunk.index].append(chunk)
    return [_choice(by_choice[index]) for index in sorted(by_choice)]


def _choice(chunks: Sequence[Chunk]) -> Choice:
    calls = defaultdict(list)
    for chunk in chunks:
        for delta in chunk.tool_calls:
            calls[delta.index].append(delta)
    last, extras = chunks[-1], join_extras(chunk.extras for chunk in chunks)
    return Choice(
        index=last.index,
        text="".join(chunk.text for chunk in chunks),
        reasoning="".join(chunk.reasoning for chunk in chunks),
        tool_calls=[
            ToolCall(
                id=next((delta.id for delta in deltas if delta.id), ""),
                name="".join(delta.name or "" for delta in deltas),
                arguments="".join(delta.arguments for delta in deltas),
                extras=extras.calls.get(index, {}) if extras else {},
            )
            for index, deltas in calls.items()
        ],
        finish_reason=last.finish_reason,
        stopped_by=last.stopped_by,
        token_ids=[token for chunk in chunks for token in chunk.token_ids],
        logprobs=[each for chunk in chunks for each in chunk.logprobs],
        recoveries=last.recoveries,
        thinking_closed=last.thinking_closed,
        actions=list(last.actions),
        vote=last.vote,
        extras=extras,
    )


def _plain(logprob: Logprob) -> dict[str, Any]:
    top = [{"token": each.token, "logprob": each.logprob} for each in logprob.top]
    return {"token": logprob.token, "logprob": logprob.logprob, **({"top": top} if top else {})}
