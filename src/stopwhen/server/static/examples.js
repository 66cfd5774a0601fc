// Each example's values for the form's fields, in two groups. They are tested on the default model.

const DIARY = `My diary. ${"I woke up. I went to work. I went to bed. ".repeat(2)}I woke up. I`;

export const EXAMPLES = {
  Stop: {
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
    "Catch a loop": { prompt: DIARY, raw: true, rule: "loop" },
  },
  Steer: {
    "Ban words": {
      prompt: "Describe the sea in one sentence.",
      rule: "ban",
      phrases: "vast\nwater\nblue\nendless",
    },
    "Insert words": {
      prompt: "What is the capital of France?",
      rule: "none",
      action: "insert",
      insert: " It is best known for",
    },
    "Take a vote": {
      prompt: "Which is the largest planet? Give its name only.",
      start: "Answer:",
      rule: "answer",
      vote: true,
      n: 32,
      lead: 6,
      temperature: 1.5,
      max_tokens: 30,
    },
    "Escape a loop": { prompt: DIARY, raw: true, rule: "loop", action: "retry", max_tokens: 160 },
    "Pick a label": {
      prompt: "What is the sentiment of this review? I loved every minute of it.",
      start: "Sentiment: ",
      grammar: 'root ::= "Sentiment: " ("positive" | "negative")',
    },
  },
};
