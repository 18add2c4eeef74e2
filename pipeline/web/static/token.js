// The bearer token, which is kept for this tab, and the dialog that asks for it.

import { $ } from "./dom.js";

const KEY = "opencode-rx-token";

/** Takes the token out of the link, where it would stay in the history and show in screenshots. */
export function takeToken() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (!place.has("token")) return;
  // A token has no spaces, so each one here was a "+" in the link.
  sessionStorage.setItem(KEY, place.get("token").replaceAll(" ", "+"));
  place.delete("token");
  history.replaceState(null, "", `#${place}`);
  $("login").close();
}

/** Returns the header that carries the token. One that no header can hold is left out, and gets a 401. */
export function authorization() {
  const token = sessionStorage.getItem(KEY);
  return isWellFormed(token) ? { Authorization: `Bearer ${token}` } : {};
}

/** Opens the dialog, and says what was wrong with the token that was tried. */
export function askForToken() {
  const token = sessionStorage.getItem(KEY);
  if (isWellFormed(token)) {
    $("login-problem").textContent = "That token is wrong, or the server has been restarted with a new one.";
  } else if (token) {
    $("login-problem").textContent = "That token is wrong: a token has only ASCII letters, digits and signs.";
  }
  $("login").showModal();
}

const isWellFormed = (token) => /^[!-~]+$/.test(token ?? "");

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, event.target.elements.token.value.trim());
  location.reload();
});
