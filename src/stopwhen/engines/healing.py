"""Token healing of a prefix's final space, for engines that cannot mask tokens.

Tokens begin with their space, so one that is left alone at the end of a prompt derails a model. It
is taken off the prefix for the model to write, and then off the reply.
"""

from __future__ import annotations

from dataclasses import replace

from stopwhen.engines.protocol import Request, Step


def split_space(request: Request) -> tuple[str, str]:
    """The prefix to send, and the space that is taken off. One that ends `generated` stays."""
    prefix, generated = request.prefix, request.generated
    is_own = generated and generated[-1].end == len(prefix)
    if prefix.endswith(" ") and prefix[-2:-1].strip() and not is_own:
        return prefix[:-1], " "
    return prefix, ""


def without_space(step: Step) -> Step:
    """The first step that has text, less the space that the prefix already has."""
    if step.reasoning + step.text == " " and step.tokens <= 1:
        return Step()
    if step.reasoning:
        step.reasoning = step.reasoning.removeprefix(" ")
    else:
        step.text = step.text.removeprefix(" ")
    if step.logprobs and (first := step.logprobs[0]).token.startswith(" "):
        trimmed = replace(first, token=first.token[1:], bytes=first.bytes.removeprefix(b" "))
        step.logprobs = [trimmed, *step.logprobs[1:]]
    return step
