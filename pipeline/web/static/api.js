// Requests to the service, and the warning that shows while it does not answer.

import { $ } from "./dom.js";
import { askForToken, authorization } from "./token.js";

const SLOW = 4000; // ms without an answer before the user is told
const GIVE_UP = 15_000; // ms before the request counts as lost
const UPLOAD = 20; // bytes a millisecond that a body is allowed on top of both
const RETRY = 1000; // ms

/**
 * Sends one request, and returns the response.
 *
 * A refusal throws an error with the `status` and `code`. If the service cannot be reached, the error has
 * `unreachable` instead, and the same request may succeed later.
 */
export async function request(method, path, { body, signal } = {}) {
  const response = await exchange(method, path, body && JSON.stringify(body), signal);
  if ([502, 503, 504].includes(response.status)) throw unreachable("The server is unavailable.");
  showConnection("");
  if (response.ok) return response;
  if (response.status === 401) askForToken();
  const { code, message = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message), { status: response.status, code });
}

/** Returns the JSON at `path`. */
export async function get(path, signal) {
  const either = AbortSignal.any([AbortSignal.timeout(4 * GIVE_UP), signal].filter(Boolean));
  const response = await request("GET", path, { signal: either });
  return response.json().catch((error) => {
    throw signal?.aborted ? error : unreachable("The server's answer broke off.");
  });
}

/** Sends a request again and again until the service answers. It must be one that is safe to repeat. */
export async function insist(method, path, options = {}) {
  while (true) {
    try {
      return await request(method, path, options);
    } catch (error) {
      if (!error.unreachable) throw error;
    }
    await pause(RETRY);
  }
}

/** Returns a handler for `catch` that ignores one code, such as the answer to a repeat of what is done. */
export const ignoring = (code) => (error) => {
  if (error.code !== code) throw error;
};

/** Returns an id for a new run. With it, the service starts one run however often the request is repeated. */
export function newRunId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `run_${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function exchange(method, path, body, signal) {
  const headers = { "Content-Type": "application/json", ...authorization() };
  const allowance = (body?.length ?? 0) / UPLOAD;
  const deadline = new AbortController();
  const timers = [
    setTimeout(() => showConnection("The server is not answering."), SLOW + allowance),
    setTimeout(() => deadline.abort(), GIVE_UP + allowance),
  ];
  try {
    const either = AbortSignal.any([deadline.signal, signal].filter(Boolean));
    return await fetch(path, { method, headers, body, signal: either });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw unreachable(deadline.signal.aborted ? "The server is not answering." : "The server cannot be reached.");
  } finally {
    timers.forEach(clearTimeout);
  }
}

function unreachable(message) {
  showConnection(message);
  return Object.assign(new Error(message), { unreachable: true });
}

function showConnection(trouble) {
  const text = trouble && `${trouble} Trying again…`;
  if ($("connection").textContent !== text) $("connection").textContent = text;
}
