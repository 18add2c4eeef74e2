// Elements are built, never parsed, so a string can only ever become text.

export const $ = (id) => document.getElementById(id);

/** `h("p.note", {title: "…"}, ...children)`. Children that are null, false or "" are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, children);
}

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

/** A state as a picture, and as a word for screen readers. */
export function icon(state, label = state) {
  const element = h("span.icon", { role: "img", ariaLabel: label });
  element.dataset.state = state;
  return element;
}

export function announce(text) {
  $("announcer").textContent = text;
}

export function complain(error) {
  if (error?.name !== "AbortError") $("problem").textContent = error?.message ?? "";
}

/** A handler whose failure is shown to the user. */
export const action = (work) => async (event) => {
  event?.preventDefault();
  complain(null);
  try {
    await work(event);
  } catch (error) {
    complain(error);
  }
};

/** Keeps the end of `content` in view as it grows, unless the user has scrolled up. */
export function stickToEnd(scroller, content) {
  let stuck = true;
  let top = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    stuck = atEnd || (stuck && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  const observer = new ResizeObserver(() => stuck && scroller.scrollTo(0, scroller.scrollHeight));
  observer.observe(content);
  observer.observe(scroller);
  return (value = true) => (stuck = value);
}
