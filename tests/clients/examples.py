"""The examples of docs/clients.md, run as they stand in the clients' own environment."""

import os
import subprocess
from pathlib import Path

from tests.manual.pages import example
from tests.upstream import CACHE

#: Is made by tests/environments/clients.sh.
HOME = CACHE / "clients"
EXAMPLES = {
    "OpenAI's SDK: chat completions": example("clients.md", "client.chat.completions.stream"),
    "OpenAI's SDK: Responses": example("clients.md", "client.responses.stream"),
    "Anthropic's SDK": example("clients.md", "import anthropic"),
    "OpenAI Agents SDK": example("clients.md", "import agents"),
    "pydantic-ai": example("clients.md", "from pydantic_ai"),
    "LangChain": example("clients.md", "from langchain"),
    "LiteLLM": example("clients.md", "import litellm"),
    "Instructor": example("clients.md", "import instructor"),
    "Vercel AI SDK": example("clients.md", "@ai-sdk/openai"),
}
PREAMBLE = example("clients.md", "def get_weather").code
#: LiteLLM would fetch a list of prices. The Agents SDK's example turns off its own tracing.
NO_TELEMETRY = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def run(block, url, folder):
    """Run an example against a server, with none of the user's settings. Give what it printed."""
    code = block.code
    if block.language == "python":
        script, code = folder / "example.py", f"{PREAMBLE}\n{code}"
        command = [HOME / "bin" / "python", Path(__file__).with_name("loopback_only.py"), script]
    else:
        script = folder / "example.mjs"
        command = ["node", script]
        (folder / "node_modules").symlink_to(HOME / "node_modules")
    script.write_text(code.replace("http://127.0.0.1:8080", url))
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **NO_TELEMETRY}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout
