"""What a request's parameters may cost."""

#: Choices for one prompt (`n`), and for all the prompts of one HTTP request together.
MAX_CHOICES = 128

#: Strings in `stop`, and patterns in `stop_regex`.
MAX_STOPS = 256

#: Entries in `logit_bias`, and in `stop_token_ids`.
MAX_TOKEN_ENTRIES = 4_096

#: Alternatives reported for each token (`top_logprobs`).
MAX_TOP_LOGPROBS = 100

#: Entries in `samplers`.
MAX_SAMPLERS = 32

#: Strings in `dry_sequence_breakers`, each of which is compared with the whole vocabulary.
MAX_DRY_BREAKERS = 64

#: Entries in `tools`.
MAX_TOOLS = 512

#: Entries in `messages`.
MAX_MESSAGES = 4_096

#: Times that the messages of a chat may spell a control token, each of which is kept as text.
MAX_QUOTED_CONTROLS = 100_000

#: Values in a request's body, or in the arguments of all its calls. A body that is all token ids
#: has about 1,200,000.
MAX_JSON_VALUES = 1_500_000

#: Arrays, objects and keys among those.
MAX_JSON_PARTS = 300_000
