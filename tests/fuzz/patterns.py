"""Seeds and words for both of the targets that read regular expressions."""

from tests.fuzz.harness import DIVIDER

SEEDS = [
    DIVIDER.join(case)
    for case in [
        (r"Answer:\s*(?P<n>\d+)", "Answer: 42", "Answer:\n7."),
        (r"(?s)```.+?```", "```a\n```", "``` ```"),
        (r"(?i)(ß|[k-s]ſ?){2,3}", "SK", "\u212aſs"),
        (r"(?m)^(a|ab)(c|bcd)?$", "abcd", "x\nab\n"),
        (r"(?<![a-z])(?:(a)|b)+\b(?!-)", "ab ba", "cab-"),
        (r"(?a:\w+)(?-i:é)[^\W\d]\Z", "aéé", "éé1"),
        (r"(?x) (a*)* b {,2} \. # c", "aab.", "."),
        (r"\A(|a)+?\B[\]\-^]|\N{DIGIT ONE}\x41\u00e9\101", "1AéA", "aa]"),
        (r"(a?){2,}(b|)*?c(?=d|$)", "aabc", "acd"),
        (r"[^\s\S]|[\U0001F600-\U0001F64F]{1}.", "😀\n", "😀a"),
    ]
]
WORDS = [
    *(
        DIVIDER,
        "(?:",
        "(?=",
        "(?!",
        "(?<=",
        "(?<!",
        "(?P<a>",
        "(?#",
        "(?i:",
        "(?a:",
        "(?u:",
        "(?s:",
    ),
    *("(?-i:", "(?m:", "(?i)", "(?a)", "(?s)", "(?m)", "(?x)", "()", "(|)", "(?!)", "[^"),
    *("*?", "+?", "??", "{0}", "{2}", "{1,}", "{,2}", "{2,3}?", "{999}", ")*", ")+", ")?", "a-z"),
    *(r"\b", r"\B", r"\A", r"\Z", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\n", r"\ud800"),
    *("é", "ß", "ſ", "İ", "ı", "\u212a", "ǅ", "ς", "µ", "٣", "😀", "𐐀", "\x1c", "\x85", "\n"),
]
