"""The batch of one pass: a token for each decoding job, then prefill or drafts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest

from stopwhen.engines.local.drafter import Guess
from stopwhen.engines.local.job import Job
from stopwhen.engines.local.runner import BATCH_TOKENS, SCORED_TOKENS, BatchEntry
from stopwhen.engines.local.slots import MIN_SHARED_PREFIX, Slot
from stopwhen.engines.local.stream import JobStream

#: The share of a one-token pass that each further token adds, as measured on a CPU over 8 tokens.
#: A GPU's is lower, so there a draft that pays by this figure pays all the more.
_TOKEN_COST = 0.38

#: Lengthens a draft that is shorter than the others of its batch.
_FILLER = 0

Batch = dict[JobStream, BatchEntry]


def schedule(running: Mapping[JobStream, Slot], context: int) -> Batch:
    """Decoding jobs come first, and then chunked prefill, oldest first."""
    batch: Batch = {}
    longer, has_drafts = [], False
    for stream, slot in running.items():
        if stream.ready:
            job, position = stream.job, len(slot.tokens)
            tokens = job.tokens[position:]
            if len(tokens) == 1:
                batch[stream] = BatchEntry(slot.number, position, tokens, 1)
            else:
                longer.append((stream, slot, tokens))
            if job.draft:
                has_drafts = True
    if not (longer or has_drafts):
        return batch
    room, scored_room, all_sample = max(0, BATCH_TOKENS - len(batch)), SCORED_TOKENS, True
    for stream, slot, tokens in sorted(longer, key=lambda each: len(each[2]) >= MIN_SHARED_PREFIX):
        count = min(slot.next_pass(len(tokens)), room)
        if stream.job.scoring:
            count = wanted = min(count, scored_room)
            scored_room -= count
        else:
            wanted = int(count == len(tokens))
        if count:
            batch[stream] = BatchEntry(slot.number, len(slot.tokens), tokens[:count], wanted)
            room -= count
        all_sample &= count == len(tokens)
    if all_sample and has_drafts:
        longest = max(len(stream.job.tokens) for stream in batch)
        _add_drafts(batch, min(min(room, scored_room) // len(batch), context - longest))
    return batch


def break_even(jobs: int) -> float:
    """The chance at which a guess repays its cost, when so many jobs share each pass."""
    return _TOKEN_COST / (_TOKEN_COST + (1 - _TOKEN_COST) / jobs)


def _add_drafts(batch: Batch, most: int) -> None:
    """Lengthen every entry by the number of tokens that is expected to save the most time.

    All grow alike, because llama.cpp goes over the weights again for each different length.
    """
    gains = (_gains(stream.job.draft[:most], len(batch)) for stream in batch)
    totals = [0.0, *accumulate(map(sum, zip_longest(*gains, fillvalue=-_TOKEN_COST)))]
    if not (width := totals.index(max(totals))):
        return
    for stream, (slot, position, tokens, wanted, _) in batch.items():
        draft = [guess.token for guess in stream.job.draft[:width]]
        draft += [_FILLER] * (width - len(draft))
        skipped = [len(tokens) + at for at in range(width) if not _is_sampled_after(stream.job, at)]
        batch[stream] = BatchEntry(slot, position, [*tokens, *draft], wanted + width, skipped)


def _is_sampled_after(job: Job, at: int) -> bool:
    """Whether a token of a draft needs its logits: not if it is filler, or the next is forced."""
    if at + 1 < len(job.draft):
        return job.draft[at + 1].odds is not None or not job.fast_forwards
    return at < len(job.draft)


def _gains(draft: Sequence[Guess], jobs: int) -> Iterator[float]:
    """The time, in passes, that each token is expected to save, less what it costs."""
    chance = 1.0
    for guess, following in zip_longest(draft, draft[1:]):
        chance *= guess.chance
        # The tokens that a grammar forces go into a pass together, so only the last spares one.
        spares_a_pass = following is None or following.odds is not None
        yield chance * (_TOKEN_COST + spares_a_pass * (1 - _TOKEN_COST) / jobs) - _TOKEN_COST
