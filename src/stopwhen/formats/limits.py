"""What the splitter may hold back."""

#: Characters of white space that are held back to see whether a marker follows them.
MAX_HELD_SPACE = 64
