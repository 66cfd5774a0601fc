"""Whether llama-cpp-python is installed, which the slim install leaves out, and how to get it."""

from __future__ import annotations

import functools
import logging

from stopwhen.errors import ModelError

logger = logging.getLogger("stopwhen")

#: The release that pyproject.toml names. The low-level API differs from one to the next.
VERSION = "0.3.38"
HOW_TO_INSTALL = f"`pip install llama-cpp-python=={VERSION}`, which needs a C++ compiler"


@functools.cache
def installed_version() -> str | None:
    try:
        import llama_cpp
    except ImportError:
        return None
    return llama_cpp.__version__


def is_usable() -> bool:
    return installed_version() == VERSION


def require() -> None:
    """Raise an error that says what to do, if the embedded engine cannot be loaded."""
    if installed_version() is None:
        raise ModelError(
            f"the embedded llama.cpp is not installed. Add it with {HOW_TO_INSTALL} "
            "(docs/install.md has other ways), or name another engine: transformers, or a "
            "server's http:// address",
            param="engine",
        )
    if not is_usable():
        warning = "llama-cpp-python %s is not the one tested, and may crash; replace it with %s"
        logger.warning(warning, installed_version(), HOW_TO_INSTALL)
