"""Models that were trained to think and to call tools, as GGUF files in the tests' cache.

The built-in converter takes only the Llama architecture, so llama.cpp's own script makes these.
"""

import subprocess
import sys

from huggingface_hub import snapshot_download

from tests.upstream import CACHE, llama_cpp_source

CALLS_TOOLS = "ibm-granite/granite-4.0-350m"
THINKS = "HuggingFaceTB/SmolLM3-3B"


def gguf_of(repository):
    """The path of the model in Q8_0. The first time, it is downloaded and converted."""
    path = CACHE / "gguf" / f"{repository.replace('/', '--')}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        wanted = ["*.json", "*.safetensors", "*.jinja", "*.txt"]
        folder = snapshot_download(repository, allow_patterns=wanted)
        script, partial = llama_cpp_source() / "convert_hf_to_gguf.py", path.with_suffix(".partial")
        command = [sys.executable, script, folder, "--outtype", "q8_0", "--outfile", partial]
        subprocess.run(command, check=True)
        partial.rename(path)
    return str(path)
