"""What a client may cost the server."""

#: Bytes in a request's body.
MAX_BODY_BYTES = 8 * 2**20

#: Levels of arrays and objects inside one another in a request's body.
MAX_BODY_DEPTH = 128

#: Bytes of all the bodies that are still arriving. Past it, large ones wait their turn, and any
#: that has fallen behind gets a 429.
MAX_UPLOADING_BYTES = 128 * 2**20

#: Seconds by which an upload may then fall behind 128 KiB a second.
MAX_UPLOAD_LAG_SECONDS = 2

#: Uploads that wait their turn. A further one gets a 429.
MAX_WAITING_UPLOADS = 256

#: Bytes that the bodies of all the requests in hand take up, by an estimate. For a remote server,
#: a completion with a start or an action counts once for each choice. Past it comes a 429.
MAX_KEPT_BYTES = 512 * 2**20

#: Bytes of all the finished responses that wait to be read. Past it, the oldest are dropped.
MAX_UNSENT_BYTES = 256 * 2**20

#: Bytes in a body that is small. It is outside `MAX_KEPT_BYTES`, and never waits for a larger one.
SMALL_BODY_BYTES = 32_768

#: Requests with a larger body that are parsed and planned at once. Further ones wait.
MAX_LARGE_THREADS = 16

#: Values, by an estimate, above which a large body is dense. Every collection has to visit them.
DENSE_BODY_VALUES = 250_000

#: Requests with a dense body that are parsed and planned at once. They wait apart from the others.
MAX_DENSE_THREADS = 1

#: Bytes by which the process may grow before the end of a large request starts a collection.
MAX_UNCOLLECTED_BYTES = 64 * 2**20

#: Threads for the planning of small requests, and for other brief work.
MAX_SMALL_THREADS = 64

#: Requests that begin in one turn of the event loop: one, or up to this many while turns are long.
#: Further ones wait, each client's in turn.
MAX_STARTS_PER_TURN = 8

#: Open connections of one worker, or fewer if the limit on open files is low. Past it, the one that
#: has kept the server waiting longest is closed.
MAX_CONNECTIONS = 8_192

#: Bytes in a request's line and headers.
MAX_HEAD_BYTES = 65_536

#: Headers in a request.
MAX_HEADERS = 256

#: Requests on one connection that have not been answered.
MAX_PIPELINED = 16

#: Seconds that a client may take to send its headers, from connecting or from their first byte.
MAX_HEAD_SECONDS = 10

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

#: Values in the tools, the metadata and the other settings that `/v1/responses` sends back.
MAX_REPEATED_VALUES = 100_000

#: Tokens that `/tokenize` spells out for `with_pieces`.
MAX_PIECES = 131_072

#: Characters that `/tokenize` reads.
MAX_TOKENIZED_TEXT = 2**20

#: Bytes of text that `/detokenize` gives.
MAX_DETOKENIZED_BYTES = 16 * 2**20

#: Characters of one field in a line of the log.
MAX_LOGGED_FIELD = 200

#: Rule names, and models, that the metrics tell apart. Further ones count as `other`.
MAX_LABEL_VALUES = 100

#: Characters in such a name. A longer one counts as `other`.
MAX_LABEL_LENGTH = 100
