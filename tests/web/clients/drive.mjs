// Plays each case on standard input through a real client, and prints what the client ends up with.
// A case has `prompts`, and either a `url` or the canned `responses` to give its requests.

import { createRequire } from "node:module";
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const require = createRequire(new URL("../../../.tools/clients/", import.meta.url));
export const load = (name) => import(pathToFileURL(require.resolve(name)));

export async function drive(play) {
  const outcomes = [];
  for (const each of await json(process.stdin)) {
    const seen = { requests: 0, warnings: [] };
    console.warn = console.error = (...words) => seen.warnings.push(words.join(" "));
    const fetch = async (...request) => {
      seen.requests += 1;
      if (each.url) return globalThis.fetch(...request);
      return new Response(each.responses.shift(), { headers: { "Content-Type": "text/event-stream" } });
    };
    outcomes.push({ ...(await play({ url: "http://localhost/", thread: "chat", ...each, fetch })), ...seen });
  }
  process.stdout.write(JSON.stringify(outcomes));
}
