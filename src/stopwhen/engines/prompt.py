"""From a request's prompt and prefix to tokens."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Protocol

from stopwhen.engines.memo import Memo
from stopwhen.engines.protocol import Conversation, Prompt, Request
from stopwhen.engines.template import Rendered, control_pattern
from stopwhen.errors import RequestError
from stopwhen.threads import checkpoint
from stopwhen.transcript import TokenSpan

#: Characters at the end of a prompt that may be tokenized again, when other text follows it.
_TAIL = 512

#: Characters that are counted at a time, of a text that may be far too long.
_BLOCK = 16_384

#: Characters for each token of the context, past which an ordinary text does not fit.
_LIKELY_TOO_LONG = 8


class Encoder(Protocol):
    """What it takes of a tokenizer to read a prompt."""

    @property
    def pieces(self) -> Sequence[bytes]: ...
    @property
    def control_ids(self) -> frozenset[int]: ...
    @property
    def end_ids(self) -> frozenset[int]: ...
    @property
    def begin_id(self) -> int | None: ...
    def encode(self, text: str, *, parse_special: bool) -> list[int]: ...
    def encode_fragment(self, data: bytes) -> list[int]: ...


class PromptReader:
    """Tokenizes prompts so that only the template, or a raw prompt, can spell a control token."""

    def __init__(self, tokenizer: Encoder, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._longest_piece = max(map(len, tokenizer.pieces))
        self.controls = {
            tokenizer.pieces[token].decode(errors="replace"): token
            for token in tokenizer.control_ids
            if tokenizer.pieces[token]
        }
        self._pattern = control_pattern(self.controls)

    def named_in(self, texts: Sequence[str]) -> frozenset[int]:
        """The control tokens that some texts, or patterns, spell out."""
        spelt = "\0".join(texts)
        found = self._pattern.findall(spelt + "\0" + spelt.replace("\\", ""))
        return frozenset(self.controls[text] for text in found)

    def read(self, request: Request, named: frozenset[int]) -> tuple[list[int], int]:
        """Return the tokens, and how many at their end may be healed.

        What the model wrote keeps the tokens that it wrote it in, which the KV cache holds too.
        Only the text between is tokenized, and only that at the end of the prefix may be healed.
        """
        prefix, spans = request.prefix, self._usable_spans(request, named)
        first = spans[0].start if spans else len(prefix)
        memo, text = request.memo or Memo(), prefix[:first]
        opening = partial(self._opening, request.prompt, text, named, memo)
        tokens = memo.once(("opening", text), opening).copy()
        fragment = cache(partial(self._fragment, named=named))  # A rule inserts the same each time.
        for span, following in pairwise([*spans, TokenSpan(len(prefix), len(prefix), ())]):
            checkpoint()
            tokens += span.ids
            tokens += fragment(prefix[span.end : following.start])

        if not tokens:
            raise RequestError("is empty, and this model needs a token to go on", param="prompt")
        if len(tokens) + (request.params.get("max_tokens") != 0) > self._context:
            raise self._too_long(str(len(tokens)))
        covering, uncovered = 0, len(prefix[spans[-1].end if spans else 0 :].encode())
        while uncovered > 0 and covering < len(tokens) - 1:
            covering += 1
            uncovered -= len(self._tokenizer.pieces[tokens[-covering]])
        return tokens, covering

    def with_beginning(self, tokens: list[int]) -> list[int]:
        """Add the model's first token, unless a template has already written it."""
        begin = self._tokenizer.begin_id
        return tokens if begin is None or tokens[:1] == [begin] else [begin, *tokens]

    def check_ids(self, tokens: Sequence[int], param: str) -> None:
        size = len(self._tokenizer.pieces)
        for token in tokens:
            if not 0 <= token < size:
                raise RequestError(f"{token} is not a token id, from 0 to {size - 1}", param=param)

    def _usable_spans(self, request: Request, named: frozenset[int]) -> list[TokenSpan]:
        """The generated stretches, each widened or narrowed to what its tokens really spell."""
        tokenizer, prefix, spans = self._tokenizer, request.prefix, list[TokenSpan]()
        hidden, table = (tokenizer.control_ids | tokenizer.end_ids) - named, tokenizer.pieces
        for start, end, ids in request.generated:
            if end > len(prefix) or max(ids) >= len(table):
                continue
            pieces = [b"" if token in hidden else table[token] for token in ids]
            # After token healing, the first token also spells the end of the text before it.
            spelt = b"".join(pieces).decode(errors="replace")
            begins = end - len(spelt)
            if (spans[-1].end if spans else 0) <= begins <= start and prefix[begins:end] == spelt:
                spans.append(TokenSpan(begins, end, ids))
            elif (rest := b"".join(pieces[1:]).decode(errors="replace")) and (
                len(rest) <= end - start and prefix.endswith(rest, 0, end)
            ):
                spans.append(TokenSpan(end - len(rest), end, ids[1:]))
        return spans

    def _opening(self, prompt: Prompt, text: str, named: frozenset[int], memo: Memo) -> list[int]:
        """The prompt, and the text that follows it. A token may span the two."""
        assert not isinstance(prompt, Conversation)
        if isinstance(prompt, str):
            prompt = Rendered(prompt)
        self._refuse_far_too_long(text)
        if not isinstance(prompt, Rendered):
            if len(prompt) > self._context:
                raise self._too_long(f"at least {len(prompt)}" if text else str(len(prompt)))
            self.check_ids(prompt, "prompt")
            return [*prompt, *self._tokenizer.encode_fragment(text.encode())]
        quoted = prompt.quoted | {
            len(prompt.text) + found.start()
            for found in self._pattern.finditer(text)
            if self.controls[found[0]] not in named
        }
        memo.once("fits", lambda: self._refuse_far_too_long(prompt.text))
        # No token spans a control token, so all that comes before the last is tokenized only once.
        if last := self._last_control(prompt):
            key = ("head", bool(quoted))
            head = memo.once(key, lambda: self._encode(prompt.text[: last.end()], quoted))
            shifted = frozenset(offset - last.start() for offset in quoted)
            tail = self._encode(prompt.text[last.start() :] + text, shifted)
            if head[-1:] == tail[:1] == [self.controls[last[0]]]:
                return self.with_beginning(head + tail[1:])
        return self.with_beginning(self._encode(prompt.text + text, quoted))

    def _last_control(self, prompt: Rendered) -> re.Match[str] | None:
        """The last control token, if it is near the end of a long prompt."""
        if len(prompt.text) < 2 * _TAIL:
            return None
        found = self._pattern.finditer(prompt.text, len(prompt.text) - _TAIL)
        return next((each for each in [*found][::-1] if each.start() not in prompt.quoted), None)

    def _fragment(self, text: str, named: frozenset[int]) -> list[int]:
        """Text in the middle of a reply, in which only a named control token is one."""
        encode, tokens, done = self._tokenizer.encode_fragment, [], 0
        for found in self._pattern.finditer(text):
            if (token := self.controls[found[0]]) in named:
                tokens += [*encode(text[done : found.start()].encode()), token]
                done = found.end()
        return tokens + encode(text[done:].encode()) if text[done:] else tokens

    def _encode(self, text: str, quoted: frozenset[int]) -> list[int]:
        if not quoted:
            return self._tokenizer.encode(text, parse_special=True)
        tokens, done = [], 0
        for found in self._pattern.finditer(text):
            checkpoint()
            if found.start() not in quoted:
                tokens += self._tokenizer.encode(text[done : found.start()], parse_special=False)
                tokens.append(self.controls[found[0]])
                done = found.end()
        return tokens + self._tokenizer.encode(text[done:], parse_special=False)

    def _refuse_far_too_long(self, text: str) -> None:
        """Refuse a text that cannot fit, having tokenized little more of it than would."""
        if (fewest := len(text) // self._longest_piece) > self._context:
            raise self._too_long(f"at least {fewest}")
        if len(text) < max(_LIKELY_TOO_LONG * self._context, 4 * _BLOCK):
            return
        count = 0
        for start in range(0, len(text), _BLOCK):
            checkpoint()
            count += len(self._tokenizer.encode(text[start : start + _BLOCK], parse_special=True))
            if count > 2 * self._context:  # The cuts add tokens, but never as many again.
                raise self._too_long(f"more than {self._context}")

    def _too_long(self, length: str) -> RequestError:
        return RequestError(
            f"the prompt has {length} tokens, and must fit with its reply in a context of "
            f"{self._context}; shorten it, or raise the context (--context)",
            code="context_length_exceeded",
        )
