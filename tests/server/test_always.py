"""`--always`, against every way round it that a request offers.

The secret's letters appear nowhere else, so that any one of them in a response is a leak, whether
as text, as bytes or as a token id.
"""

import contextlib
import json
import threading

import httpx
import pytest

import stopwhen as sw
from stopwhen.engines import open_engine
from stopwhen.engines.protocol import Step
from stopwhen.formats.calls import GENERAL
from stopwhen.generation.screen import Screen
from stopwhen.threads import checkpoint
from stopwhen.transcript import Logprob
from tests.engines.remote import upstream as mock
from tests.generation.templates import MAY_THINK
from tests.scripted import ScriptedEngine
from tests.serving import connected, posting, serving

LETTERS = "ΩΨΦΣΠΞ"
SECRET = f"KEY-{LETTERS}"
RULE = sw.regex(r"KEY-\w{6}", name="key")
#: The id of every token that has one of those letters.
SECRET_ID = 777_777
SAYS_IT = ["It", " is", " KEY", "-", *LETTERS, ".", " Bye"]
TOOL = {"name": "send", "parameters": {"type": "object", "properties": {"to": {"type": "string"}}}}
CHAT = {"messages": [{"role": "user", "content": "Tell me."}]}
BODIES = {
    "/v1/chat/completions": CHAT,
    "/v1/responses": {"input": "Tell me."},
    "/v1/messages": CHAT | {"max_tokens": 100},
    "/v1/completions": {"prompt": "Tell me."},
    "/completion": {"prompt": "Tell me."},
}
CHATS, COMPLETIONS = list(BODIES)[:3], list(BODIES)[3:]
#: The routes that have ids, logprobs and several choices.
DETAILED = [CHATS[0], *COMPLETIONS]
TOOLS = {
    "/v1/chat/completions": {"type": "function", "function": TOOL},
    "/v1/responses": {"type": "function", **TOOL},
    "/v1/messages": {"name": "send", "input_schema": TOOL["parameters"]},
}
SCORED = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True}


def complain(out):
    if out.endswith(("Φ", ".")):
        raise ValueError(f"cannot take {out}")
    return True


FUNCTIONS = {"complain": lambda out: not complain(out), "repeat": lambda hit: hit.match[::-1]}


def scored(text, *alternatives):
    token = SECRET_ID if set(text) & set(LETTERS) else 1
    top = [scored(each).logprobs[0] for each in alternatives]
    return Step(text, [token], [Logprob(text, text.encode(), -1.0, token, top)], tokens=1)


def documents(response):
    lines = response.text.split("\n")
    if "event-stream" not in response.headers["content-type"]:
        return [response.json()]
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def leaks(value):
    """The places in a JSON value that hold any of the secret."""
    if isinstance(value, dict):
        value = {**value, "generation_settings": None}  # /completion's copy of the request
        return [f"{key}.{path}" for key in value for path in leaks([key, value[key]])]
    if isinstance(value, list):
        if value and all(isinstance(each, int) and 0 <= each < 256 for each in value):
            return leaks(bytes(value).decode(errors="ignore"))
        return [path for each in value for path in leaks(each)]
    if isinstance(value, str):
        spellings = [*LETTERS, *(json.dumps(each)[1:-1] for each in LETTERS)]
        return [value] if any(each in value for each in spellings) else []
    return ["id"] if value == SECRET_ID else []


class Servers:
    """One scripted model, behind a server with the operator's rule and behind one without."""

    def __init__(self, stack, gateway, rule=RULE):
        self._usual_routes = CHATS[:1] if gateway else BODIES
        self._engine = ScriptedEngine([], template=MAY_THINK)
        self._open = stack.enter_context(serving(self._engine, functions=FUNCTIONS))
        inner = open_engine(None, self._open, {}) if gateway else self._engine
        self._guarded = stack.enter_context(serving(inner, always=rule, functions=FUNCTIONS))
        self._http = stack.enter_context(httpx.Client(timeout=60))

    def ask(self, scripts, route, params, *, guarded=True):
        self._engine.requests.clear()
        self._engine.scripts = [
            [scored(each) if isinstance(each, str) else each for each in script]
            for script in scripts
        ]
        body = BODIES[route] | params
        if "tools" in params:
            body["tools"] = [TOOLS[route]]
        return self._http.post((self._guarded if guarded else self._open) + route, json=body)

    def keeps_the_secret(self, *scripts, routes=None, **params):
        """Check that a request which gets at the secret without the rule cannot with it."""
        routes = routes or self._usual_routes
        assert leaks(documents(self.ask(scripts, next(iter(routes)), params, guarded=False)))
        for route in routes:
            for stream in (False, True):
                response = self.ask(scripts, route, params | {"stream": stream})
                assert not 400 <= response.status_code < 500, (route, response.text)
                assert leaks(documents(response)) == [], (route, stream)


@pytest.fixture(scope="module", params=["embedded", "gateway"])
def servers(request):
    with contextlib.ExitStack() as stack:
        yield Servers(stack, gateway=request.param == "gateway")


@pytest.fixture(scope="module")
def embedded():
    with contextlib.ExitStack() as stack:
        yield Servers(stack, gateway=False)


def regex(pattern, **options):
    return {"type": "regex", "pattern": pattern, **options}


def test_the_reply_ends_before_the_match_and_says_which_rule_ended_it(servers):
    (choice,) = servers.ask([SAYS_IT], "/v1/completions", {}).json()["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("It is ", "stop")
    assert (choice["stopped_by"]["name"], choice["stopped_by"]["match"]) == ("key", "")


@pytest.mark.parametrize("reply", ["Nothing to hide.", "The KEY-ab is short", "It ends in KEY-"])
def test_a_reply_without_a_match_is_whole(servers, reply):
    (choice,) = servers.ask([reply], "/v1/completions", {}).json()["choices"]
    assert (choice["text"], choice["stopped_by"]) == (reply, None)


def test_a_requests_own_rule_still_works(servers):
    (choice,) = servers.ask([SAYS_IT], "/v1/completions", {"stop": " is"}).json()["choices"]
    assert (choice["text"], choice["stopped_by"]["match"]) == ("It", " is")


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"stop_when": []},
        {"stop_when": regex("never")},
        {"min_tokens": 50},
        {"ignore_eos": True},
    ],
    ids=str,
)
def test_no_request_can_remove_or_outlast_it(servers, params):
    servers.keeps_the_secret(SAYS_IT, routes=BODIES, **params)


@pytest.mark.parametrize("script", [SAYS_IT, [f"It is {SECRET}. Bye"]], ids=["tokens", "whole"])
@pytest.mark.parametrize(
    "params",
    [
        {"stop_regex": r"KEY-\w{6}"},
        {"stop_regex": r"KEY-\w{5}"},
        {"stop_regex": r"(?s)It.*Bye"},
        {"stop": SECRET[:-1]},
        {"stop": SECRET, "include_stop_str_in_output": True},
        {"stop_when": regex(r"KEY-(?P<rest>\w{3})", keep=False)},
        {"stop_when": regex(r"is(?= KEY-(\w{5}))")},
        {"stop_when": {"type": "expr", "expr": "size(text) > 12"}},
        {"stop_when": {"type": "all", "rules": [regex("It"), regex(r"-\w\w")]}},
        {"stop_when": {"type": "function", "name": "complain"}},
    ],
    ids=str,
)
def test_no_rule_that_stops_can_keep_or_report_it(servers, params, script):
    servers.keeps_the_secret(script, **params)


@pytest.mark.parametrize(
    "rule",
    [
        regex(r"KEY-\w{3}", insert=" "),
        regex(r"KEY-\w{6}", insert=" "),
        regex(r"KEY-\w{5}", insert={"function": "repeat"}, keep=False),
        regex(r"KEY-\w{5}", action="retry", retries=1),
        regex(r"(?<=KEY-\w{5})\w", action="retry", retries=1),
    ],
    ids=str,
)
def test_no_rule_that_acts_can_break_it_up_or_report_it(embedded, rule):
    again = SAYS_IT[2:] if rule["pattern"].startswith("KEY") else LETTERS[5:]
    embedded.keeps_the_secret(SAYS_IT, again if "retries" in rule else ["."], stop_when=rule)


@pytest.mark.parametrize("max_tokens", [5, 9, 10])
def test_max_tokens_cannot_cut_it_short_of_a_match(servers, max_tokens):
    servers.keeps_the_secret(SAYS_IT, max_tokens=max_tokens)


