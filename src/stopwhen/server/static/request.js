// The request that the form's values stand for. A run and a copy send the same one.

import { ruleOf } from "./rules.js";

const randomSeed = () => Math.floor(Math.random() * 1_000_000);

// While the form names no seed: that of the last run, or before any run, of the first.
let drawnSeed = randomSeed();
let hasRun = false;

export function drawSeed() {
  if (hasRun) drawnSeed = randomSeed();
  hasRun = true;
}

/** `takes` lists which of `seed` and `cache_prompt` the engine has. */
export function requestOf(values, { model, takes }) {
  const { prompt, raw, start, grammar, vote, lead } = values;
  const body = model ? { model } : {};
  if (raw) body.prompt = prompt;
  else body.messages = [{ role: "user", content: prompt }];
  body.stop_when = ruleOf(values);
  if (start) body.start = start;
  if (grammar.trim()) body.grammar = grammar;
  if (vote) body.vote = lead ? { lead: Number(lead) } : true;
  if (takes.includes("seed")) body.seed = drawnSeed;
  for (const name of [...(vote ? ["n"] : []), "temperature", "max_tokens", "seed"]) {
    if (values[name]) body[name] = Number(values[name]);
  }
  // A prompt that is read from the cache is rounded differently, which can change the reply.
  if (takes.includes("cache_prompt")) body.cache_prompt = false;
  return { route: raw ? "completions" : "chat/completions", body };
}
