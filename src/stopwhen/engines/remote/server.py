"""One server: what kind it is, and what it can be asked apart from generating."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stopwhen.engines.remote.client import Client
from stopwhen.engines.remote.dialects import DIALECTS, Dialect, Tokenizing
from stopwhen.engines.remote.faults import is_unanswered
from stopwhen.engines.remote.leftovers import finite
from stopwhen.errors import RequestError, StopwhenError

Value = TypeVar("Value")

#: How long a server has to say what it serves, or that it is well.
PROBE_SECONDS = 10
#: Is true in a list of models that stopwhen has relayed, whose owners are those of its server.
GATEWAY_MARK = "stopwhen"


@dataclass(frozen=True)
class Server:
    """A server whose dialect is known.

    Attributes:
        model: What is asked for when a request names no model. It may be empty.
        contexts: The context of each model, where the server tells.
        is_guess: Whether it failed to list its models, and so should be asked again.
        writes_think: The models whose latest thinking came in the text, opened by `<think>`.
        refuses: The fields of `corrections.py` that each model has been found not to take.
        opens_thinking: Whether the operator has said that its chat template opens the thinking.
    """

    client: Client
    dialect: Dialect
    model: str
    contexts: Mapping[str, int]
    is_guess: bool = False
    writes_think: set[str] = field(default_factory=set)
    refuses: dict[str, frozenset[str]] = field(default_factory=dict)
    opens_thinking: bool = False

    def naming(self, model: str | None = None) -> dict[str, Any]:
        """The field that names the model."""
        return {"model": name} if (name := model or self.model) else {}

    def base(self, model: str | None) -> str:
        """The model behind a name. One with no context of its own is taken for an adapter."""
        return model if model and model in self.contexts else self.model

    def context(self, model: str | None) -> int | None:
        return self.contexts.get(self.base(model))

    async def tokenize(
        self, text: str, model: str | None, *, add_special: bool, parse_special: bool = True
    ) -> list[int]:
        fields = self._tokenizing()
        body = {**self.naming(model), fields.text: text, fields.add_special: add_special}
        if fields.parse_special:
            body[fields.parse_special] = parse_special
        elif not parse_special:
            raise RequestError(f"{self.dialect.title} always does", param="parse_special")
        return await self.ask("/tokenize", body, "tokens", list)

    async def detokenize(self, tokens: Sequence[int], model: str | None) -> str:
        fields = self._tokenizing()
        body = {**self.naming(model), **fields.decoding, "tokens": list(tokens)}
        return await self.ask("/detokenize", body, fields.decoded, str)

    async def ask(self, route: str, body: Any, name: str, kind: type[Value]) -> Value:
        """Get a route, or post a body to it, for one field of its answer."""
        answer = await self.client.ask(route, body)
        if isinstance(answer, dict) and isinstance(value := answer.get(name), kind):
            return value
        raise self.client.faults.broken(f"answered {route} without `{name}`")

    def _tokenizing(self) -> Tokenizing:
        if self.dialect.tokenizing is None:
            raise RequestError(f"{self.dialect.title} does not share its tokenizer")
        return self.dialect.tokenizing


async def identify(client: Client, dialect: Dialect | None, model: str | None) -> Server:
    """Find out what was not given. A server that shows no sign of its kind is plain OpenAI."""
    listed = await model_list(client)
    cards = listed["data"] if listed else []
    if dialect is None and listed and listed.get(GATEWAY_MARK):
        dialect = DIALECTS["stopwhen"]
    owners = [card.get("owned_by") for card in cards]
    if dialect is None:
        known = (each for each in DIALECTS.values() if each.owner and each.owner in owners)
        dialect = next(known, None) or DIALECTS[await _known_by_a_route(client)]
    # The first of a hosted API's many models is no more its default than any other.
    if not model and cards and (len(cards) == 1 or dialect.owner):
        model = cards[0]["id"]
    contexts = {card["id"]: size for card in cards if (size := _context(card))}
    return Server(client, dialect, model or "", contexts, is_guess=listed is None)


async def model_list(client: Client) -> dict[str, Any] | None:
    """The server's list of models, whose `data` may be empty; or None if it is up but failed."""
    try:
        answer = await client.ask("models", within=PROBE_SECONDS)
    except StopwhenError as error:
        if is_unanswered(error):
            raise
        return None if error.status >= 500 else {"data": []}
    listed = answer if isinstance(answer, dict) else {"data": answer}
    cards = listed.get("data")
    cards = cards if isinstance(cards, list) else []
    named = [each for each in cards if isinstance(each, dict) and type(each.get("id")) is str]
    return dict(finite({**listed, "data": named}))


async def _known_by_a_route(client: Client) -> str:
    """The dialect of a server whose models are owned by whoever published them."""
    with suppress(StopwhenError):
        answer = await client.ask("/api/version", within=PROBE_SECONDS)
        if isinstance(answer, dict) and answer.keys() == {"version"}:
            return "ollama"
    with suppress(StopwhenError):
        if await client.ask("/health/liveliness", within=PROBE_SECONDS) == "I'm alive!":
            return "litellm"
    return "openai"


def _context(card: Mapping[str, Any]) -> int | None:
    match card:
        case (
            {"max_model_len": int(size)}
            | {"context_length": int(size)}
            | {"meta": {"n_ctx": int(size)}}
        ):
            return size
    return None
