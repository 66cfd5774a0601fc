"""What a grammar may cost."""

#: Characters in a GBNF grammar, a regular expression, a list of choices or a schema as JSON.
MAX_GRAMMAR_LENGTH = 262_144

#: Levels of parentheses in a GBNF grammar.
MAX_GBNF_NESTING = 256

#: Rules, groups and repeats of a grammar that lie inside one another, not counting recursion.
MAX_GRAMMAR_DEPTH = 3_000

#: Levels of objects and arrays in a schema's own JSON.
MAX_SCHEMA_NESTING = 100

#: Properties of a `oneOf`'s option that are searched for a tag, and values that a tag may have.
MAX_TAG_SEARCH = 64

#: Subschemas of a schema that has to be checked, with a copy for each scope of a `$dynamicRef`.
MAX_SCHEMA_NODES = 50_000

#: Different patterns in a schema that has to be checked.
MAX_SCHEMA_PATTERNS = 256

#: Alternatives that a value's conditions and negations may become in a mask. The rest are checked.
MAX_MASK_BRANCHES = 48

#: Options of a `oneOf` that a mask keeps apart. With more, it is checked.
MAX_EXCLUSIVE_OPTIONS = 128

#: Numbers that a mask rules out for one value. With more, the value is checked.
MAX_EXCLUDED_NUMBERS = 8

#: Characters in the strings that a mask rules out for one value. With more, the value is checked.
MAX_EXCLUDED_CHARACTERS = 256

#: The greatest `maxItems` at which a mask enforces `contains`. Past it, the array is checked.
MAX_CONTAINS_PLACES = 8

#: Steps, of a few microseconds, spent working out the mask of a schema that has to be checked.
MAX_MASKING_STEPS = 500_000

#: Steps that checking a reply against its schema may take at once, and 1 a character so far.
MAX_CHECK_STEPS = 20_000

#: Steps that each character of the reply gives back to `MAX_CHECK_STEPS`.
MAX_CHECK_STEPS_PER_CHARACTER = 200

#: Times that a reply may go back over a value that its schema rules out.
MAX_SCHEMA_RETRIES = 64

#: The count of a repeat. A schema's greater `maxLength` or `maxItems` is lowered to it.
MAX_REPEAT_COUNT = 1_000_000

#: Characters in the shortest text that a grammar, or any part of it, can produce.
MAX_SHORTEST_TEXT = 50_000

#: Ranges of characters in all the classes of a regular expression.
MAX_CHARACTER_RANGES = 50_000

#: Characters in the keys of a schema, with their punctuation. Past it, its spacing is not forced.
MAX_LAYOUT_LENGTH = 12_000

#: Spaces or tabs at the beginning of a line of JSON.
MAX_INDENT = 32

#: Digits in a row in a JSON number. A 64-bit integer has 20, and a double needs 17.
MAX_DIGITS = 20

#: Keys of one object in a tool's arguments that may come in any order. The rest follow, in order.
MAX_UNORDERED_KEYS = 64

#: The same where a server is sent GBNF, which takes a rule for every set of them.
MAX_UNORDERED_GBNF_KEYS = 5

#: Steps spent writing one tagged string, or the keys that an object does not list, as GBNF.
MAX_AUTOMATON_STEPS = 200_000

#: Sets of tokens that a grammar's token terminals tell apart.
MAX_TOKEN_SETS = 256

#: Ways at once in which a reply can be read, where token terminals compete with text.
MAX_READINGS = 16

#: Steps spent proving which parts of a grammar can be matched whole. Past it the grammar still
#: works, a character at a time, which is slower.
MAX_PROOF_STEPS = 2_000_000

#: Work to compile a grammar's regular parts, in llguidance's fuel (about 50,000 a millisecond).
MAX_COMPILE_FUEL = 2_000_000

#: Rules and lexemes in a compiled grammar. llguidance sets this one.
MAX_COMPILED_RULES = 65_000

#: Symbols in all the rules of a compiled grammar.
MAX_GRAMMAR_SYMBOLS = 500_000

#: Lexer work for one token's mask, in llguidance's fuel (about 14,000 a millisecond).
MAX_MASK_FUEL = 500_000

#: Parser items for one token's mask (about 20,000 a millisecond).
MAX_MASK_ITEMS = 5_000_000

#: Seconds of processor time that one reply's masks may take, beyond what its tokens give back.
MAX_MASK_SECONDS = 20

#: Seconds that each mask gives back to `MAX_MASK_SECONDS`. An ordinary one takes under 0.001.
MAX_MASK_SECONDS_PER_TOKEN = 0.25

#: Seconds of processor time to follow a forced start, or a reply, through a grammar.
MAX_FOLLOW_SECONDS = 0.5

#: Seconds that each byte of a forced start gives back to `MAX_FOLLOW_SECONDS`.
MAX_FOLLOW_SECONDS_PER_BYTE = 0.01

#: Seconds that each token of a reply gives back to `MAX_FOLLOW_SECONDS`, as it is written.
MAX_FOLLOW_SECONDS_PER_TOKEN = 0.025

#: Characters in the shortest text of a GBNF grammar or a pattern, up to which its forced text is
#: always fed in one pass. Past it, one that is not matched whole takes a pass for each token.
MAX_FAST_FORWARD_TEXT = 256

#: Places in a grammar that one position of the reply can stand at.
MAX_OPEN_ITEMS = 10_000

#: Lexer states that one reply may build, of 1 to 2 kB each.
MAX_LEXER_STATES = 100_000

#: Characters of a grammar that is compiled beside any other. Longer ones go one at a time.
MAX_CONCURRENT_GRAMMAR_LENGTH = 32_768

#: Compiled grammars that are kept for reuse.
MAX_CACHED_GRAMMARS = 32

#: Places in long replies that are kept, so that a retry need not follow its grammar from the start.
MAX_KEPT_PLACES = 16

#: Checked schemas of tools that are kept for reuse.
MAX_CACHED_TOOLS = 512
