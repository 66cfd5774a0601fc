"""The examples of docs/clients.md, run as they stand in the clients' own environment."""

import os
import re
import subprocess
from pathlib import Path

from tests.generated_docs import ROOT
from tests.upstream import CACHE

#: Is made by tests/environments/clients.sh.
HOME = CACHE / "clients"
PAGE = (ROOT / "docs" / "clients.md").read_text()
#: The language and the code under each client's heading.
EXAMPLES = {
    title: (language, code)
    for title, language, code in re.findall(
        r"(?ms)^### ([^\n]+)\n\n```(python|js)\n(.*?)^```$", PAGE
    )
}
PREAMBLE = re.search(r"(?ms)^```python\n(.*?)^```$", PAGE)[1]
#: LiteLLM would fetch a list of prices. The Agents SDK's example turns off its own tracing.
NO_TELEMETRY = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def run(language, code, url, folder):
    """Run an example against a server, with none of the user's settings. Give what it printed."""
    if language == "python":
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