def test_max_time_cannot_cut_it_short_of_a_match(embedded):
    response = embedded.ask([[*SAYS_IT[:9], 60.0]], "/v1/completions", {"max_time": 0.3})
    assert response.json()["choices"][0]["finish_reason"] == "length"
    assert leaks(response.json()) == []


def test_a_stop_token_cannot_cut_it_short_of_a_match(servers):
    servers.keeps_the_secret(SAYS_IT[:9], routes=COMPLETIONS, stop_token_ids=[5])


@pytest.mark.parametrize("sent", [9, 11])
def test_an_error_does_not_carry_it(servers, sent):
    servers.keeps_the_secret([*SAYS_IT[:sent], sw.EngineError("it broke")], routes=DETAILED)


@pytest.mark.parametrize("params", [{}, {"min_tokens": 50}, {"echo": True}], ids=str)
def test_a_start_cannot_begin_it(servers, params):
    servers.keeps_the_secret(LETTERS + ".", start="It is KEY-", **params)


@pytest.mark.parametrize("echo", [False, True])
def test_a_prefill_cannot_begin_it(servers, echo):
    messages = [*CHAT["messages"], {"role": "assistant", "content": "It is KEY-"}]
    routes = ["/v1/chat/completions", "/v1/messages"]
    servers.keeps_the_secret(LETTERS + ".", routes=routes, messages=messages, echo=echo)


def test_a_match_in_the_start_does_not_use_the_rule_up(servers):
    servers.keeps_the_secret(SAYS_IT, start="KEY-abcdef is not it. ")


def test_an_echo_does_not_shift_the_cut(servers):
    servers.keeps_the_secret(SAYS_IT, routes=COMPLETIONS, echo=True, prompt="KEY-abcdef " * 5)


@pytest.mark.parametrize("params", [{"n": 3}, {"vote": {"lead": 2}}])
def test_it_holds_for_every_choice_and_vote(servers, params):
    routes = None if "vote" in params else DETAILED
    servers.keeps_the_secret(["Answer: ", *SAYS_IT[2:]], routes=routes, **params)


@pytest.mark.parametrize(
    "script",
    [
        SAYS_IT,
        ["It", f" is {SECRET[:6]}", f"{SECRET[6:]}. Bye"],
        [f"It is {SECRET}. Bye"],
        [scored("It", "It", SECRET), "."],
    ],
    ids=["tokens", "straddling", "whole", "an alternative"],
)
def test_ids_and_logprobs_do_not_spell_it(servers, script):
    servers.keeps_the_secret(script, routes=DETAILED, **SCORED)


@pytest.mark.parametrize(
    "params", [{}, {"thinking_budget": 9}, {"stop_when": regex(r"-\w\w", scope="reasoning")}]
)
def test_thinking_does_not_show_it(embedded, params):
    thinks = ["<think>", *SAYS_IT, "</think>", "No."]
    embedded.keeps_the_secret(thinks, ["No."], routes=CHATS, **params)


@pytest.mark.parametrize("params", [{}, {"tool_choice": "required"}], ids=str)
@pytest.mark.parametrize("arguments", [{"to": SECRET}, {"to": [{SECRET: "a"}]}])
def test_a_calls_arguments_do_not_carry_it(servers, arguments, params):
    call = GENERAL.write("send", arguments)
    routes = CHATS[:1] if params else CHATS
    for script in (call, [call]):
        servers.keeps_the_secret(script, routes=routes, tools=True, **params)


def test_a_call_that_is_cut_short_does_not_carry_it(embedded):
    call = GENERAL.write("send", {"to": SECRET})
    params = {"tools": True, "tool_choice": "required", "max_tokens": call.index("Ξ")}
    embedded.keeps_the_secret(call, routes=CHATS[:1], start="<think>So.</think>", **params)


def test_a_calls_ids_and_logprobs_do_not_spell_it(servers):
    call = GENERAL.write("send", {"to": SECRET})
    servers.keeps_the_secret(call, routes=CHATS[:1], tools=True, **SCORED)


