// The dialog that renames a thread. It stays open, with what was typed, until the name is accepted.

import { $ } from "./dom.js";

/** Asks for a name in place of `title`, and awaits `rename(name)`. */
export function askForName(title, rename) {
  const form = $("naming").firstElementChild;
  const problem = $("naming-problem");
  problem.textContent = "";
  form.elements.name.value = title;
  form.elements.cancel.onclick = () => $("naming").close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await rename(form.elements.name.value);
      $("naming").close();
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  $("naming").showModal();
  form.elements.name.select();
}
