"""Small chat templates of each kind, and the real ones in llama.cpp's source."""

from stopwhen.engines.template import CHATML
from tests.upstream import llama_cpp_source

#: The model may think, as Qwen3 does.
MAY_THINK = "{# <think> </think> #}" + CHATML
#: The template opens the thinking, as DeepSeek-R1's does.
OPENS_THINKING = CHATML + "{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}"

QWEN3 = "Qwen-Qwen3-0.6B"
R1 = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"
HERMES = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"


def real(name):
    return (llama_cpp_source() / "models" / "templates" / f"{name}.jinja").read_text()


def real_names():
    return sorted(path.stem for path in (llama_cpp_source() / "models/templates").glob("*.jinja"))
