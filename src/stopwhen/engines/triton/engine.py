"""The `Engine` face of a Triton server."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2

from stopwhen.engines.options import EngineOptions, check_options, template_source
from stopwhen.engines.protocol import Engine, Request, Status, Step
from stopwhen.engines.template import CHATML, ChatTemplate
from stopwhen.engines.triton.call import Call
from stopwhen.engines.triton.connection import QUICK_SECONDS, Connection
from stopwhen.engines.triton.draft import NEEDS_TOKENIZER, Draft, Drafter
from stopwhen.engines.triton.limits import MAX_ASSUMED_CONTEXT
from stopwhen.engines.triton.sampling import supported
from stopwhen.engines.triton.steps import text_steps, token_steps
from stopwhen.engines.triton.target import Catalogue, Target
from stopwhen.engines.triton.tokenizer import Tokenizer
from stopwhen.errors import EngineError, ModelError, RequestError

logger = logging.getLogger("stopwhen")

_OPTIONS = ("tokenizer", "chat_template", "context", "parallel", "engine_timeout")
_DEFAULT_TIMEOUT = 600

#: Seconds to wait for a refusal. A request that is silent for longer is in the server's queue.
_REFUSAL_SECONDS = 2


class TritonEngine(Engine):
    """Talks to the core model where it has a tokenizer, and otherwise to one in front of that."""

    def __init__(self, url: str, model: str | None, options: EngineOptions) -> None:
        check_options(options, "Triton", _OPTIONS)
        self._connection = Connection(url)
        try:
            with self._connection.blocking_channel() as channel:
                catalogue = Catalogue(self._connection, channel)
                target, tokenizer = _choose(catalogue, model, options.get("tokenizer"))
        except grpc.RpcError as error:
            raise self._connection.lost(error) from None
        for warning in target.warnings():
            logger.warning(warning)

        self.name = f"Triton's {target.model.name}"
        self.model = model or target.model.name
        self.supports = supported(target)
        self.concurrency = options.get("parallel") or self.concurrency
        context = options.get("context") or (tokenizer and tokenizer.context) or MAX_ASSUMED_CONTEXT
        self._drafter = Drafter(target, tokenizer, context)
        source = template_source(options)
        if tokenizer and (prompts := self._drafter.prompts):
            source = source or tokenizer.chat_template or CHATML
            self.template = ChatTemplate(source, tokenizer.named_tokens, prompts.controls)
        elif source:
            self.template = ChatTemplate(source)
        self._target = target
        self._tokenizer = tokenizer
        self._patience = options.get("engine_timeout") or _DEFAULT_TIMEOUT
        self._calls: set[Call] = set()
        self._endings: set[asyncio.Task[None]] = set()
        self._closed = False

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[AsyncIterator[Step]]:
        self._check_model(request.params.get("model"))
        draft = await asyncio.to_thread(self._drafter.draft, request)
        if not draft.budget:
            async with aclosing(_nothing(draft)) as steps:
                yield steps
            return
        self._check_open()
        service = await self._connection.service()
        self._check_open()
        call = Call(self._connection, service, self._target, draft.inputs, self._patience)
        self._calls.add(call)
        try:
            await call.accepted(_REFUSAL_SECONDS)
            async with aclosing(self._steps(call, draft, request)) as steps:
                yield steps
        finally:
            # Waiting keeps the stop from being stranded by a loop that ends with this request.
            await asyncio.wait([self._end(call)], timeout=1)

    async def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        if not (self._tokenizer and (prompts := self._drafter.prompts)):
            raise RequestError(NEEDS_TOKENIZER)
        tokens = await asyncio.to_thread(self._tokenizer.encode, text, parse_special=parse_special)
        return prompts.with_beginning(tokens) if add_special else tokens

    async def detokenize(self, tokens: Sequence[int]) -> bytes:
        if not (self._tokenizer and self._drafter.prompts):
            raise RequestError(NEEDS_TOKENIZER)
        self._drafter.prompts.check_ids(tokens, "tokens")
        return b"".join(self._tokenizer.pieces[token] for token in tokens)

    async def status(self) -> Status:
        if self._closed:
            return Status(fault="the engine is closed")
        name, fault = self._target.model.name, None
        try:
            service = await self._connection.service()
            question = service_pb2.ModelReadyRequest(name=name)
            if not (await service.ModelReady(question, timeout=QUICK_SECONDS)).ready:
                fault = str(self._connection.broken(f"has not loaded {name}"))
        except grpc.RpcError as error:
            fault = str(self._connection.lost(error))
        return Status(running=len(self._calls), fault=fault)

    async def close(self) -> None:
        self._closed = True
        for call in list(self._calls):
            call.abandon(EngineError("the engine is closed"))
            self._end(call)
        await asyncio.gather(*self._endings, return_exceptions=True)
        await self._connection.close()

    def _steps(self, call: Call, draft: Draft, request: Request) -> AsyncGenerator[Step, None]:
        target, tokenizer = self._target, self._tokenizer
        if tokenizer and target.model.takes_tokens:
            return token_steps(call, draft, target, tokenizer, request.params)
        return text_steps(call, draft, target, tokenizer)

    def _end(self, call: Call) -> asyncio.Task[None]:
        """End a call in a task of its own, which no cancel of the caller's can interrupt."""
        ending = asyncio.create_task(call.end() if call in self._calls else asyncio.sleep(0))
        self._calls.discard(call)
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)
        return ending

    def _check_model(self, name: str | None) -> None:
        if name and name not in (self.model, self._target.model.name):
            fault = f"this engine serves {self.model} alone; name that, or leave the model out"
            raise RequestError(fault, param="model", code="model_not_found", status=404)

    def _check_open(self) -> None:
        if self._closed:
            raise EngineError("the engine is closed")


def _choose(
    catalogue: Catalogue, name: str | None, source: str | None
) -> tuple[Target, Tokenizer | None]:
    target = catalogue.choose(name)
    folder = catalogue.tokenizer_dir(target)
    if not source and folder and Path(folder, "tokenizer.json").is_file():
        source = folder
    if source:
        return Target(target.core, target.core) if target.core else target, Tokenizer(source)
    if not target.model.takes_tokens:
        return target, None
    if not name and (wrapper := catalogue.in_front_of(target.model)):
        return wrapper, None
    raise ModelError(
        f"{target.model.name} takes token ids, so its tokenizer is needed, as a folder or a hub "
        "repo" + (f"; the server has it in {folder}" if folder else ""),
        param="tokenizer",
    )


async def _nothing(draft: Draft) -> AsyncGenerator[Step, None]:
    yield Step(prompt_info=draft.prompt_info, finish="length")
