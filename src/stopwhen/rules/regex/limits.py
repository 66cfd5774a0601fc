"""What a regex may cost."""

#: Characters in one pattern.
MAX_PATTERN_LENGTH = 8_192

#: Elements in one pattern with its counted repeats written out, so that `a{100}` is about 100.
MAX_PATTERN_SIZE = 100_000

#: Levels of groups, alternatives and repeats inside one another.
MAX_PATTERN_NESTING = 64

#: Different character classes in one pattern. A letter whose case is ignored is a class.
MAX_CLASSES = 256

#: Characters below U+10000 that the ranges in one pattern's different classes span together.
MAX_CLASS_SPAN = 262_144

#: Steps that one reply's regexes may take for one token. What is in the DFA cache is free.
MAX_WORK_PER_TOKEN = 50_000

#: Steps that they may take for a long text given at once, such as a forced start, or for groups.
MAX_WORK_PER_PIECE = 250_000

#: Steps that they may take for the whole reply, on top of `MAX_WORK_PER_CHARACTER`.
MAX_WORK_PER_REPLY = 1_000_000

#: Steps that each character of the reply adds to `MAX_WORK_PER_REPLY`.
MAX_WORK_PER_CHARACTER = 64

#: Patterns whose DFAs are kept although no rule has them any more.
MAX_KEPT_PATTERNS = 256

#: Entries in the DFA cache, which all patterns share. Past it, the largest DFAs are forgotten.
MAX_DFA_CACHE = 750_000
