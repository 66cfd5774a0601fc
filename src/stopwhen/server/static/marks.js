// Marks on a finished reply: the match that ended it, inserted text, and where it went back.

import { element, make } from "./dom.js";

/** What each kind of mark means, by its selector. */
const LEGEND = {
  mark: "the match",
  del: "the match, cut from the reply",
  ins: "inserted",
  ".retry": "went back to here",
};

export function showMarks({ stopped_by, actions = [] }) {
  for (const scope of ["reasoning", "answer"]) {
    const here = actions.filter((action) => action.scope === scope);
    const match = stopped_by?.scope === scope ? stopped_by : null;
    element(scope).replaceChildren(marked(element(scope).textContent, here, match));
  }
  const entries = Object.entries(LEGEND).flatMap(([selector, meaning]) => {
    const found = element("output").querySelector(selector);
    if (!found) return [];
    const looks = { class: found.className, "aria-hidden": true };
    return make("li", {}, make(found.localName, looks, found.textContent && "abc"), " ", meaning);
  });
  element("legend").replaceChildren(...entries);
  element("legend").hidden = !entries.length;
}

/** The text, cut wherever a mark begins or ends. Offsets count code points, before any cut. */
function marked(text, actions, match) {
  const characters = Array.from(text);
  const clip = (offset) => Math.min(offset, characters.length);
  const retries = actions.filter(({ action }) => action === "retry");
  const inserts = actions.filter(({ action }) => action !== "retry");
  const edges = [...actions, ...(match ? [match] : [])].flatMap(({ start, end }) => [start, end]);
  const places = [...new Set([0, ...edges.map(clip), characters.length])].sort((a, b) => a - b);
  const kind = { class: match?.rule === "loop" ? "loop" : "" };
  const nodes = new DocumentFragment();

  places.forEach((place, index) => {
    const times = retries.filter(({ start }) => clip(start) === place).length;
    if (times) nodes.append(retryMark(times));
    if (match && place === clip(match.end)) {
      const cut = Array.from(match.match).slice(place - clip(match.start)).join("");
      if (cut) nodes.append(make("del", kind, cut));
    }
    if (place === characters.length) return;
    const covers = (span) => span && span.start <= place && place < span.end;
    let node = characters.slice(place, places[index + 1]).join("");
    if (covers(match)) node = make("mark", kind, node);
    if (inserts.some(covers)) node = make("ins", {}, node);
    nodes.append(node);
  });
  Array.from(nodes.querySelectorAll("mark, del")).at(-1)?.classList.add("last");
  return nodes;
}

/** It has no text, so that the reply can be selected and copied without it. */
function retryMark(times) {
  const label = times > 1 ? `went back to here ${times} times` : "went back to here";
  return make("span", {
    class: "retry",
    role: "img",
    "aria-label": label,
    title: label,
    "data-times": times > 1 ? times : "",
  });
}
