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
