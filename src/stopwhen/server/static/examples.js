// Each example's values for the form's fields. They are tested on the default model.

const EXAMPLES = {
  "Just the code": {
    prompt: "Write a Python function that tells whether a word is a palindrome, then explain it.",
    rule: "code_block",
  },
  "One answer": {
    prompt: "Q: How many days has a week?\nAnswer: 7\n\nQ: How many hours has a day?\n",
    raw: true,
    start: "Answer:",
    rule: "regex",
    pattern: String.raw`Answer: \d+`,
  },
  "Three items": {
    prompt: "List ten fruits, numbered.",
    rule: "text",
    text: "4.",
  },
  "A JSON object": {
    prompt: "Describe Paris as a JSON object with the keys name and country, then explain it.",
    rule: "json",
  },
  "Catch a loop": {
    prompt: "My diary. I woke up. I went to work. I went to bed. I woke up. I went to work. I went to bed. I woke up. I",
    raw: true,
    rule: "loop",
  },
  "Pick a label": {
    prompt: "What is the sentiment of this review? I loved every minute of it.",
    start: "Sentiment: ",
    grammar: 'root ::= "Sentiment: " ("positive" | "negative")',
  },
};
