"""All that can be decided, and all that can be refused, before an engine is asked for anything."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import SupportsInt, TypeGuard

from stopwhen.engines.memo import Memo
from stopwhen.engines.protocol import Conversation, Engine, Prompt
from stopwhen.engines.template import Rendered
from stopwhen.errors import RequestError
from stopwhen.formats import THINK, Frame, Place, Thinking, place_after
from stopwhen.formats.thinking import NO_FRAME
from stopwhen.generation.chat import Calls, ChatRenderer
from stopwhen.generation.messages import Message, check_messages, split_prefill
from stopwhen.generation.opening import Opening
from stopwhen.generation.screen import Screen
from stopwhen.generation.shape import constraints_of
from stopwhen.generation.support import lacking, needs_engine_echo, refuse_unsupported
from stopwhen.grammar import Grammar
from stopwhen.params import Params, alternatives_wanted
from stopwhen.params.stops import rule_of
from stopwhen.params.unicode import refuse_surrogates
from stopwhen.rules import Rule, any_of
from stopwhen.rules.loop import Loop
from stopwhen.rules.require import Require
from stopwhen.rules.watching.pacer import Pacer
from stopwhen.rules.watching.tree import Compiled, compile_rule


@dataclass(frozen=True)
class Plan:
    """What every choice for one prompt starts from.

    Attributes:
        compiled: `rule` and `always` together.
        start: The text that the model is made to begin with, markers included.
        returns_start: False for a prefill, which the client already has.
        grammar: What the answer is held to.
        frame: The markup around the answer.
        place: Where `start` begins.
        echo: Whether the prompt is returned ahead of the reply.
        always: The operator's rule.
        cap: The operator's limit on tokens, which holds even if a server ignores `max_tokens`.
        owner: The same for all the prompts of one request.
        pacer: What their rules have taken, together, of this turn of the event loop.
    """

    prompt: Prompt
    params: Params
    rule: Rule | None
    compiled: Compiled
    grammar: Grammar | None
    start: str
    returns_start: bool = True
    thinking: Thinking | None = None
    frame: Frame = NO_FRAME
    place: Place = "answer"
    calls: Calls | None = None
    echo: bool = False
    always: Rule | None = None
    cap: int | None = None
    owner: Hashable = field(default_factory=object, compare=False)
    pacer: Pacer = field(default_factory=Pacer, compare=False)

    @cached_property
    def opening(self) -> Opening:
        return Opening(self)

    @cached_property
    def alternatives(self) -> int | None:
        return alternatives_wanted(self.params)

    @cached_property
    def memo(self) -> Memo:
        """What the engine works out once for all the choices."""
        return Memo()

    @property
    def renders(self) -> bool:
        """Whether it is a chat whose template was rendered on this side."""
        return isinstance(self.prompt, Rendered)

    @property
    def prompt_text(self) -> str:
        prompt = self.prompt.text if isinstance(self.prompt, Rendered) else self.prompt
        return prompt if isinstance(prompt, str) else ""

    @property
    def has_answer_terms(self) -> bool:
        """Whether the answer has a grammar or stop tokens, which must not touch the thinking."""
        stops = self.renders and self.params.get("stop_token_ids")
        return bool(self.grammar or (self.calls and self.calls.required) or stops)

    @property
    def acts(self) -> bool:
        """Whether any rule does more than stop."""
        return self.compiled.acts

    @cached_property
    def validates(self) -> bool:
        """Whether a validator is to be asked about the answer."""
        reading = (leaf for leaf in self.compiled.leaves if leaf.reads("answer"))
        return any(isinstance(leaf.rule, Require) for leaf in reading)

    @cached_property
    def hides(self) -> bool:
        """Whether any rule is there to keep a text from being seen, rather than to stop at it."""
        cutting = (leaf for leaf in self.compiled.leaves if not leaf.keep)
        return any(leaf.rejects or leaf.writes for leaf in cutting)

    @cached_property
    def screen(self) -> Screen | None:
        return Screen(self.always) if self.always else None

    @cached_property
    def backtracks(self) -> bool:
        """Whether a retry may go back to a token boundary, as any but a loop's does."""
        retrying = (leaf for leaf in self.compiled.leaves if leaf.action == "retry")
        return any(not isinstance(leaf.rule, Loop) for leaf in retrying)

    @cached_property
    def markers(self) -> list[str]:
        """The markup around the thinking, the answer and the calls."""
        markers = [self.thinking.opener, self.thinking.closing] if self.thinking else []
        if self.calls:
            markers += self.calls.toolset.format.texts
        return [*markers, *self.frame.openers, self.frame.closer] if self.frame.openers else markers

    @cached_property
    def named(self) -> list[str]:
        """The texts that are looked for in the output, which may be those of control tokens."""
        rules = filter(None, (self.rule, self.always))
        return [*(text for rule in rules for text in rule.literals()), *self.markers]


