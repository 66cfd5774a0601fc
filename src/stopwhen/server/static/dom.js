// Finding and making elements. Text goes into the page only as text nodes.

export const element = (id) => document.getElementById(id);

export function make(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Show a text in an element, or hide the element if there is none. */
export function showText(id, text) {
  element(id).textContent = text;
  element(id).hidden = !text;
}

/** Whether a key belongs to an input method. Safari ends the composition before its last key. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;
