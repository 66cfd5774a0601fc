"""`stop_when` for an existing `vllm.LLM`."""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from stopwhen.errors import RequestError
from stopwhen.integrations.vllm.calls import CallFinder, Calls
from stopwhen.integrations.vllm.hook import assigning, install
from stopwhen.integrations.vllm.job import Job, Markers, prefill_of
from stopwhen.rules import Rule, RuleLike, rule

_LLM = TypeVar("_LLM")

logger = logging.getLogger("stopwhen")


def add_stop_when(llm: _LLM) -> _LLM:
    """Give `generate`, `chat`, `enqueue` and `enqueue_chat` two more arguments, and return `llm`.

    `stop_when` is a rule for every prompt. `stop_when_each` has a rule, or None, for each prompt.
    The results are vLLM's own `RequestOutput`s, whose `CompletionOutput`s also have `stopped_by`
    and `error`. A function finds the `RequestOutput` of its choice so far in `out.source`.

    Raises:
        EngineError: This vLLM is not supported.
    """
    engine = getattr(llm, "llm_engine", None)
    if engine is None:
        raise RequestError(f"must be a vllm.LLM, not {type(llm).__name__}", param="llm")
    install(engine)
    from vllm.outputs import CompletionOutput

    # So that they can be read from any result, whether or not its prompt had a rule.
    CompletionOutput.stopped_by = CompletionOutput.error = None
    tokenizer = engine.output_processor.tokenizer
    markers = Markers.of(engine.vllm_config, tokenizer)
    finder = functools.lru_cache(functools.partial(CallFinder, tokenizer))
    for name in ("generate", "chat", "enqueue", "enqueue_chat"):
        method = getattr(llm, name)
        if not hasattr(method, "takes_rules"):
            setattr(llm, name, _taking_rules(method, markers, finder))
    return llm


def _taking_rules(
    method: Callable[..., Any], markers: Markers | None, finder: Callable[[str | None], CallFinder]
) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(
        *arguments: Any,
        stop_when: RuleLike | None = None,
        stop_when_each: Sequence[RuleLike | None] | None = None,
        **options: Any,
    ) -> Any:
        if stop_when is None and stop_when_each is None:
            return method(*arguments, **options)
        given = signature.bind(*arguments, **options).arguments
        prefills, tools = _prefills(given), given.get("tools")
        calls = finder(given.get("chat_template")).calls(tools, "auto") if tools else None
        rules = _rules(stop_when, stop_when_each, len(prefills))
        waiting = iter(_jobs(rules, prefills, markers, calls))
        job = None

        def assign(choice: int) -> Job | None:
            # vLLM adds the prompts in order, each with all of its choices.
            nonlocal job
            if choice == 0:
                job = next(waiting, None)
            return job

        with assigning(assign, _log_failure):
            return method(*arguments, **options)

    vars(call)["takes_rules"] = True
    return call


def _prefills(arguments: dict[str, Any]) -> list[str]:
    """What each prompt's reply continues. Like vLLM, this takes one prompt or many."""
    if "messages" in arguments:
        messages = arguments["messages"]
        chats = messages if messages and isinstance(messages[0], list) else [messages]
        continues = arguments.get("continue_final_message")
        return [prefill_of(chat) if continues else "" for chat in chats]
    prompts = arguments["prompts"]
    is_one = isinstance(prompts, str | bytes | dict) or (prompts and isinstance(prompts[0], int))
    return [""] * (1 if is_one else len(prompts))


def _rules(
    for_all: RuleLike | None, for_each: Sequence[RuleLike | None] | None, prompts: int
) -> list[Rule | None]:
    if for_each is None:
        return [None if for_all is None else rule(for_all)] * prompts
    if for_all is not None:
        raise RequestError("cannot be given together with stop_when", param="stop_when_each")
    if not isinstance(for_each, list | tuple) or len(for_each) != prompts:
        raise RequestError(
            f"must be a list with a rule, or None, for each of the {prompts} prompts",
            param="stop_when_each",
        )
    return [
        None if each is None else rule(each, param=f"stop_when_each[{index}]")
        for index, each in enumerate(for_each)
    ]


def _jobs(
    rules: list[Rule | None], prefills: list[str], markers: Markers | None, calls: Calls | None
) -> list[Job | None]:
    jobs: list[Job | None] = []
    job = None
    for each, prefill in zip(rules, prefills, strict=True):
        # One rule for a million prompts is checked once.
        if each and not (job and job.rule is each and job.prefill == prefill):
            job = Job(each, markers, prefill, calls=calls)
        jobs.append(job if each else None)
    return jobs


def _log_failure(output: Any, tokens_cut: int) -> None:
    if output.error:
        logger.warning("a reply ended in an error: %s", output.error)
