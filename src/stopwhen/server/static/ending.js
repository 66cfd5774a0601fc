// How a reply ended, in the form's words.

import { RULES, leavesOf } from "./rules.js";

/**
 * @param choice The reply's last chunk.
 * @param body The request.
 * @param facts `tokens` were generated; `isCut` if the match is not in the reply; `isRefusal`.
 */
export function describeEnding(choice, body, facts) {
  const why = choice.stopped_by ? ruleEnding(choice, body, facts) : ownEnding(choice, body, facts);
  const sentences = [voteResult(choice.vote), why, grammarNote(choice, body), ...deeds(choice)];
  return sentences.filter(Boolean).map((sentence) => `${sentence}.`).join(" ");
}

const repeats = (count) => ["once", "twice"][count - 1] ?? `${count} times`;
const isSpent = (body, { tokens }) => tokens >= body.max_tokens;

function ruleEnding({ stopped_by: match, finish_reason }, body, facts) {
  const leaves = leavesOf(body.stop_when).filter(({ type }) => type === match.rule);
  const named = match.name ? ` (${match.name})` : "";
  // The operator's rule never shows its match, and only a check can have an empty one.
  const isHidden = !match.match && !["expr", "function", "require"].includes(match.rule);
  if (!leaves.length || isHidden) return `Stopped by the server's own rule${named}`;

  const usual = match.rule === "require" ? "the answer did not pass" : `the ${match.rule} fired`;
  const fired = (RULES[match.rule]?.fired ?? usual) + named;
  const wasToAct =
    match.rule === "loop"
      ? leaves.some(({ action }) => action === "retry" || action === "recover")
      : finish_reason === "length";
  if (!wasToAct) return `Stopped when ${fired}${facts.isCut ? ", and the match was cut" : ""}`;
  if (isSpent(body, facts)) return `Reached Max tokens just as ${fired}`;
  return `Gave up: ${fired}, and the rule had no more ways to try`;
}

function ownEnding({ finish_reason, actions = [] }, body, facts) {
  if (finish_reason === "content_filter") return "The server's content filter cut the reply short";
  if (facts.isRefusal) return "The model refused";
  let ending = finish_reason === "tool_calls" ? "The model called a tool" : "The model was done";
  if (finish_reason === "length") {
    ending = isSpent(body, facts) ? "Reached Max tokens" : "Reached the server's limit on length";
  }
  const leaves = leavesOf(body.stop_when);
  if (!leaves.length || actions.length) return ending;
  const never = leaves.length === 1 && RULES[leaves[0].type]?.never;
  return `${ending}, and ${never || "the rule never fired"}`;
}

function grammarNote({ finish_reason, stopped_by }, { grammar }) {
  if (!grammar) return null;
  if (finish_reason !== "stop") return "The grammar was cut short";
  // A rule can fire on the grammar's last character, and the reply does not say whether it did.
  return stopped_by ? "The grammar may have been cut short" : "The reply fits the grammar";
}

function deeds({ actions = [] }) {
  const wording = { retry: "Went back", insert: "Inserted text", answer: "Closed the thinking" };
  return Object.entries(wording).map(([kind, words]) => {
    const count = actions.filter(({ action }) => action === kind).length;
    return count ? `${words} ${repeats(count)}` : null;
  });
}

function voteResult(vote) {
  if (!vote) return null;
  if (vote.answer === null) return "No sample gave an answer to vote for";
  const cast = Object.values(vote.counts).reduce((sum, votes) => sum + votes);
  const share = `${vote.counts[vote.answer]} of ${cast} vote${cast > 1 ? "s" : ""}`;
  if (vote.settled) return `This sample's answer won, with ${share}`;
  return `The samples ran out with no clear winner. This one's answer has ${share}`;
}
