"""What a generation may hold."""

#: Chunks of one request that wait for their reader. Past it, the model waits too.
MAX_UNREAD_CHUNKS = 1_024
