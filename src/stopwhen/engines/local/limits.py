"""Limits on what a request may cost an engine in this process."""

#: Seconds for which a request that waits on its stop function or its reader keeps its slot while
#: others are queued. It then makes way, and goes on later from where it was.
MAX_IDLE_SLOT_SECONDS = 1

#: Seconds for which a slot is kept, while others are queued, for the next sample of its vote or for
#: the rest of its reply after an action.
MAX_RESERVED_SECONDS = 0.1

#: Seconds for which a request that has given a slot up to a newcomer does not take it back.
MAX_YIELDED_SECONDS = 30

#: Checkpoints of a recurrent or hybrid model's state in one slot. Past it, they are thinned out.
MAX_CHECKPOINTS = 16

#: Bytes of main memory for the checkpoints of all slots together.
MAX_CHECKPOINT_BYTES = 2 * 2**30

#: Characters of all the texts in `logit_bias`.
MAX_BIAS_TEXT = 65_536

#: Characters in one word, or one run of spaces or marks, that llama.cpp's BPE tokenizers are given.
MAX_UNBROKEN_TEXT = 262_144

#: Prompts that are tokenized, or whose grammars are compiled, at once. Further ones wait.
MAX_SETUP_THREADS = 256

#: Sets of DRY settings for which a model keeps the sampler that it has set up.
MAX_CACHED_DRY_SAMPLERS = 4

#: Tokens that are guessed for one choice in one pass. A stop can waste two such passes' tokens.
MAX_DRAFT_TOKENS = 32
