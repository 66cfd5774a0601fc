// The reply's panel, from the first event to the last.

import { element, showText } from "./dom.js";
import { describeEnding } from "./ending.js";
import { showMarks } from "./marks.js";
import { leavesOf } from "./rules.js";
import { showTally } from "./tally.js";

/** Takes over the panel, for one request. */
export class ReplyView {
  #began = performance.now();
  #body = {};
  #last = null;
  #usage = null;
  #tokensShown = 0;
  #isRefusal = false;

  constructor() {
    for (const id of ["answer", "reasoning", "cost"]) element(id).replaceChildren();
    for (const id of ["thinking", "held", "tally", "legend", "error"]) element(id).hidden = true;
    element("ending").textContent = "Generating…";
    element("output").ariaBusy = true;
  }

  /** Show events once a frame. To lay the text out for each would fall behind a fast model. */
  async read(body, events, signal) {
    this.#body = body;
    const waiting = [];
    const show = () => {
      if (signal.aborted || !waiting.length) return; // The panel may be another run's by now.
      following(() => waiting.splice(0).forEach((event) => this.#take(event)));
    };
    try {
      for await (const event of events) if (waiting.push(event) === 1) requestAnimationFrame(show);
    } finally {
      show();
    }
  }

  /** Say how it ended: as the server reported, unless `outcome` says otherwise. */
  end(outcome = this.#describe(), error = "") {
    following(() => {
      element("output").ariaBusy = false;
      element("held").hidden = true;
      showText("error", error);
      element("ending").textContent = outcome;
      this.#showCost();
    });
    if (error) element("error").scrollIntoView({ block: "nearest" });
  }

  #take({ choices: [choice], usage }) {
    const { content, refusal, reasoning_content, reasoning } = choice?.delta ?? {};
    const answer = choice?.text || content || refusal;
    const thought = reasoning_content || reasoning;
    if (answer) element("answer").append(answer);
    if (thought) element("reasoning").append(thought);
    this.#isRefusal ||= Boolean(refusal);
    if (choice?.finish_reason) {
      this.#last = choice;
      showMarks(choice);
      showTally(choice.vote);
    }
    element("thinking").hidden = !element("reasoning").hasChildNodes();
    this.#usage = usage ?? this.#usage;
    this.#showHeld(Boolean(answer || thought || this.#last));
    this.#showCost();
  }

  /** Count the tokens that have been generated since any text was last sent. */
  #showHeld(hasText) {
    const tokens = this.#usage?.completion_tokens ?? 0;
    if (hasText) this.#tokensShown = tokens;
    const held = tokens - this.#tokensShown;
    const { vote, stop_when } = this.#body;
    let doing = leavesOf(stop_when).length ? "Held until the rule has decided" : "Not yet sent";
    if (vote) doing = "Sampling for the vote";
    showText("held", held > 0 ? `${doing}: ${held} token${held > 1 ? "s" : ""}` : "");
  }

  #showCost() {
    if (!this.#usage) return;
    const { prompt_tokens: read, completion_tokens: written } = this.#usage;
    const { seed, temperature } = this.#body;
    const seconds = ((performance.now() - this.#began) / 1000).toFixed(1);
    const seeded = seed >= 0 && temperature !== 0 ? ` · seed ${seed}` : "";
    element("cost").textContent = `Tokens: ${read} in, ${written} out · ${seconds} s${seeded}`;
  }

  #describe() {
    return describeEnding(this.#last, this.#body, {
      tokens: this.#usage?.completion_tokens,
      isCut: Boolean(element("output").querySelector("del")),
      isRefusal: this.#isRefusal,
    });
  }
}

/** Make a change, and keep the end of the text in view, unless the reader has scrolled up. */
function following(change) {
  const output = element("output");
  const wasAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
  change();
  if (wasAtEnd) output.scrollTop = output.scrollHeight;
}