class Planner:
    """Does once what depends on the parameters alone, and then plans any number of prompts.

    Rules, schemas and templates can be large, so both steps belong off an event loop.
    """

    def __init__(
        self,
        engine: Engine,
        params: Params,
        *,
        chat: bool,
        always: Rule | None = None,
        cap: int | None = None,
    ) -> None:
        self._engine = engine
        self._chat = chat
        grammar, conformance = constraints_of(params)
        rule = rule_of(params)
        if conformance:
            if chat and not (engine.template or engine.continues_chat):
                conformance = replace(conformance, action="stop")  # Nothing can go back.
            # It comes first, to win a tie with a rule that stops at the closing brace.
            rule = any_of(conformance, rule) if rule else conformance
        compiled, start = compile_rule(rule, always), params.get("start", "")
        self._shared = Plan("", params, rule, compiled, grammar, start, always=always, cap=cap)
        template = engine.template if chat else None
        self._renderer = ChatRenderer(engine, template, params) if template else None
        refuse_unsupported(engine, params, grammar, chat=chat, acts=compiled.acts)

    def plan(self, given: object) -> Plan:
        """Plan the next message of a conversation, or the continuation of a text or of ids."""
        plan = self._plan_chat(given) if self._chat else self._plan_completion(given)
        _ = plan.opening  # Its cost grows with the start.
        return plan

    def _plan_completion(self, prompt: object) -> Plan:
        params = self._shared.params
        if isinstance(prompt, str):
            refuse_surrogates(prompt, "prompt")
        elif _is_id_list(prompt):
            prompt = [int(token) for token in prompt]
        else:
            raise RequestError("must be a string or a list of token ids", param="prompt")
        if needs_engine_echo(params, prompt) and "echo" not in self._engine.supports:
            raise lacking(self._engine, "echo", "echoing token ids or the prompt's logprobs")
        return replace(self._shared, prompt=prompt, echo=params.get("echo", False))

    def _plan_chat(self, given: object) -> Plan:
        plan, renderer = self._shared, self._renderer
        continues = self._engine.continues_chat
        messages, prefill = split_prefill(check_messages(given), plan.params, by_default=continues)
        if prefill and plan.start:
            raise RequestError("cannot be given with a final assistant message", param="start")
        if renderer:
            prompt = renderer.render(messages, continuing=bool(prefill))
            thinking, frame, calls = renderer.thinking, renderer.frame, renderer.calls
            place = place_after(prompt.text, thinking, frame)
            plan = replace(
                plan, prompt=prompt, thinking=thinking, frame=frame, place=place, calls=calls
            )
        else:
            plan = replace(plan, prompt=Conversation(messages), thinking=THINK, place="opening")
        if prefill:
            start = _prefill_text(prefill, plan.thinking, plan.frame)
            plan = replace(plan, start=start, returns_start=plan.params.get("echo", False))
        if plan.start and not self._engine.continues_chat:
            param = "messages" if prefill else "start"
            raise lacking(self._engine, param, "continuing a message")
        return replace(plan, start=_fit_start(plan)) if plan.start else plan


def _prefill_text(prefill: Message, thinking: Thinking | None, frame: Frame) -> str:
    content: str = prefill["content"]
    reasoning: str = prefill.get("reasoning_content", "")
    if not reasoning:
        return content
    if thinking is None:
        raise RequestError(
            "the model's chat template has no thinking to continue", param="messages"
        )
    opened = thinking.opener + thinking.before + reasoning
    return opened + thinking.closing + frame.opener + content if content else opened


def _fit_start(plan: Plan) -> str:
    """Make a start mean the same whatever the template has opened, or needs before an answer."""
    start, thinking, frame = plan.start, plan.thinking, plan.frame
    if thinking and start.lstrip().startswith(opener := thinking.opener.strip()):
        opened = plan.place == "reasoning"
        return start.lstrip().removeprefix(opener).lstrip("\n") if opened else start
    if thinking and plan.place == "reasoning" and thinking.closer in start:
        return start
    form = plan.calls.toolset.format if plan.calls else None
    markup = (*frame.openers, *((form.marker, *form.openings) if form else ()))
    is_markup = any(start.lstrip().startswith(each.strip()) for each in markup if each)
    if not (is_markup or plan.prompt_text.endswith(frame.opener)):
        start = frame.opener + start
    return thinking.closing + start if thinking and plan.place == "reasoning" else start


def _is_id_list(given: object) -> TypeGuard[Sequence[SupportsInt]]:
    if not isinstance(given, Sequence) or isinstance(given, bytes | bytearray) or not given:
        return False
    kinds = {type(each) for each in given}
    return bool not in kinds and all(issubclass(kind, Integral) for kind in kinds)
