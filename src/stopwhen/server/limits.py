"""What a client may cost the server."""

#: Bytes in a request's body.
MAX_BODY_BYTES = 8 * 2**20

#: Levels of arrays and objects inside one another in a request's body.
MAX_BODY_DEPTH = 128

#: Seconds that a client may take to send its body.
MAX_UPLOAD_SECONDS = 60

#: Choices that are running or waiting, unless `--max-queue` says otherwise. Past it comes a 429.
MAX_QUEUE = 1_024

#: Seconds for which a client may leave its reply unread, before it is dropped.
MAX_STALL_SECONDS = 30

#: Seconds that an idle connection stays open. Proxies and clients reuse one for up to a minute.
MAX_IDLE_SECONDS = 75

#: Seconds that requests are given to finish after a SIGTERM.
MAX_DRAIN_SECONDS = 60

#: Tokens that `/tokenize` spells out for `with_pieces`.
MAX_PIECES = 131_072

#: Characters that `/tokenize` reads.
MAX_TOKENIZED_TEXT = 2**20

#: Characters of one field in a line of the log.
MAX_LOGGED_FIELD = 200

#: Rule names, and models, that the metrics tell apart. Further ones count as `other`.
MAX_LABEL_VALUES = 100

#: Characters in such a name. A longer one counts as `other`.
MAX_LABEL_LENGTH = 100
