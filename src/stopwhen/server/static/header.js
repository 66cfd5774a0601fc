// The header: the server's model or a choice of them, and the API key if it wants one.

import { KeyRefused, fetchOffer } from "./api.js";
import { element, showText } from "./dom.js";

let offer = null; // What the server has said of itself, once it has.
let isConnected = false;

export const apiKey = () => element("key").value.trim();

/** What a request has to know of the server. It names a model only where there is a choice. */
export const server = () => ({
  model: element("models").value,
  takes: offer?.takes ?? ["seed"],
  needsKey: !element("access").hidden,
});

/** Ask the server about itself, unless it has answered since the last failure. */
export async function connect() {
  if (isConnected) return;
  const key = apiKey();
  try {
    offer = await fetchOffer(key);
  } catch (error) {
    if (error instanceof KeyRefused && key === apiKey()) askForKey(error.message);
    throw error;
  }
  isConnected = true;
  showModels(offer);
}

/** Connect, and return whether that worked. Any failure but a wrong key is for a run to report. */
export const connectQuietly = () => connect().then(() => true, () => false);

/** Have the server asked again. It may have been started again with other models. */
export function disconnect() {
  isConnected = false;
}

export function askForKey(message) {
  element("access").hidden = false;
  noteOnKey(message);
}

export function noteOnKey(message) {
  element("key-note").textContent = message;
  element("key").ariaInvalid = Boolean(message && apiKey());
}

/** Whether there is a model to ask. If not, the browser says so at the list. */
export const checkModel = () => element("picker").hidden || element("models").reportValidity();

function showModels({ models, model }) {
  const list = element("models");
  const hasChoice = models.length > 1;
  const picked = models.includes(list.value) ? list.value : model;
  const options = hasChoice ? models.map((name) => new Option(name, name)) : [];
  list.replaceChildren(...(hasChoice && !model ? [new Option("Pick one", "")] : []), ...options);
  list.value = picked;
  element("picker").hidden = !hasChoice;
  showText("model", hasChoice ? "" : model);
}
