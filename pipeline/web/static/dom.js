// Helpers for building the page. Elements are built and never parsed, so a string can only become text.

const HOLD = 600; // ms; longer than a double click

export const $ = (id) => document.getElementById(id);

/** Builds an element: `h("p.note", {title: "…"}, ...children)`. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, children);
}

/** Replaces an element's children. Those that are null, false or "" are left out. */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** Like `fill`, but only if `data` has changed, so that polling does not take the keyboard's focus. */
export function refill(element, data, render) {
  const key = JSON.stringify(data);
  if (element.shown !== key) fill(element, render());
  element.shown = key;
}

/** Returns a state as a picture, which a screen reader reads as `label`. */
export function icon(state, label = state) {
  const element = h("span.icon", { role: "img", ariaLabel: label });
  element.dataset.state = state;
  return element;
}

/** Returns a row that unfolds to show `body`. */
export function folded(kind, name, body) {
  const summary = h("summary", {}, h("span.icon"), h("span.name", {}, name), h("span.gist"), h("span.aside"));
  return h(`details.${kind}`, {}, summary, body);
}

/** Has a screen reader say `text`. */
export function announce(text) {
  $("announcer").textContent = text;
}

/** Shows an error above the composer, or clears it for null. */
export function complain(error) {
  if (error?.name === "AbortError" || error?.unreachable) return; // `api.js` shows the state of the connection
  $("problem").textContent = error?.message ?? "";
}

/** Returns an event handler that runs `work`, and shows the user if it fails. */
export const action = (work) => async (event) => {
  event?.preventDefault();
  complain(null);
  try {
    await work(event);
  } catch (error) {
    complain(error);
  }
};

/**
 * Returns a button for an action that cannot be taken back.
 *
 * Such an action often removes its own row, and the next row's button slides under the pointer. So the
 * second half of a double click is ignored, and for a moment no such button takes the pointer at all.
 */
export function decisive(selector, label, work) {
  const run = action(work);
  const onclick = (event) => {
    if (event.detail > 1) return;
    holdPointer();
    run(event);
  };
  return h(`${selector}.decisive`, { type: "button", onclick }, label);
}

let holding;

/** Keeps the pointer off all decisive buttons for a moment, while they may be moving. */
export function holdPointer() {
  document.body.classList.add("holding");
  clearTimeout(holding);
  holding = setTimeout(() => document.body.classList.remove("holding"), HOLD);
}

/** Returns a function that has `work` run shortly, once for any number of calls meanwhile. */
export function batched(work) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      work();
    }, 30);
  };
}
