"""What a generation may hold."""

#: Chunks of one request that wait for their reader. Past it, the model waits too.
MAX_UNREAD_CHUNKS = 1_024

#: Seconds that a batch waits for a server that turns every request away with a 429. Then rows fail.
MAX_RATE_LIMIT_SECONDS = 300

#: Different rules in JSON form that a batch keeps compiled, for the rows that bring their own.
MAX_CACHED_ROW_RULES = 64
