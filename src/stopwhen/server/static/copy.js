// Copying the form's request to the clipboard.

import { element, showText } from "./dom.js";
import { form, readForm } from "./form.js";
import { checkModel, connectQuietly, server } from "./header.js";
import { requestOf } from "./request.js";
import { KEY_VARIABLE } from "./snippets.js";

/** `write` is `asCurl` or `asPython`. */
export async function copyRequest(write) {
  clearCopy();
  await connectQuietly();
  if (!(form.reportValidity() && checkModel())) return;
  let request;
  try {
    request = requestOf(readForm(), server());
  } catch (error) {
    return noteOnCopy(`Nothing was copied. ${error.message}`, { isFault: true });
  }
  const { needsKey } = server();
  const snippet = write(request, needsKey);
  showText("snippet", snippet);
  const isCopied = await toClipboard(snippet);
  if (element("snippet").textContent !== snippet) return; // The form has changed meanwhile.
  if (!isCopied) getSelection().selectAllChildren(element("snippet"));
  const notes = [
    isCopied ? "Copied." : "It is selected below, for you to copy.",
    needsKey && `Set ${KEY_VARIABLE} to your key before you run it.`,
    !isRepeatable(request.body) && "Its reply may differ from run to run.",
  ];
  noteOnCopy(notes.filter(Boolean).join(" "));
}

/** Take a snippet away, once it is no longer what the form would send. */
export function clearCopy() {
  showText("snippet", "");
  element("copy-note").textContent = "";
}

/** A vote's samples share batches, which changes the rounding just as a cache does. */
const isRepeatable = ({ seed, temperature, cache_prompt, vote }) =>
  (seed >= 0 || temperature === 0) && cache_prompt === false && !vote;

async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false; // Over plain HTTP, only a page on loopback has a clipboard.
  }
}

function noteOnCopy(note, { isFault = false } = {}) {
  element("copy-note").textContent = note;
  element("copy-note").classList.toggle("fault", isFault);
  element("copied").scrollIntoView({ block: "nearest" });
}
