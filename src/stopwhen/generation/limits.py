"""What a generation may hold."""

#: Chunks of one request that wait for their reader. Past it, the model waits too.
MAX_UNREAD_CHUNKS = 1_024

#: Seconds that a batch waits for a server that turns every request away with a 429. Then rows fail.
MAX_RATE_LIMIT_SECONDS = 300

#: Different rules in JSON form that a batch keeps compiled, for the rows that bring their own.
MAX_CACHED_ROW_RULES = 64

#: Tokens ahead of a match that stay unsent while a retry might have to go back into them.
MAX_BACKTRACK_TOKENS = 32

#: Times that a model may be left no way but to write the same fault again. Each time it goes
#: twice as far back, and after the last the reply ends.
MAX_DEAD_ENDS = 7

#: Tokens by which the thinking may pass its budget, while an operator's rule holds text back.
MAX_BUDGET_OVERRUN = 64

#: Logprobs, alternatives included, that one HTTP request keeps: a reply that is not streamed, the
#: samples of a vote, or echoed prompts.
MAX_HELD_LOGPROBS = 1_000_000

#: Tokens that one HTTP request keeps, in all the choices of a reply that is not streamed or a vote.
MAX_HELD_TOKENS = 2**21
