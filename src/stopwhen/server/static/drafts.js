// What was typed is kept: through a reload, and when an example takes over the form.
// It is in the tab's sessionStorage, so it goes when the tab does.

import { element } from "./dom.js";
import { form, readForm, writeForm } from "./form.js";

const STORAGE_KEY = `stopwhen ${location.pathname}`;
const MAX_DRAFTS = 20;

let drafts = []; // Those that were set aside, the next to come back last.
let isTyped = false; // Whether the form holds anything but an example.

export function setUpDrafts() {
  const stored = loadDrafts();
  ({ drafts = [], isTyped = false } = stored);
  fillForm(stored.values ?? {}, isTyped);
  form.addEventListener("input", () => {
    isTyped = true;
    storeDrafts();
  });
}

export function showExample(values) {
  if (isTyped) drafts = [...drafts, readForm()].slice(-MAX_DRAFTS);
  fillForm(values, false);
}

/** Bring back the latest draft. What is typed now waits behind the rest, so none is lost. */
export function restoreDraft() {
  const draft = drafts.pop();
  if (isTyped) drafts.unshift(readForm());
  fillForm(draft, true);
}

function fillForm(values, typed) {
  writeForm(values);
  isTyped = typed;
  element("restore").hidden = !drafts.length;
  storeDrafts();
}

function loadDrafts() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
  } catch {
    return {}; // Storage is turned off.
  }
}

function storeDrafts() {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ values: readForm(), isTyped, drafts }));
    window.onbeforeunload = null;
  } catch {
    // Storage is turned off or full, so have the browser ask before the work is lost.
    const hasWork = isTyped || drafts.length > 0;
    window.onbeforeunload = hasWork ? (event) => event.preventDefault() : null;
  }
}
