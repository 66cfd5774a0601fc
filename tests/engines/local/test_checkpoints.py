import pytest

from stopwhen.engines.local.checkpoints import INTERVAL, Checkpoint, least_useful
from stopwhen.engines.local.limits import MAX_CHECKPOINTS


@pytest.mark.parametrize("length", [2_000, 30_000, 260_000])
def test_what_a_rewind_reads_again_stays_in_proportion_however_long_the_reply(length):
    kept = [Checkpoint(500, bytearray(), pinned=True)]
    for end in range(500 + INTERVAL, length, INTERVAL):
        kept.append(Checkpoint(end, bytearray(), pinned=False))
        if len(kept) > MAX_CHECKPOINTS:
            del kept[least_useful(kept, end)]
        for back in (0, 10, 100, 300, 1000, 10_000):
            if back < end - 500:
                restored = max(each.length for each in kept if each.length <= end - back)
                assert end - back - restored <= max(INTERVAL, 3 * back)
    assert kept[0].length == 500


def test_the_pins_of_old_turns_do_not_crowd_out_the_reply():
    kept = [Checkpoint(100 * turn, bytearray(), pinned=True) for turn in range(1, 16)]
    kept += [Checkpoint(1500 + INTERVAL * step, bytearray(), pinned=False) for step in (1, 2)]
    assert kept[least_useful(kept, kept[-1].length)].length < 1000
