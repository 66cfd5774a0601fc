"""The Triton engine."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2

from stopwhen.engines.limits import MAX_ASSUMED_CONTEXT
from stopwhen.engines.memo import Memo
from stopwhen.engines.options import EngineOptions, check_options, template_source
from stopwhen.engines.protocol import Engine, Request, Status, Step
from stopwhen.engines.template import CHATML, ChatTemplate
from stopwhen.engines.triton.connection import QUICK_SECONDS, Connection
from stopwhen.engines.triton.inputs import NEEDS_TOKENIZER, InferRequest, InputBuilder, supported
from stopwhen.engines.triton.models import Catalogue, Target
from stopwhen.engines.triton.steps import text_steps, token_steps
from stopwhen.engines.triton.stream import InferStream
from stopwhen.engines.triton.tokenizer import HubTokenizer
from stopwhen.errors import EngineError, ModelError, RequestError
from stopwhen.threads import in_thread

logger = logging.getLogger("stopwhen")

_OPTIONS = ("tokenizer", "chat_template", "context", "parallel", "engine_timeout")
_DEFAULT_TIMEOUT = 600

#: Seconds to wait for a refusal. A request that is silent for longer is in the server's queue.
_REFUSAL_SECONDS = 2


class TritonEngine(Engine):
    """A client of the core model where there is a tokenizer, and otherwise of a wrapper of that."""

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
        self._builder = InputBuilder(target, tokenizer, context)
        source = template_source(options)
        if tokenizer and (prompts := self._builder.prompts):
            source = source or tokenizer.chat_template or CHATML
            self.template = ChatTemplate(source, tokenizer.named_tokens, prompts.controls)
        elif source:
            self.template = ChatTemplate(source)
        self._target = target
        self._tokenizer = tokenizer
        self._patience = options.get("engine_timeout") or _DEFAULT_TIMEOUT
        self._streams: set[InferStream] = set()
        self._endings: set[asyncio.Task[None]] = set()
        self._closed = False

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[AsyncIterator[Step]]:
        target, tokenizer = self._target, self._tokenizer
        if (name := request.params.get("model")) and name not in (self.model, target.model.name):
            fault = f"this engine serves {self.model} alone; name that, or leave the model out"
            raise RequestError(fault, param="model", code="model_not_found", status=404)
        async with (request.memo or Memo()).turn:
            sent = await in_thread(self._builder.build, request)
        if not sent.budget:
            async with aclosing(_nothing(sent)) as steps:
                yield steps
            return
        self._check_open()
        service = await self._connection.service()
        self._check_open()
        stream = InferStream(self._connection, service, target, sent.inputs, self._patience)
        self._streams.add(stream)
        try:
            await stream.accepted(_REFUSAL_SECONDS)
            if tokenizer and target.model.takes_tokens:
                steps = token_steps(stream, sent, target, tokenizer, request.params)
            else:
                steps = text_steps(stream, sent, target, tokenizer)
            async with aclosing(steps):
                yield steps
        finally:
            # Waiting keeps the stop from being stranded by a loop that ends with this request.
            await asyncio.wait([self._end(stream)], timeout=1)

    async def count_prompt(self, request: Request) -> int:
        return (await in_thread(self._builder.build, request)).prompt_info.tokens

    async def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        if not (self._tokenizer and (prompts := self._builder.prompts)):
            raise RequestError(NEEDS_TOKENIZER)
        tokens = await in_thread(partial(self._tokenizer.encode, text, parse_special=parse_special))
        return prompts.with_beginning(tokens) if add_special else tokens

    async def spell(self, text: str) -> list[tuple[int, bytes]]:
        if not (self._tokenizer and self._target.model.takes_tokens):
            return []
        ids = await in_thread(self._tokenizer.encode_fragment, text.encode())
        return [(token, self._tokenizer.pieces[token]) for token in ids]

    async def detokenize(self, tokens: Sequence[int]) -> bytes:
        if not (self._tokenizer and self._builder.prompts):
            raise RequestError(NEEDS_TOKENIZER)
        self._builder.prompts.check_ids(tokens, "tokens")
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
        return Status(running=len(self._streams), fault=fault)

    async def close(self) -> None:
        self._closed = True
        for stream in list(self._streams):
            stream.abandon(EngineError("the engine is closed"))
            self._end(stream)
        await asyncio.gather(*self._endings, return_exceptions=True)
        await self._connection.close()

    def _end(self, stream: InferStream) -> asyncio.Task[None]:
        """End a stream in a task of its own, which no cancel of the caller's can interrupt."""
        ending = asyncio.create_task(stream.end() if stream in self._streams else asyncio.sleep(0))
        self._streams.discard(stream)
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)
        return ending

    def _check_open(self) -> None:
        if self._closed:
            raise EngineError("the engine is closed")


def _choose(
    catalogue: Catalogue, name: str | None, source: str | None
) -> tuple[Target, HubTokenizer | None]:
    target = catalogue.choose(name)
    folder = catalogue.tokenizer_dir(target)
    if not source and folder and Path(folder, "tokenizer.json").is_file():
        source = folder
    if source:
        return Target(target.core, target.core) if target.core else target, HubTokenizer(source)
    if not target.model.takes_tokens:
        return target, None
    if not name and (wrapper := catalogue.in_front_of(target.model)):
        return wrapper, None
    raise ModelError(
        f"{target.model.name} takes token ids, so its tokenizer is needed, as a folder or a hub "
        "repo" + (f"; the server has it in {folder}" if folder else ""),
        param="tokenizer",
    )


async def _nothing(sent: InferRequest) -> AsyncGenerator[Step, None]:
    yield Step(prompt_info=sent.prompt_info, finish="length")
