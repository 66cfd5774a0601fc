"""What has been loaded moves onto huge pages, unchanged, and nothing else becomes resident."""

import ctypes
import errno
import mmap
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from stopwhen.server import huge_pages, listening
from stopwhen.server.service import Settings

HUGE, MADV_COLLAPSE = 2**21, 25


class Block:
    """Aligned private memory on small pages, which is a mapping of its own."""

    def __init__(self, pages):
        self._memory = mmap.mmap(-1, (pages + 2) * HUGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        everything = np.frombuffer(self._memory, np.uint8)
        self._offset = HUGE - everything.ctypes.data % HUGE
        self.bytes = everything[self._offset :][: pages * HUGE]
        self.addresses = range(self.bytes.ctypes.data, self.bytes.ctypes.data + pages * HUGE)
        self.advise(mmap.MADV_DONTDUMP)  # Any flag that its neighbours lack would do.

    def advise(self, advice):
        self._memory.madvise(advice, self._offset, len(self.bytes))

    def kilobytes(self, field):
        smaps = Path("/proc/self/smaps").read_text()
        return int(re.search(rf"(?ms)^0*{self.addresses[0]:x}-.*?^{field}: +(\d+)", smaps)[1])


@pytest.fixture
def block(monkeypatch):
    """Four huge pages' worth of memory, which is all of this process that `collapse` may move."""
    if not huge_pages._are_given_on_request():
        pytest.skip("this system does not give 2 MB pages on request")
    probe = Block(4)
    probe.bytes[:] = 1
    try:
        probe.advise(MADV_COLLAPSE)
    except OSError:
        pytest.skip("this kernel cannot collapse pages, or has no huge ones to spare")
    del probe
    block, stretches = Block(4), huge_pages._anonymous_stretches
    own = block.addresses.__contains__
    monkeypatch.setattr(huge_pages, "_anonymous_stretches", lambda: filter(own, stretches()))
    return block


def test_memory_that_is_in_use_moves_and_keeps_its_contents(block):
    block.bytes[:] = written = np.random.default_rng(0).integers(256, size=4 * HUGE, dtype=np.uint8)
    assert block.kilobytes("AnonHugePages") == 0
    huge_pages.collapse()
    assert block.kilobytes("AnonHugePages") > 0
    assert np.array_equal(block.bytes, written)


def test_a_buffer_that_is_partly_used_does_not_grow(block):
    block.bytes.reshape(4, HUGE)[:, : HUGE // 2] = 1
    before = block.kilobytes("Rss")
    huge_pages.collapse()
    assert block.kilobytes("Rss") <= before < 4 * HUGE // 1024


@pytest.mark.parametrize(
    ("error", "tries"), [(errno.ENOMEM, 1), (errno.EBUSY, 1), (errno.EAGAIN, 3)]
)
def test_it_gives_up_only_when_no_huge_page_is_left(monkeypatch, error, tries):
    def mincore(start, size, resident):
        resident.raw = b"\1" * len(resident)
        return 0

    libc = Mock(mincore=mincore, madvise=Mock(return_value=-1))
    monkeypatch.setattr(ctypes, "CDLL", Mock(return_value=libc))
    monkeypatch.setattr(ctypes, "get_errno", lambda: error)
    monkeypatch.setattr(huge_pages, "_anonymous_stretches", lambda: range(0, 3 * HUGE, HUGE))
    huge_pages.collapse()
    assert libc.madvise.call_count == tries


@pytest.mark.parametrize(
    ("changed", "moves"),
    [
        ({}, True),
        ({"enabled": "[always] madvise never"}, False),
        ({"enabled": "always madvise [never]"}, False),
        ({"defrag": "always defer madvise [never]"}, False),
        ({"hpage_pmd_size": 2**29}, False),
        ({"enabled": None}, False),
    ],
)
def test_the_settings_of_the_system_are_heeded(tmp_path, monkeypatch, changed, moves):
    usual = {"enabled": "always [madvise] never", "defrag": "[madvise] never"}
    for name, value in (usual | {"hpage_pmd_size": HUGE} | changed).items():
        if value:
            (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(huge_pages, "_SETTINGS", tmp_path)
    monkeypatch.setattr(huge_pages, "threading", threading := Mock())
    huge_pages.collapse_in_background()
    assert threading.Thread().start.called is moves


@pytest.mark.parametrize(("name", "moves"), [("llama.cpp", True), ("transformers", False)])
def test_a_server_moves_only_a_model_that_llama_cpp_has_loaded(monkeypatch, name, moves):
    for each in ("huge_pages", "uvicorn", "gc", "share_arenas", "raise_file_limit"):
        monkeypatch.setattr(listening, each, Mock())
    monkeypatch.setattr(listening, "configure", Mock(return_value=Mock(backlog=1)))
    monkeypatch.setattr(sys, "setswitchinterval", Mock())
    engine = Mock()
    engine.name = name
    with listening.bind("127.0.0.1", 0) as claimed:
        listening.serve(engine, Settings(), claimed)
    assert listening.huge_pages.collapse_in_background.called is moves
