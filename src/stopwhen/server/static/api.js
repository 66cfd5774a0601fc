// Calls to the server.

// Relative to the page, so that it also works under a proxy's prefix.
export const BASE_URL = new URL("v1", location.href).href;

const FROM_REMOTE = /^the server at /;

export class KeyRefused extends Error {}

/** The server's models, and what its engine takes. */
export async function fetchOffer(key) {
  return (await call("playground.json", key)).json();
}

/** Yield each event of a reply. Throw whatever error it reports, or if it breaks off. */
export async function* streamReply({ route, body }, key, signal) {
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const streamed = JSON.stringify({ ...body, stream: true, stream_options });
  const response = await call(`v1/${route}`, key, { method: "POST", body: streamed, signal });
  for await (const line of linesIn(response)) {
    signal.throwIfAborted();
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const event = JSON.parse(line.slice("data: ".length));
    if (event.error) throw new Error(event.error.message);
    yield event;
  }
  throw new Error("The reply broke off.");
}

async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json" };
  // A header's characters are sent as bytes, and the server reads those as UTF-8.
  const bytes = Array.from(new TextEncoder().encode(key), (byte) => String.fromCharCode(byte));
  if (key) headers.Authorization = `Bearer ${bytes.join("")}`;
  const response = await fetch(path, { headers, ...options }).catch(noConnection);
  if (response.ok) return response;
  const report = await response.json().catch(() => null);
  const message = report?.error?.message ?? `The server answered ${response.status}.`;
  if (response.status !== 401) throw new Error(message);
  // A remote server's 401 is passed on, and no key that is typed here would reach that server.
  if (FROM_REMOTE.test(message)) throw new Error(`${message}\nCheck stopwhen's --engine-key.`);
  throw new KeyRefused(key ? "That API key is wrong." : "This server needs an API key.");
}

async function* linesIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(noConnection);
  let unfinished = "";
  for (let part = await read(); !part.done; part = await read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

function noConnection(error) {
  throw new Error(`No connection to the server: ${error.message}`);
}
