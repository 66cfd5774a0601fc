"""How far `answer` reads on from a marker, and so how much it can hold back."""

#: Characters in a `\boxed{}` or between `<answer>` tags. Past it, they hold no answer.
MAX_ANSWER_LENGTH = 1_024

#: Characters that are read of the sentence after `Answer:`, `The answer is` or `####`.
MAX_ANSWER_SENTENCE = 256
