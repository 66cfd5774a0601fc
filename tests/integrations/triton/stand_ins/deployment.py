"""A generator, a repository with the drop-in model installed, and a server for them."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from pathlib import Path

import pytest

import stopwhen
from stopwhen.integrations.triton.install import install
from tests.integrations.triton.stand_ins import vocabularies
from tests.integrations.triton.stand_ins.generator import Generator
from tests.integrations.triton.stand_ins.repository import Layout, write_repository
from tests.integrations.triton.stand_ins.server import Server

CLASSIC = Layout()
CROWDED = Layout(instances=32)
OLD_NAMES = Layout(new_names=False, accumulate=True)
LLM_API = Layout("llm-api")
SENTENCEPIECE = Layout(sentencepiece=True, new_names=False, guided=False, prefix="Hello ")
BARE = Layout("bare", sentencepiece=True)
NO_TOKENIZER_JSON = Layout(sentencepiece=True, tokenizer="models")
WHOLE_REPLIES = Layout(decoupled=False)


class Deployment(Server):
    """The drop-in model is `stopwhen`, with `loop` as its default and the test's functions."""

    def __init__(self, layout: Layout) -> None:
        pytest.importorskip("tritonclient.grpc")
        super().__init__(Path(tempfile.mkdtemp(prefix="stopwhen-triton-")))
        # The configs name it by a relative path, so a client has it only if it is given it.
        self.tokenizer = self.folder / "tokenizer"
        if layout.sentencepiece:
            vocabularies.sentencepiece(self.tokenizer)
        else:
            self.tokenizer.symlink_to(vocabularies.byte_level())
        self.generator = Generator(self.tokenizer, "</s>" if layout.sentencepiece else "<|im_end|>")
        self.says = self.generator.says
        write_repository(self.folder / "models", layout, "tokenizer", self.generator.address)
        functions = str(Path(__file__).with_name("functions.py"))
        install(
            self.folder / "models",
            stop_when="loop",
            functions=functions,
            tokenizer=layout.tokenizer,
            instances=layout.instances,
        )
        # The server gets this checkout's package, and none of what it depends on.
        package = Path(stopwhen.__file__).parent
        (self.folder / "models" / "stopwhen" / "1" / "stopwhen").symlink_to(package)
        self.start()

    def close(self) -> None:
        self.stop()
        self.generator.close()
        shutil.rmtree(self.folder)


_SHARED: dict[Layout, Deployment] = {}


def deployed(layout: Layout) -> Deployment:
    """A deployment that all tests share."""
    if layout not in _SHARED:
        _SHARED[layout] = Deployment(layout)
        atexit.register(_SHARED[layout].close)
    return _SHARED[layout]


def restart_after_a_stall(failure: BaseException) -> bool:
    """Restart the shared servers if Triton gave up on an instance, and say whether it did.

    It does so when the machine leaves an instance without a CPU for a second. That limit is fixed.
    """
    servers = _SHARED.values()
    crashed = [server for server in servers if server.crashed_on_a_late_response()]
    stalled = list(servers) if "is not healthy" in str(failure) and not crashed else crashed
    for server in stalled:
        server.stop()
        server.generator.clear()
        server.start()
    return bool(stalled)
