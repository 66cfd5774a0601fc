"""How `stopwhen serve` reads its flags and variables."""

import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import stopwhen as sw
from stopwhen.cli import build_app

RULE = '{"type": "text", "text": "a b"}'
LOG_TWO_LINES = """
import logging
from stopwhen.server import log
log.configure("warning")
log.current.set(log.RequestRecord(id="7"))
logging.getLogger("stopwhen").info("unheard")
logging.getLogger("stopwhen").warning("heard")
"""


@pytest.fixture
def serve(monkeypatch, capsys):
    """Runs the command up to the point of serving, and gives the settings and the warnings."""
    served = []
    monkeypatch.setattr("stopwhen.engines.open_engine", lambda *_: None)
    monkeypatch.setattr("stopwhen.server.log.configure", lambda _: None)
    monkeypatch.setattr("stopwhen.server.listening.serve", lambda *given: served.append(given[1]))

    def run(*flags, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        app = build_app(parameter_flags=False)
        app(["serve", "--port", "0", *flags], standalone_mode=False)
        return served.pop(), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("flags", "variable", "keys"),
    [
        (["--api-key", "k1", "--api-key", "k2"], "", ["k1", "k2"]),
        ([], "one key, with spaces", ["one key, with spaces"]),
        ([], "k1\r\nk2\n\n", ["k1", "k2"]),
        (["--api-key", "k1"], "k2", ["k1"]),
        ([], "", []),
    ],
)
def test_keys_come_from_flags_or_from_the_lines_of_the_variable(serve, flags, variable, keys):
    settings, warnings = serve(*flags, STOPWHEN_API_KEY=variable)
    assert (settings.api_keys, warnings) == (keys, "")


@pytest.mark.parametrize("flags", [["--api-key", "k", "--api-key", ""], []])
def test_a_blank_key_is_refused(serve, flags):
    with pytest.raises(sw.RequestError, match="--api-key: is empty"):
        serve(*flags, STOPWHEN_API_KEY=" ")


def test_always_can_be_repeated_and_its_variable_is_one_rule(serve):
    assert serve("--always", RULE, "--always", "loop")[0].always == sw.text("a b") | sw.loop()
    assert serve(STOPWHEN_ALWAYS=RULE)[0].always == sw.text("a b")


@pytest.mark.parametrize("rule", ["", "[]", "null", "secret", '{"type": "regex", "pattern": "("}'])
def test_a_bad_rule_for_always_stops_the_server_from_starting(serve, rule):
    with pytest.raises(sw.RequestError, match=r"^--always"):
        serve("--always", rule)


def test_forwarding_needs_a_server_to_forward_to(serve):
    with pytest.raises(sw.RequestError, match="forward needs --engine http"):
        serve("--unknown-params", "forward")


def test_a_repeated_flag_gets_a_warning_that_names_the_value_in_use_but_no_secret(serve):
    engines = [
        "--engine",
        "http://127.0.0.1:1",
        "--engine=http://me:secret@127.0.0.1:2/v1?k=secret",
    ]
    _, warnings = serve(*engines, *["--engine-key", "secret"] * 2, *["--cors", "*"] * 2)
    assert warnings.splitlines() == [
        "warning: --engine takes one value; using the last, 'http://127.0.0.1:2/v1'",
        "warning: --engine-key takes one value; using the last",
    ]


def test_every_command_warns_of_a_repeat():
    for command, flag in (("run", "--temperature"), ("scan", "--functions")):
        said = CliRunner().invoke(build_app(), [command, flag, "1", flag, "2", "--help"]).output
        assert f"{flag} takes one value; using the last, '2'" in said


def test_a_line_of_the_log_has_the_date_and_the_requests_id():
    done = subprocess.run([sys.executable, "-c", LOG_TWO_LINES], capture_output=True, text=True)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}[+-]\d{4} WARNING heard id=7\n", done.stderr)
