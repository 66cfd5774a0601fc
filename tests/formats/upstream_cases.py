"""The cases in llama.cpp's tests/test-chat.cpp that are written out in literals, read in place."""

import ast
import json
import re
from typing import NamedTuple

from tests.formats.replies import Turn
from tests.upstream import llama_cpp_source

_LITERAL = r'R"(?P<tag>\w*)\((?P<raw>.*?)\)(?P=tag)"|(?P<plain>"(?:[^"\\\n]|\\.)*")'
_TOKEN = re.compile(rf"//[^\n]*|/\*.*?\*/|{_LITERAL}|'\\?.'|\w+|\S", re.DOTALL)
#: Settings that change nothing of how a whole reply is read.
_IDLE = {"run", "expect_rules", "expect_reconstruction", "parallel_tool_calls", "tool_choice"}


class Case(NamedTuple):
    template: str
    text: str
    thinks: bool
    tools: list
    expected: Turn


class _Text(str):
    """A string literal, as opposed to a name or a sign."""


def _tokens(source):
    tokens = []
    for found in _TOKEN.finditer(source):
        if found["raw"] is not None or found["plain"]:
            text = found["raw"] if found["plain"] is None else _unescaped(found["plain"])
            joins = tokens and isinstance(tokens[-1], _Text)
            tokens.append(_Text((tokens.pop() if joins else "") + text))
        elif not found[0].startswith(("//", "/*")):
            tokens.append(found[0])
    return tokens


def _unescaped(literal):
    spelt = re.sub(r"[^\0-\x7f]+", lambda found: str(found[0].encode())[2:-1], literal)
    spelt = re.sub(r"(?<!\\)\\u(\w{4})", lambda u: str(chr(int(u[1], 16)).encode())[2:-1], spelt)
    return ast.literal_eval("b" + spelt).decode(errors="replace")


def _group(tokens, at):
    """What the bracket at a place holds, as nested lists without commas; and where it ends."""
    items, at = [], at + 1
    while isinstance(tokens[at], _Text) or tokens[at] not in ")}":
        if not isinstance(tokens[at], _Text) and tokens[at] in "({":
            inner, at = _group(tokens, at)
            items.append(inner)
        else:
            items += [tokens[at]] if isinstance(tokens[at], _Text) or tokens[at] != "," else []
            at += 1
    return items, at + 1


def _message(arguments):
    text, reasoning, name, spelt, *_ = [*arguments, "", "", "", ""]
    return Turn(reasoning, text, [(name, json.loads(spelt or "{}"))] if name else [])


def _case(template, steps, defined):
    """None for a case that is partial, computed, or about settings that stopwhen does not have."""
    thinks, tools, turn = True, [], Turn()
    for step, arguments in steps[1:]:
        match step, arguments:
            case "tools", [list(names)]:
                tools = [defined[name] for name in names]
            case "enable_thinking", [flag]:
                thinks = flag == "true"
            case "expect", [name]:
                turn = _message(defined[name])
            case "expect", ["simple_assist_msg", list(given)]:
                turn = _message(given)
            case "expect_content", [_Text(text)]:
                turn = turn._replace(text=text)
            case "expect_reasoning", [_Text(text)]:
                turn = turn._replace(reasoning=text)
            case "expect_tool_calls", [list(calls)]:
                turn = turn._replace(calls=[(each[0], json.loads(each[1])) for each in calls])
            case "reasoning_format", [name] if not name.endswith("NONE"):
                pass
            case _ if step not in _IDLE:
                return None
    # Unless it is told to, llama.cpp leaves the thinking in the text.
    if "reasoning_format" not in dict(steps) and "thinking" in turn.text:
        return None
    match steps[0]:
        case _, [_Text(text)]:
            return Case(template, str(text), thinks, tools, turn)
    return None


def cases():
    tokens = _tokens((llama_cpp_source() / "tests" / "test-chat.cpp").read_text())
    defined, template = {}, None
    for at, token in enumerate(tokens):
        match tokens[at : at + 4]:
            case ["common_chat_tool", name, "{", _Text()]:
                called, about, schema = _group(tokens, at + 2)[0][:3]
                if isinstance(schema, _Text):
                    function = {"name": called, "description": about}
                    function["parameters"] = json.loads(schema)
                    defined[name] = json.loads(
                        json.dumps({"type": "function", "function": function})
                    )
            case [name, "=", "simple_assist_msg", "("]:
                defined[name] = _group(tokens, at + 3)[0]
            case ["peg_tester", "(", path, _]:
                found = re.fullmatch(r"models/templates/(.*)\.jinja", path)
                template = found and found[1]
            case [_, ".", "test", "("] if template and token.startswith("tst"):
                steps, end = [], at + 1
                while tokens[end] == ".":
                    arguments, after = _group(tokens, end + 2)
                    steps.append((tokens[end + 1], arguments))
                    end = after
                try:
                    case = _case(template, steps, defined)
                except (KeyError, ValueError, TypeError):  # It is built by code.
                    continue
                yield from [case] if case else []
