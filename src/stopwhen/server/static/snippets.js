// A request, as a command or a program. The key is named, never written out.

import { BASE_URL } from "./api.js";

export const KEY_VARIABLE = "STOPWHEN_API_KEY";
const KEY_HINT = "set it to the API key of the server";

export function asCurl({ route, body }, needsKey) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl --globoff ${quote(`${BASE_URL}/${route}`)}`,
    "-H 'Content-Type: application/json'",
    ...(needsKey ? [`-H "Authorization: Bearer \${${KEY_VARIABLE}:?${KEY_HINT}}"`] : []),
    `-d ${quote(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}

export function asPython({ route, body }, needsKey) {
  const { model, prompt, messages, n, temperature, max_tokens, seed, ...extra_body } = body;
  const named = { prompt, messages, n, temperature, max_tokens, seed };
  const keyword = ([name, value]) => `    ${name}=${pythonLiteral(value)},`;
  const extra = (entry) => `        ${entry.map(pythonLiteral).join(": ")},`;
  const readKey = [
    `if not (key := os.environ.get("${KEY_VARIABLE}")):`,
    `    raise SystemExit("${KEY_VARIABLE}: ${KEY_HINT}")`,
  ];
  return [
    ...(needsKey ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    ...(needsKey ? readKey : []),
    `client = OpenAI(base_url=${pythonLiteral(BASE_URL)}, api_key=${needsKey ? "key" : '"none"'})`,
    `reply = client.${route.replace("/", ".")}.create(`,
    model ? keyword(["model", model]) : `    model="",  # the server's default`,
    ...Object.entries(named).filter(([, value]) => value !== undefined).map(keyword),
    "    extra_body={",
    ...Object.entries(extra_body).map(extra),
    "    },",
    ")",
    `print(reply.choices[0].${messages ? "message.content" : "text"})`,
    "print(reply.choices[0].stopped_by)",
    ...(body.vote ? ["print(reply.vote)"] : []),
  ].join("\n");
}

function pythonLiteral(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  // Python reads JSON's numbers, and every escape that JSON.stringify writes.
  if (typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(pythonLiteral).join(", ")}]`;
  const entries = Object.entries(value).map((entry) => entry.map(pythonLiteral).join(": "));
  return `{${entries.join(", ")}}`;
}
