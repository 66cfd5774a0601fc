// The form: its values, and which of its fields apply to them.

import { element } from "./dom.js";
import { RULES, keepsByDefault, offersKeep, ruleOf } from "./rules.js";

export const form = element("form");
const fields = form.elements;
const inputs = Array.from(fields).filter((field) => field.name);
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");

let shown = null; // The values that the fields were last laid out for.

export const readForm = () =>
  Object.fromEntries(inputs.map((field) => [field.name, field[propertyOf(field)]]));

/** Set these values, and all others to their defaults. */
export function writeForm(values) {
  form.reset();
  const rule = Object.hasOwn(RULES, values.rule) ? values.rule : "none";
  const action = values.action ?? defaultAction(rule);
  const all = { keep: keepsByDefault({ rule, action }), ...values, rule, action };
  for (const field of inputs.filter(({ name }) => name in all)) {
    field[propertyOf(field)] = all[field.name];
  }
  layOut();
}

export function setUpForm() {
  fields.rule.append(...Object.entries(RULES).map(([type, { when }]) => new Option(when, type)));
  form.addEventListener("input", ({ target }) => {
    if (target === fields.rule) changeRule();
    if (target === fields.rule || target === fields.action) {
      fields.keep.checked = keepsByDefault(readForm());
    }
    layOut();
  });
}

const defaultAction = (rule) => RULES[rule].actions[0] ?? "stop";

function changeRule() {
  fields.action.value = defaultAction(fields.rule.value);
  if (fields.rule.value === "custom" && shown.rule !== "custom" && !fields.custom.value) {
    // The rule that was picked is where writing one begins.
    const picked = ruleOf(shown);
    fields.custom.value = JSON.stringify(picked.type ? picked : { type: "loop" }, null, 2);
  }
}

function layOut() {
  shown = readForm();
  const { field: needed, actions } = RULES[shown.rule];
  for (const { field } of Object.values(RULES)) if (field) showField(field, field === needed);
  for (const option of fields.action.options) {
    option.hidden = option.disabled = !actions.includes(option.value);
  }
  showField("action", actions.length > 0);
  showField("insert", shown.action === "insert");
  showField("keep", offersKeep(shown));
  showField("n", shown.vote);
  showField("lead", shown.vote);
  const isFutile = shown.vote && fields.temperature.valueAsNumber === 0;
  element("vote-note").textContent = isFutile ? "At temperature 0, all samples agree." : "";
}

/** Show or hide a field. A hidden one is disabled too, so that it is not validated. */
function showField(name, applies) {
  fields[name].disabled = fields[name].closest("label").hidden = !applies;
}
