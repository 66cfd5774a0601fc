"""The endpoint plugin that gives `vllm serve` top-level `stop_when` and `stop_regex`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.integrations.vllm.calls import CallFinder
from stopwhen.integrations.vllm.hook import install
from stopwhen.integrations.vllm.job import Job, Markers, prefill_of
from stopwhen.integrations.vllm.responses import ResponseEditor, error_response
from stopwhen.integrations.vllm.support import unsupported
from stopwhen.rules import Rule, any_of, load_functions, rule
from stopwhen.rules.named_functions import Functions

#: The handlers behind the routes that take rules: where vLLM keeps each, and its method.
HANDLERS = {
    "openai_serving_completion": "create_completion",
    "openai_serving_chat": "create_chat_completion",
    "openai_serving_chat_batch": "create_batch_chat_completion",
}


class Plugin:
    """Wraps vLLM's own handlers, so that its routes, checks and middleware stay as they are."""

    name = "stopwhen"
    required_tasks = ("generate",)

    def attach_router(self, app: Any) -> None:
        """No route is added."""

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        """Hook the engine and the handlers. An error here keeps the server from starting."""
        install(engine_client)
        source = os.environ.get("STOPWHEN_FUNCTIONS")
        self._functions = load_functions(source) if source else {}
        tokenizer = engine_client.output_processor.tokenizer
        self._markers = Markers.of(engine_client.vllm_config, tokenizer)
        chat = getattr(state, "openai_serving_chat", None)
        self._call_finder = CallFinder(tokenizer, getattr(chat, "chat_template", None))
        self._has_tokenizer = tokenizer is not None
        for owner, method in HANDLERS.items():
            if not hasattr(getattr(state, owner, None), method):
                raise unsupported(f"this vLLM has no {owner}.{method}")
            self._take_rules(getattr(state, owner), method)
        if responses := getattr(state, "openai_serving_responses", None):
            _refuse_rules(responses, "create_responses")

    def _take_rules(self, handler: Any, method: str) -> None:
        create = getattr(handler, method)

        async def create_with_rules(request: Any, *arguments: Any, **options: Any) -> Any:
            try:
                editor = ResponseEditor(handler, self._job(request))
            except RequestError as error:
                return error_response(handler, error)
            try:
                with editor.active():
                    response = await create(request, *arguments, **options)
            except Exception:
                if editor.error is None:
                    raise
            if editor.error:
                return error_response(handler, editor.error)
            if isinstance(response, AsyncGenerator):
                return editor.stream(response)
            if hasattr(response, "choices"):
                editor.complete(response)
            return response

        setattr(handler, method, create_with_rules)

    def _job(self, request: Any) -> Job | None:
        found = read_rule(request.model_extra or {}, self._functions)
        if found is None:
            return None
        if getattr(request, "use_beam_search", False):
            raise RequestError("cannot be used with use_beam_search", param="stop_when")
        if not self._has_tokenizer:
            raise RequestError("rules read text, and this vLLM has no tokenizer", param="stop_when")
        tools, choice = (getattr(request, name, None) for name in ("tools", "tool_choice"))
        calls = self._call_finder.calls(tools, choice)
        if not getattr(request, "continue_final_message", False):
            return Job(found, self._markers, calls=calls)
        if request.messages and isinstance(request.messages[0], list):
            raise RequestError(
                "cannot be used with continue_final_message in a batch; send each chat by itself",
                param="stop_when",
            )
        return Job(found, self._markers, prefill_of(request.messages), request.echo, calls)


def read_rule(fields: Mapping[str, Any], functions: Functions) -> Rule | None:
    """The one rule that a request's `stop_when` and `stop_regex` make, if it gives any."""
    rules = []
    if fields.get("stop_when") not in (None, []):
        rules.append(rule(fields["stop_when"], functions=functions))
    if (patterns := fields.get("stop_regex")) not in (None, []):
        rules.append(_read_patterns(patterns))
    return any_of(*rules) if rules else None


def _read_patterns(given: object) -> Rule:
    patterns = [given] if isinstance(given, str) else given
    if not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
        raise RequestError("must be a pattern or a list of patterns", param="stop_regex")
    forms = [{"type": "regex", "pattern": pattern} for pattern in patterns]
    try:
        return rule(forms[0] if isinstance(given, str) else forms, param="stop_regex")
    except RequestError as error:
        error.param = error.param and error.param.removesuffix(".pattern")
        raise


def _refuse_rules(handler: Any, method: str) -> None:
    create = getattr(handler, method)

    async def create_without_rules(request: Any, *arguments: Any, **options: Any) -> Any:
        for name in ("stop_when", "stop_regex"):
            if (request.model_extra or {}).get(name) not in (None, []):
                advice = "is not taken here; use /v1/chat/completions or /v1/completions"
                return error_response(handler, RequestError(advice, param=name))
        return await create(request, *arguments, **options)

    setattr(handler, method, create_without_rules)
