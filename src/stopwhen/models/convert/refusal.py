"""The error for a model that llama.cpp would not run as the original does."""


class UnsupportedError(Exception):
    """A refusal to convert. The message completes "MODEL cannot be converted: ..."."""
