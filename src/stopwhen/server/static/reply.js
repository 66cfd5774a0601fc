// The reply: read from the stream, and shown. Text goes in only as text nodes.

const element = (id) => document.getElementById(id);

/** Yield each event of a response. Throw whatever error it reports, or if it breaks off. */
async function* events(response) {
  if (!response.ok) {
    const report = await response.json().catch(() => null);
    throw new Error(report?.error?.message ?? `The server answered ${response.status}.`);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The reply broke off.");
}

function showError(message) {
  element("error").textContent = message;
  element("error").hidden = !message;
}

/** Takes over the reply's panel, for one request. */
class ReplyView {
  #began = performance.now();
  #usage = null;
  #outcome = "";

  constructor() {
    for (const id of ["answer", "reasoning", "cost"]) element(id).replaceChildren();
    element("thinking").hidden = true;
    element("ending").textContent = "Generating…";
    showError("");
  }

  take({ choices: [choice], usage }) {
    const output = element("output");
    const following = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
    const answer = choice?.text ?? choice?.delta?.content ?? choice?.delta?.refusal;
    const reasoning = choice?.delta?.reasoning_content ?? choice?.delta?.reasoning;
    if (answer) element("answer").append(answer);
    if (reasoning) element("reasoning").append(reasoning);
    if (choice?.stopped_by) highlight(choice.stopped_by);
    if (choice?.finish_reason) this.#outcome = describe(choice);
    element("thinking").hidden = !element("reasoning").hasChildNodes();
    if (following) output.scrollTop = output.scrollHeight;
    this.#usage = usage ?? this.#usage;
    this.#showCost();
  }

  end(outcome = this.#outcome) {
    element("ending").textContent = outcome;
    this.#showCost();
  }

  #showCost() {
    if (!this.#usage) return;
    const { prompt_tokens: read, completion_tokens: written } = this.#usage;
    const seconds = ((performance.now() - this.#began) / 1000).toFixed(1);
    element("cost").textContent = `Tokens: ${read} in, ${written} out · ${seconds} s`;
  }
}

function highlight({ rule, match, scope, start, end }) {
  if (scope !== "answer" && scope !== "reasoning") return;
  // The offsets count code points, and hold for the text as it was before any cut.
  const characters = Array.from(element(scope).textContent);
  const kept = characters.slice(start, end);
  const cut = Array.from(match).slice(kept.length);
  const marked = (tag, part) =>
    part.length
      ? [Object.assign(document.createElement(tag), { className: rule, textContent: part.join("") })]
      : [];
  element(scope).replaceChildren(
    characters.slice(0, start).join(""),
    ...marked("mark", kept),
    ...marked("del", cut),
    characters.slice(end).join(""),
  );
}

function describe({ finish_reason, stopped_by, recoveries }) {
  let ending = finish_reason === "length" ? "Ran out of tokens" : "Finished by itself";
  if (stopped_by) ending = `Stopped by ${stopped_by.name ?? stopped_by.rule}`;
  if (element("output").querySelector("del")) ending += ", and the match was cut";
  if (recoveries) ending += `, after going back out of ${recoveries} loop${recoveries > 1 ? "s" : ""}`;
  return `${ending}.`;
}
