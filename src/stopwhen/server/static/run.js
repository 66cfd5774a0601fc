// Running the form's request. A new run takes over from any that is under way.

import { KeyRefused, streamReply } from "./api.js";
import { clearCopy } from "./copy.js";
import { element } from "./dom.js";
import { readForm } from "./form.js";
import { apiKey, askForKey, checkModel, connect, disconnect, server } from "./header.js";
import { ReplyView } from "./reply.js";
import { drawSeed, requestOf } from "./request.js";

let running = null;

export function stopRun() {
  running?.abort();
}

export async function run() {
  stopRun();
  const { signal } = (running = new AbortController());
  const view = new ReplyView();
  element("stop").disabled = false;
  clearCopy();
  try {
    await generate(view, signal);
  } catch (error) {
    if (running.signal !== signal) return;
    if (signal.aborted) view.end("Stopped by you.");
    else fail(view, error);
  }
  if (document.activeElement === element("stop")) element("run").focus({ preventScroll: true });
  element("stop").disabled = true;
}

async function generate(view, signal) {
  const values = readForm();
  await Promise.race([connect(), whenAborted(signal)]);
  signal.throwIfAborted();
  if (!checkModel()) return view.end("Pick a model first.");
  element("reply").scrollIntoView({ block: "nearest" });
  drawSeed();
  const request = requestOf(values, server());
  await view.read(request.body, streamReply(request, apiKey(), signal), signal);
  view.end();
}

function fail(view, error) {
  disconnect();
  view.end("Failed.", error.message);
  if (error instanceof KeyRefused) {
    askForKey(error.message);
    element("key").focus();
    element("access").scrollIntoView({ block: "nearest" });
  }
}

const whenAborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", resolve));
