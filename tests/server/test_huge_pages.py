"""What has been loaded moves onto huge pages, unchanged, and nothing else becomes resident."""

import mmap
import re
from pathlib import Path

import numpy as np
import pytest

from stopwhen.server import huge_pages

HUGE, MADV_COLLAPSE = 2**21, 25


class Block:
    """Private memory on small pages. Its two ends are never touched, so it stays one mapping."""

    def __init__(self, pages):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self.memory = mmap.mmap(-1, (pages + 2) * HUGE, flags)
        everything = np.frombuffer(self.memory, np.uint8)
        self.offset = HUGE - everything.ctypes.data % HUGE
        self.bytes = everything[self.offset :][: pages * HUGE]

    def kilobytes(self, field):
        """One of the kernel's counts, for this memory and not for any that is mapped beside it."""
        self.memory.madvise(mmap.MADV_DONTDUMP, self.offset, len(self.bytes))
        smaps = Path("/proc/self/smaps").read_text()
        found = re.search(rf"(?ms)^{self.bytes.ctypes.data:x}-.*?^{field}: +(\d+)", smaps)
        return int(found[1])


@pytest.fixture
def on_request():
    if huge_pages._size_on_request() != HUGE:
        pytest.skip("this system does not give 2 MB pages on request")
    probe = Block(1)
    probe.bytes[:] = 1
    try:
        probe.memory.madvise(MADV_COLLAPSE, probe.offset, HUGE)
    except OSError:
        pytest.skip("this kernel cannot collapse pages, or has no huge one free")


def test_memory_that_is_in_use_moves_and_keeps_its_contents(on_request):
    block = Block(4)
    block.bytes[:] = written = np.random.default_rng(0).integers(256, size=4 * HUGE, dtype=np.uint8)
    assert block.kilobytes("AnonHugePages") == 0
    huge_pages.collapse()
    assert block.kilobytes("AnonHugePages") > 0
    assert np.array_equal(block.bytes, written)


def test_a_buffer_that_is_partly_used_does_not_grow(on_request):
    block = Block(4)
    block.bytes.reshape(4, HUGE)[:, : HUGE // 2] = 1
    before = block.kilobytes("Rss")
    huge_pages.collapse()
    assert block.kilobytes("Rss") <= before < 4 * HUGE // 1024


@pytest.mark.parametrize(
    ("policy", "size"),
    [
        ("always [madvise] never", HUGE),
        ("[always] madvise never", None),
        ("always madvise [never]", None),
        (None, None),
    ],
)
def test_the_policy_of_the_system_is_kept(tmp_path, monkeypatch, policy, size):
    monkeypatch.setattr(huge_pages, "_SETTINGS", tmp_path)
    if policy:
        (tmp_path / "enabled").write_text(f"{policy}\n")
        (tmp_path / "hpage_pmd_size").write_text(f"{HUGE}\n")
    assert huge_pages._size_on_request() == size
