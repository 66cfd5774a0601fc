"""A model's chat template, rendered as transformers renders it, in Jinja's sandbox."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import accumulate, count, groupby
from os.path import commonprefix
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from stopwhen.errors import ModelError, RequestError
from stopwhen.formats.inference import ReplyFormat, infer
from stopwhen.params import gradual_json
from stopwhen.params.limits import MAX_QUOTED_CONTROLS
from stopwhen.threads import checkpoint

#: What a model without a template of its own is given, as in llama.cpp.
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

#: Characters that are searched at once. A search keeps the GIL.
_WINDOW = 2**14


@dataclass(frozen=True)
class Rendered:
    """A chat as one text.

    Attributes:
        quoted: The offsets at which the client, not the template, spelt a control token. Those
            must be tokenized as the plain text that they are.
    """

    text: str
    quoted: frozenset[int] = frozenset()


class ChatTemplate:
    """Turns messages into a prompt.

    Args:
        source: The Jinja text.
        tokens: The variables that name special tokens, such as `bos_token`.
        controls: The text of every control token.
    """

    def __init__(
        self, source: str, tokens: Mapping[str, str] = {}, controls: Iterable[str] = ()
    ) -> None:
        self.source = source
        self._tokens = tuple(tokens.items())
        # Some templates append to lists. They are given copies, so that changes nothing of ours.
        environment = _Environment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(tokens, raise_exception=_refuse, strftime_now=_now)
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise ModelError(f"the chat template is not valid Jinja: {error}") from None
        controls = list(controls)
        self._controls = control_pattern(controls)
        self._longest_control = max(map(len, controls), default=0)
        # Digits pass unchanged through every filter that a template might apply.
        self._mark = str(secrets.randbits(128))

    @cached_property
    def format(self) -> ReplyFormat:
        """How the model writes its thinking, its answer and its tool calls."""
        return _format_of(self.source, self._tokens)

    @cached_property
    def takes_system(self) -> bool:
        """Whether a conversation may begin with a system message."""
        return self._shows("system", ["system", "user"])

    @cached_property
    def takes_later_system(self) -> bool:
        """Whether a system message may come after others."""
        return self._shows("system", ["system", "user", "assistant", "system", "user"])

    @cached_property
    def takes_lone_result(self) -> bool:
        """Whether a tool's result may come with no call before it."""
        ids = {"name": "unknown", "tool_call_id": "call00000"}
        return self._shows("tool", ["user", "tool"], **ids)

    def _shows(self, tested: str, roles: list[str], **fields: str) -> bool:
        """A template may refuse the messages of a role, or leave them out in silence."""
        messages = [{"role": role, "content": f"Z{role}{at}"} for at, role in enumerate(roles)]
        messages[-1] |= fields
        try:
            text = self.render(messages).text
        except RequestError:
            return False
        return all(each["content"] in text for each in messages if each["role"] == tested)

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] = {},
    ) -> Rendered:
        """Render messages. `variables` holds `tools` and whatever else the template reads."""
        context = {
            **variables,
            "messages": messages,
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            marked = self._template.render(self._marked(context, count()))
        except RequestError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            fault = f"the model's chat template does not take these messages: {error}"
            raise RequestError(fault, param="messages") from None
        parts = marked.split(self._mark)
        quoted = frozenset(end - 1 for end in accumulate(map(len, parts[:-1])))
        return Rendered("".join(parts), quoted)

    def _marked(self, value: Any, marks: Iterator[int]) -> Any:
        """Put a mark after the first character of every control token's text in the value."""
        checkpoint()
        if isinstance(value, str):
            parts, done = [], 0
            for start in self._controls_in(value):
                if next(marks) >= MAX_QUOTED_CONTROLS:
                    fault = f"may spell {MAX_QUOTED_CONTROLS} control tokens (MAX_QUOTED_CONTROLS)"
                    raise RequestError(fault, param="messages")
                parts.append(value[done : start + 1])
                done = start + 1
            return self._mark.join([*parts, value[done:]])
        if isinstance(value, Mapping):
            return {self._marked(key, marks): self._marked(value[key], marks) for key in value}
        if isinstance(value, list | tuple):
            return [self._marked(each, marks) for each in value]
        return value

    def _controls_in(self, text: str) -> Iterator[int]:
        """Where each control token's text begins."""
        at = 0
        while at < len(text):
            checkpoint()
            end = at + _WINDOW
            found = self._controls.search(text, at, end + self._longest_control)
            if found and found.start() < end:
                yield found.start()
                end = found.end()
            at = end


@lru_cache(128)
def _format_of(source: str, tokens: tuple[tuple[str, str], ...]) -> ReplyFormat:
    template = ChatTemplate(source, dict(tokens))

    def render(messages: list[dict[str, Any]], tools: object, prompt: bool) -> str:
        variables = {"enable_thinking": True, **({"tools": tools} if tools else {})}
        return template.render(messages, add_generation_prompt=prompt, variables=variables).text

    return infer(render, source)


def control_pattern(controls: Iterable[str]) -> re.Pattern[str]:
    """A pattern for any of the texts, preferring the longest."""
    texts = sorted(set(controls) - {""})
    return re.compile(_trie(texts) if texts else "(?!)")


def _trie(texts: list[str]) -> str:
    """Share the beginnings of sorted texts. A model may have thousands that begin with `<`."""
    shared = commonprefix(texts)  # noqa: RUF071
    rests = [text[len(shared) :] for text in texts]
    branches = [_trie(list(run)) for _, run in groupby(filter(None, rests), lambda rest: rest[0])]
    further = f"(?:{'|'.join(branches)}){'' if rests[0] else '?'}" if branches else ""
    return re.escape(shared) + further


class _Environment(SandboxedEnvironment):
    """Ends a rendering that is no longer wanted. Some templates are quadratic in the messages."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        checkpoint()
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        checkpoint()
        return super().getitem(obj, argument)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys, which models were not trained on.
    return gradual_json.dumps(value, ensure_ascii=ensure_ascii, default=_listed, **options)


def _listed(value: object) -> list[object]:
    """Filters such as `map` give generators."""
    if isinstance(value, Iterator):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)
