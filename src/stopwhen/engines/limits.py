"""What a remote server or Triton, and the requests that go to it, may cost."""

#: Bytes in one event of a remote server's stream.
MAX_EVENT_BYTES = 16 * 2**20

#: Bytes in a remote server's answer that is not a stream, such as a prompt's logprobs.
MAX_ANSWER_BYTES = 64 * 2**20

#: Characters of a remote server's error message that are passed on.
MAX_MESSAGE_LENGTH = 2_000

#: Times that a request is sent again after a remote server failed before its first token.
MAX_RETRIES = 2

#: Models of a remote server for which the fields that they refuse are remembered.
MAX_MODELS_REMEMBERED = 1_024

#: Work to follow a forced start through a grammar, so that a remote server can be sent the rest.
MAX_RESUME_STEPS = 2_000_000

#: Bytes in one response of a Triton server.
MAX_RESPONSE_BYTES = 64 * 2**20

#: Tokens for a prompt and its reply on Triton, where neither `context` nor the tokenizer says.
MAX_ASSUMED_CONTEXT = 131_072

#: Stop requests sent to Triton for one reply that does not end, before its stream is cancelled.
MAX_STOP_ATTEMPTS = 10
