"""What telling the parts of a reply apart may cost."""

#: Characters of white space that are held back to see whether a marker follows them.
MAX_HELD_SPACE = 64

#: Characters that are held back to see whether a marker is real or only mentioned. Past it, a call
#: is text, and the marker that closes the thinking is real.
MAX_HELD_IN_DOUBT = 32_768

#: Times in one reply that a mentioned call is held back. Later ones are text at once.
MAX_MENTIONED_CALLS = 32

#: Characters in a tool's name, a call's id, or a key or number among tagged arguments.
MAX_WORD_LENGTH = 128

#: References and alternatives that are followed to find the types of one tagged argument.
MAX_SCHEMA_BRANCHES = 256
