"""What the generation layer asks of an engine, and what it gets back.

An engine only continues text. Rules, choices, thinking, tool calls and recovery are built on top,
once for all engines.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from stopwhen.engines.detour import RuledOut
from stopwhen.engines.extras import Extras, Json
from stopwhen.engines.lease import Lease
from stopwhen.engines.memo import Memo
from stopwhen.engines.template import ChatTemplate, Rendered
from stopwhen.errors import RequestError
from stopwhen.formats import CallDelta
from stopwhen.grammar import Grammar
from stopwhen.params import Params
from stopwhen.transcript import Logprob, TokenSpan

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(frozen=True)
class Conversation:
    """Messages for an engine that renders its own template. The reply's turn is not among them."""

    messages: Sequence[Mapping[str, Any]]


Prompt: TypeAlias = str | Sequence[int] | Rendered | Conversation


@dataclass(frozen=True)
class Request:
    """A request to continue one choice. A choice can take several.

    Attributes:
        prompt: An engine with a `template` gets a chat as `Rendered`, any other as `Conversation`.
        params: The engine acts on those that it `supports`. `max_tokens`, `min_tokens` and `seed`
            are already adjusted for what the choice has used.
        prefix: The reply so far, which the model continues: a forced start, or what was kept of
            earlier requests. It is not sent back.
        generated: The stretches of `prefix` that the model wrote, with their tokens. An engine
            that takes token ids continues from those, rather than tokenizing the text again.
        grammar: What the end of `prefix`, from `grammar_from`, and the new text must form together.
        alternatives: How many to report beside each token's logprob. None asks for no logprobs.
        echo: Whether `PromptInfo` should have the prompt's text and, if asked for, its logprobs.
        named: Texts that rules and formats look for. A control token gives no text unless it is
            in one of these.
        avoid: Continuations of `prefix` that turned out to be loops, to steer away from.
        ruled_out: Continuations of `prefix` that the model must leave, on an `embedded` engine.
        lease: Shared with the next request that will begin with the same tokens, if one may come.
        memo: Shared by all the requests for one prompt, for the work that need be done only once.
        owner: The same for all that one client's request has led to. Owners share slots fairly.
    """

    prompt: Prompt
    params: Params
    prefix: str = ""
    generated: Sequence[TokenSpan] = ()
    grammar: Grammar | None = None
    grammar_from: int = 0
    alternatives: int | None = None
    echo: bool = False
    named: Sequence[str] = ()
    avoid: Sequence[str] = ()
    ruled_out: Sequence[RuledOut] = ()
    lease: Lease | None = None
    memo: Memo | None = None
    owner: Hashable = field(default_factory=object)


@dataclass(frozen=True, slots=True)
class PromptInfo:
    """The size of the prompt with its prefix, and its echo. A later one replaces an earlier one."""

    tokens: int
    cached: int = 0
    text: str | None = None
    logprobs: Sequence[Logprob] = ()


@dataclass(slots=True)
class Step:
    """The next of the output: one token, wherever the engine can tell them apart.

    Attributes:
        text: Whole characters. It is empty for a token that ends in the middle of one.
        tokens: How many generated tokens this stands for. An end-of-sequence token counts here,
            but has no text, id or logprob. The last step's is negative if too many were counted.
        reasoning: Thinking that a server has already told apart from the answer.
        calls: Tool calls that a server has already parsed.
        finish: Why the engine ended. A stream that does not fail has this on its last step only.
        is_end_token: Whether `text` spells the end-of-sequence token, because a rule names it.
        extras: What a server has sent that is only passed on.
        mid_character: Whether the token ends inside a character, which the next completes.
    """

    text: str = ""
    token_ids: Sequence[int] = ()
    logprobs: Sequence[Logprob] = ()
    tokens: int = 0
    reasoning: str = ""
    calls: Sequence[CallDelta] = ()
    prompt_info: PromptInfo | None = None
    finish: FinishReason | None = None
    is_end_token: bool = False
    extras: Extras | None = None
    mid_character: bool = False


@dataclass(frozen=True)
class Status:
    """How an engine is doing. `fault` is None while it can serve."""

    running: int = 0
    waiting: int = 0
    fault: str | None = None


class Engine(ABC):
    """A loaded model, or the way to one. All its coroutines run on one event loop at a time.

    Attributes:
        name: What errors call it, such as `llama.cpp`.
        model: The name of the model that it serves by default.
        supports: The parameters that it acts on. Any other is refused before it gets here, unless
            the generation layer sees to it or its value is neutral.
        template: The chat template, if chats are rendered on this side.
        concurrency: How many requests are worth giving it at once.
        slots: How many of those it runs at once, where that is known.
        continues_chat: Whether a chat can be given a `prefix`.
        embedded: Whether the model is in this process. Only then does the engine act on
            `ruled_out`, and surely keep the ids in `generated`.
        relays: Whether there is a server behind it, to which fields and routes can be passed on.
    """

    name: str
    model: str
    supports: frozenset[str]
    template: ChatTemplate | None = None
    concurrency: int = 64
    slots: int | None = None
    continues_chat: bool = True
    embedded: bool = False
    relays: bool = False

    @abstractmethod
    def generate(self, request: Request) -> AbstractAsyncContextManager[AsyncIterator[Step]]:
        """Start generating.

        Entering raises whatever can be known before the first token. Leaving, at any point,
        cancels the work. Every failure is a `StopwhenError`.
        """

    async def count_prompt(self, request: Request) -> int:
        """The tokens of a request that ended before its first step, or 0 if that is not known."""
        return 0

    async def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        raise RequestError(f"{self.name} does not share its tokenizer")

    async def spell(self, text: str) -> list[tuple[int, bytes]]:
        """The ids and bytes of text in mid-reply, none a control token; or none, if not known."""
        return []

    async def detokenize(self, tokens: Sequence[int]) -> bytes:
        raise RequestError(f"{self.name} does not share its tokenizer")

    async def models(self) -> list[str]:
        return [self.model]

    async def model_list(self) -> Json:
        """OpenAI's list of models, with whatever is known of each beside its `id`."""
        return {"data": [{"id": name} for name in await self.models()]}

    async def model_card(self, name: str) -> Json | None:
        cards = (await self.model_list())["data"]
        return next((card for card in cards if card["id"] == name), None)

    async def relay(self, route: str, body: bytes) -> bytes:
        """Post to a route of the server behind, if it `relays`, and return the answer."""
        fault = f"{self.name} does not serve this route; it is relayed only to a remote server"
        raise RequestError(fault, status=404)

    async def warm_up(self) -> None:  # noqa: B027
        """Do now what the first request to need it would otherwise hold all the others up for."""

    async def status(self) -> Status:
        return Status()

    @abstractmethod
    async def close(self) -> None:
        """End all requests, and free what the engine holds."""
