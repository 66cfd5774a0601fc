// A vote's tally, as a table with a bar for each answer.

import { element, make } from "./dom.js";

export function showTally(vote) {
  // JavaScript puts keys that are numbers in their own order, so the server's is lost.
  const rows = Object.entries(vote?.counts ?? {}).sort(
    ([a, forA], [b, forB]) => forB - forA || (b === vote.answer) - (a === vote.answer),
  );
  element("tally").tBodies[0].replaceChildren(
    ...rows.map(([answer, votes]) => tallyRow(answer, votes, rows[0][1])),
  );
  element("tally").hidden = !rows.length;
}

function tallyRow(answer, votes, most) {
  const bar = make("span", { class: "bar" });
  bar.style.setProperty("--share", votes / most);
  const heading = make("th", { scope: "row", title: answer }, make("bdi", {}, answer));
  return make("tr", {}, heading, make("td", {}, bar, String(votes)));
}
