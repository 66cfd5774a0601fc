// The page's entry point: what each control does.

import { clearCopy, copyRequest } from "./copy.js";
import { element, isComposing, make } from "./dom.js";
import { restoreDraft, setUpDrafts, showExample } from "./drafts.js";
import { EXAMPLES } from "./examples.js";
import { form, readForm, setUpForm } from "./form.js";
import { connectQuietly, disconnect, noteOnKey } from "./header.js";
import { run, stopRun } from "./run.js";
import { asCurl, asPython } from "./snippets.js";

function exampleButton([title, values]) {
  const button = make("button", { type: "button" }, title);
  button.onclick = () => {
    showExample(values);
    formChanged();
    button.ariaCurrent = true;
    run();
  };
  return button;
}

function exampleGroup([title, examples]) {
  const label = make("span", { class: "note", "aria-hidden": true }, title);
  const buttons = Object.entries(examples).map(exampleButton);
  return make("div", { role: "group", "aria-label": title }, label, ...buttons);
}

function formChanged() {
  clearCopy();
  element("examples").querySelector("[aria-current]")?.removeAttribute("aria-current");
}

setUpForm();
setUpDrafts();
element("examples").append(...Object.entries(EXAMPLES).map(exampleGroup));

form.oninput = formChanged;
form.onsubmit = (event) => {
  event.preventDefault();
  run();
};
document.onkeydown = (event) => {
  if (isComposing(event)) return;
  if (event.key === "Escape") stopRun();
  if (event.key !== "Enter") return;
  const isInKey = event.target === element("key");
  if (!(event.ctrlKey || event.metaKey || isInKey)) return;
  event.preventDefault();
  if (!isInKey || readForm().prompt) form.requestSubmit();
  else connectQuietly().then((isAccepted) => isAccepted && element("prompt").focus());
};

element("stop").onclick = stopRun;
element("curl").onclick = () => copyRequest(asCurl);
element("python").onclick = () => copyRequest(asPython);
element("restore").onclick = () => {
  restoreDraft();
  formChanged();
  element("prompt").focus();
};
element("models").oninput = clearCopy;
element("key").onchange = connectQuietly;
element("key").oninput = () => {
  disconnect();
  noteOnKey("");
  clearCopy();
};

connectQuietly();
