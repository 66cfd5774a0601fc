"""A real Ollama and a real LiteLLM proxy. Both would use the network, so neither is given one.

python -m tests.vllm_server python -m pytest -m "ollama or litellm"
"""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from stopwhen.models import find_gguf
from tests.conftest import MODEL
from tests.upstream import CACHE
from tests.vllm_server import _running, free_port

_CHATML = """{{- if .Tools }}<|im_start|>system
Tools: {{ .Tools }}<|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
THINKING{{ .Content }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
_THINKING = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"

#: The same weights under three templates. None of them leaves a final assistant message open.
TEMPLATES = {
    "plain": _CHATML.replace("THINKING", ""),
    "thinker": _CHATML.replace("THINKING", _THINKING),
    "opener": _CHATML.replace("THINKING", _THINKING) + "<think>\n",
}


@contextmanager
def ollama_server():
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        variables = {
            "HOME": home,
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": "2048",
        }
        binary = str(CACHE / "ollama/bin/ollama")
        with _started([binary, "serve"], variables, port, "/api/version") as url:
            for name, template in TEMPLATES.items():
                modelfile = Path(home, "Modelfile")
                modelfile.write_text(
                    f'FROM {find_gguf(MODEL)}\nTEMPLATE """{template}"""\n'
                    "SYSTEM You are a helpful AI assistant named SmolLM, trained by Hugging Face\n"
                    "PARAMETER num_thread 1\nPARAMETER repeat_penalty 1\n"
                )
                command = [binary, "create", name, "--file", modelfile]
                subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
            yield url


@contextmanager
def litellm_proxy(models, key):
    """A proxy that routes each name in `models` by its `litellm_params`."""
    port = free_port()
    config = {
        "model_list": [{"model_name": name, "litellm_params": models[name]} for name in models],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": key},
    }
    variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(json.dumps(config))
        command = [str(CACHE / "litellm/bin/litellm"), "--config", str(path)]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        with _started(command, variables, port, "/health/liveliness") as url:
            yield url


@contextmanager
def _started(command, variables, port, route):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], __doc__
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 400
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with (
        tempfile.NamedTemporaryFile() as log,
        _running(command, environment, Path(log.name)) as process,
    ):
        while True:
            assert process.poll() is None and time.monotonic() < deadline, log.read().decode()
            with suppress(httpx.HTTPError):
                httpx.get(url + route, trust_env=False).raise_for_status()
                break
            time.sleep(0.2)
        yield url
