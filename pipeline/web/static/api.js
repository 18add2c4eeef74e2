// Requests to the service. The token travels in a header, so no other site can have it sent.

import { $, complain } from "./dom.js";

const TOKEN = "opencode-rx-token";
const OFFLINE = "The server cannot be reached. Trying again…";

/** Takes the token out of the link, where it would stay in the history and show in screenshots. */
export function takeToken() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (!place.has("token")) return;
  sessionStorage.setItem(TOKEN, place.get("token"));
  place.delete("token");
  history.replaceState(null, "", `#${place}`);
  $("login").close();
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, event.target.elements.token.value);
  location.reload();
});

/** Throws an error with `status` if the service refuses, and without if it cannot be reached. */
export async function request(method, path, body, signal) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) }).catch(
    (error) => Promise.reject(signal?.aborted ? error : new Error(OFFLINE)),
  );
  if ($("problem").textContent === OFFLINE) complain(null);
  if (response.ok) return response;
  if (response.status === 401) $("login").showModal();
  const { message = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path, signal) => (await request("GET", path, undefined, signal)).json();

/** Gives each event of a stream to `take` once, reconnecting until the stream has ended. */
export async function follow(path, after, signal, take) {
  const url = new URL(path, location.href);
  while (true) {
    try {
      url.searchParams.set("after", after);
      const response = await request("GET", url, undefined, signal);
      return await readLines(response.body, (line) => {
        if (line.startsWith("id: ")) after = Number(line.slice(4)) - 1;
        if (!line.startsWith("data: ")) return;
        after += 1;
        try {
          take(JSON.parse(line.slice(6)));
        } catch (error) {
          reportError(error); // one event that cannot be drawn is no reason to reconnect
        }
      });
    } catch (error) {
      if (signal.aborted || error.status < 500) throw error;
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

async function readLines(body, take) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    lines.forEach(take);
  }
}