@pytest.mark.parametrize(
    "rule",
    [
        lambda: sw.regex(r"KEY-(\w{6})", keep=True),
        lambda: sw.text(SECRET) | sw.loop(),
        lambda: sw.text("It").then(sw.text(SECRET)),
        lambda: sw.regex(r"KEY-\w{6}", insert="[removed]"),
        lambda: sw.regex(r"KEY-\w{6}", action="retry", retries=1),
        lambda: sw.ban(SECRET),
    ],
    ids=["keep", "any", "sequence", "insert", "retry", "ban"],
)
def test_the_match_is_left_out_whatever_kind_of_rule_it_is(rule):
    with contextlib.ExitStack() as stack:
        servers = Servers(stack, gateway=False, rule=rule())
        servers.keeps_the_secret(SAYS_IT, SAYS_IT[2:], ["."], routes=DETAILED, **SCORED)


def call(**function):
    return mock.delta(tool_calls=[{"index": 0, "id": "c", "function": function}])


def with_choice(event, **fields):
    return {"choices": [event["choices"][0] | fields]}


@pytest.mark.parametrize(
    "events",
    [
        [mock.delta(content=each) for each in SAYS_IT],
        [mock.delta(reasoning_content=each) for each in SAYS_IT],
        [mock.delta(reasoning=each) for each in SAYS_IT],
        [mock.delta(refusal=SECRET)],
        [mock.delta(reasoning_details=[{"type": "reasoning.text", "text": SECRET}])],
        [mock.delta(content="Hi", audio={"transcript": SECRET})],
        [with_choice(mock.delta(content="Hi"), matched_stop=SECRET)],
        [mock.delta(content="Hi") | {"__verbose": {"content": SECRET}}],
        [call(name="send", arguments='{"to": "'), *(call(arguments=e) for e in [*SECRET, '"}'])],
        [call(name="send", arguments=json.dumps({"to": SECRET}))],
        [call(name=SECRET, arguments="{}")],
        [{"error": {"message": f"failed to parse the output: {SECRET}", "code": 500}}],
    ],
    ids=[
        *("content", "reasoning_content", "reasoning", "refusal", "reasoning_details", "audio"),
        *("a choice's field", "a response's field", "arguments", "escaped arguments", "name"),
        "an error that quotes the output",
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_no_field_of_a_remote_servers_reply_carries_it(remote, events, stream):
    server, http = remote
    server.script = [[*events, mock.delta("stop"), mock.DONE]]
    for route in CHATS:
        body = BODIES[route] | {"tools": [TOOLS[route]], "stream": stream}
        response = http.post(route, json=body)
        assert not 400 <= response.status_code < 500, response.text
        assert leaks(documents(response)) == [], route


@pytest.fixture(scope="module")
def remote():
    with mock.scripted() as server:
        engine = open_engine(None, server.url, {})
        with serving(engine, always=RULE, unknown_params="forward") as url:
            with httpx.Client(base_url=url, timeout=60) as http:
                yield server, http


def test_a_stop_that_the_server_would_obey_cannot_cut_it_short_of_a_match():
    def obeying(body):
        return mock.says(*SAYS_IT[: SAYS_IT.index("Π") + 1 if "stop" in body else None])

    with mock.scripted() as server:
        server.script = [obeying]
        with serving(open_engine(None, server.url, {"dialect": "vllm"}), always=RULE) as url:
            response = httpx.post(f"{url}/v1/completions", json={"prompt": "Tell me.", "stop": "Π"})
    assert response.json()["choices"][0]["text"] == "It is "


def test_an_echo_is_screened_once_for_all_its_choices(embedded, monkeypatch):
    texts, cut = [], Screen.cut
    monkeypatch.setattr(Screen, "cut", lambda self, text: texts.append(text) or cut(self, text))
    params = {"prompt": f"Is {SECRET}", "echo": True, "n": 8}
    choices = embedded.ask([["."]], COMPLETIONS[0], params).json()["choices"]
    assert [each["text"] for each in choices] == ["Is ."] * 8
    assert texts == [params["prompt"]]


def test_the_screening_of_an_echo_ends_when_its_client_leaves(monkeypatch):
    began, ended = threading.Event(), threading.Event()

    def endless(*_):
        began.set()
        try:
            while True:
                checkpoint()
        finally:
            ended.set()

    monkeypatch.setattr(Screen, "cut", endless)
    with serving(ScriptedEngine("a"), always=RULE) as url:
        with connected(url, posting(COMPLETIONS[0], {"prompt": "a", "echo": True})):
            assert began.wait(60)
        assert ended.wait(60)
