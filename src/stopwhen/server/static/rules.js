// The rules that the form offers, and the JSON that its values stand for.

/**
 * `when` is a rule's words in the form, and `fired` and `never` are the same in a report.
 * `field` holds what it looks for. The first of its `actions` is its default.
 */
export const RULES = {
  none: { when: "the model is done", actions: ["stop", "insert"] },
  regex: {
    when: "a regex matches",
    fired: "the regex matched",
    never: "the regex never matched",
    field: "pattern",
    actions: ["stop", "retry", "insert"],
  },
  text: {
    when: "a text appears",
    fired: "the text appeared",
    never: "the text never appeared",
    field: "text",
    actions: ["stop", "retry", "insert"],
  },
  ban: {
    when: "a banned phrase appears",
    fired: "a banned phrase appeared",
    never: "no banned phrase appeared",
    field: "phrases",
    actions: ["retry", "insert", "stop"],
  },
  answer: {
    when: "a final answer is given",
    fired: "a final answer was given",
    never: "no final answer was given",
    actions: ["stop", "insert"],
  },
  code_block: {
    when: "a code block closes",
    fired: "a code block closed",
    never: "no code block closed",
    actions: ["stop", "insert"],
  },
  json: {
    when: "a JSON object is complete",
    fired: "a JSON object was complete",
    never: "no JSON object was complete",
    actions: ["stop", "insert"],
  },
  loop: {
    when: "the model loops",
    fired: "the model looped",
    never: "it never looped",
    actions: ["stop", "retry"],
  },
  expr: {
    when: "an expression is true",
    fired: "the expression was true",
    never: "the expression was never true",
    field: "expr",
    actions: ["stop", "insert"],
  },
  custom: { when: "a rule in JSON fires", field: "custom", actions: [] },
};

export const offersKeep = ({ rule, action }) =>
  action !== "retry" && !["none", "ban", "expr", "custom"].includes(rule);

export const keepsByDefault = ({ rule, action }) => action === "insert" || rule !== "text";

/** The request's `stop_when`. It says only what differs from the rule's defaults. */
export function ruleOf(values) {
  const { rule: type, action, insert, keep } = values;
  if (type === "custom") return parseRule(values.custom);
  // An empty list, since to leave it out would ask for the server's own rule.
  if (type === "none") return action === "insert" ? { type: "end", insert } : [];
  const { field, actions } = RULES[type];
  const rule = { type };
  if (field) rule[field] = field === "phrases" ? linesOf(values.phrases) : values[field];
  if (action === "insert") rule.insert = insert;
  else if (action !== actions[0]) rule.action = action;
  if (offersKeep(values) && keep !== keepsByDefault(values)) rule.keep = keep;
  return rule;
}

/** The rules inside a `stop_when` that are not combinations, with the options they inherit. */
export function leavesOf(rule, inherited = {}) {
  if (Array.isArray(rule)) return rule.flatMap((each) => leavesOf(each, inherited));
  if (!rule) return [];
  const { rules, ...options } = { ...inherited, ...rule };
  return rules ? leavesOf(rules, options) : [options];
}

const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

function parseRule(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`The rule is not valid JSON: ${error.message}`);
  }
}
