"""What a rule may cost. The regex and loop rules keep their own limits beside them."""

#: Rules in one `stop_when`, counting those inside `any`, `all` and `sequence`.
MAX_RULES = 512

#: Levels of `any`, `all` and `sequence` inside one another.
MAX_NESTING = 16

#: The `count` of a rule.
MAX_COUNT = 10_000

#: Characters in a rule's `name`, a function's name or a code block's `language`.
MAX_NAME_LENGTH = 256

#: Characters in the text of one `text` rule or stop string.
MAX_TEXT_LENGTH = 4_096

#: Characters in all the texts, patterns and expressions of one `stop_when` together.
MAX_TOTAL_LENGTH = 65_536

#: Characters before its starting point that a rule can look back on.
MAX_LOOKBEHIND = 256

#: Characters that one reply's rules may read again, after matches that were settled late.
MAX_REREAD_LENGTH = 1_000_000

#: Times that one reply's rules may start a new search, after a match that did not end the reply.
MAX_SEARCHES = 50_000

#: Functions and expressions in one `stop_when`.
MAX_CHECKS = 32

#: Retries and inserts in one reply, of all its rules together. It also caps `retries` and `times`.
MAX_ACTIONS = 1_024

#: The `retries` of a ban, or of any other rule that finds its fault in the text, if none is given.
DEFAULT_RETRIES = 256

#: The `retries` of `require`, if none is given. Each one is a whole answer.
DEFAULT_ANSWER_RETRIES = 8

#: The `retries` of `require` with `every="line"`, if none is given.
DEFAULT_LINE_RETRIES = 64

#: The `times` of a rule that inserts, if none is given.
DEFAULT_TIMES = 128

#: Characters in one inserted text.
MAX_INSERT_LENGTH = 65_536

#: Characters inserted into one reply. Past it, a rule that inserts has run out of `times`.
MAX_INSERTED_LENGTH = 1_048_576

#: Phrases in one `ban`, or in `banned_strings` or `bad_words`.
MAX_PHRASES = 20_000

#: Characters in one banned phrase.
MAX_PHRASE_LENGTH = 512

#: Characters in all the banned phrases of one request.
MAX_PHRASES_LENGTH = 500_000

#: Lists of phrases that stay compiled while no reply is using them.
MAX_CACHED_BANS = 4

#: Plain stop functions that run at the same moment, each on its own thread. Further calls wait.
MAX_FUNCTION_THREADS = 1_024

#: Characters of indentation and list or quote markers before a code fence. Past it, it is not one.
MAX_FENCE_INDENT = 80

#: Characters in one expression.
MAX_EXPRESSION_LENGTH = 2_048

#: Characters of all the strings that one evaluation of an expression could build.
MAX_EXPRESSION_MEMORY = 16_000_000

#: Steps, each about one character's work, that one evaluation of an expression could take.
MAX_EXPRESSION_STEPS = 50_000_000

#: Seconds of processor time that one expression may use over one reply.
MAX_EXPRESSION_SECONDS = 20
