// The box in which a message is written. Each thread has its own draft, whose text outlives a reload.

import { $, action, fill, h } from "./dom.js";

const MAX_BYTES = 23 * 2 ** 20; // in base64, this is just under what the service takes
const MAX_FILES = 100;

const attached = new Map(); // the files of each thread's draft, as {name, content}
let current = null; // the thread whose draft is shown; null is the one that does not exist yet
let submit = () => {};

const key = (thread) => `opencode-rx-draft ${thread ?? ""}`;

/** Shows the composer with the draft of `thread`. `onSubmit` is given each `{text, files}` that is sent. */
export function openComposer(thread, onSubmit = submit) {
  current = thread;
  submit = onSubmit;
  $("composer").hidden = false;
  draw();
  if (matchMedia("(hover: hover)").matches) $("message").focus();
}

/** Returns the draft of `thread`, and empties it. */
export function takeDraft(thread) {
  const draft = read(thread);
  write(thread, { text: "", files: [] });
  return draft;
}

/** Puts a message that was not sent back into the draft of `thread`, ahead of what is there. */
export function restoreDraft(thread, { text, files }) {
  const draft = read(thread);
  write(thread, { text: [text, draft.text].filter(Boolean).join("\n"), files: [...files, ...draft.files] });
}

function read(thread) {
  const text = thread === current ? $("message").value : sessionStorage.getItem(key(thread));
  return { text: text ?? "", files: attached.get(thread) ?? [] };
}

function write(thread, { text, files }) {
  keep(key(thread), text);
  attached.set(thread, files);
  if (thread !== current) return;
  $("message").value = text;
  drawFiles();
}

/** Stores text for this tab. What does not fit is only lost in a reload, so that is no error. */
export function keep(name, text) {
  try {
    sessionStorage.setItem(name, text);
  } catch {
    sessionStorage.removeItem(name);
  }
}

function draw() {
  $("message").value = sessionStorage.getItem(key(current)) ?? "";
  drawFiles();
}

function drawFiles() {
  const files = attached.get(current) ?? [];
  const chip = (file) => {
    const onclick = () => {
      write(current, { ...read(current), files: files.filter((other) => other !== file) });
      $("message").focus();
    };
    return h("li.chip", {}, file.name, h("button", { type: "button", ariaLabel: `Remove ${file.name}`, onclick }, "×"));
  };
  fill($("files"), files.map(chip));
}

async function attach(chosen) {
  const thread = current;
  const before = read(thread).files;
  const bytes = [...before, ...chosen].reduce((total, { size }) => total + size, 0);
  if (bytes > MAX_BYTES || before.length + chosen.length > MAX_FILES) {
    throw new Error(`A message can have ${MAX_FILES} files, of ${MAX_BYTES / 2 ** 20} MB in all.`);
  }
  const added = await Promise.all(chosen.map(encode));
  const draft = read(thread);
  write(thread, { ...draft, files: [...draft.files, ...added] });
}

function encode(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, size: file.size, content: reader.result.split(",").at(-1) });
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

$("composer").onsubmit = action(() => {
  if ($("message").value.trim()) submit(takeDraft(current));
  else if (read(current).files.length > 0) throw new Error("Write a message to go with the files.");
});
$("message").oninput = () => keep(key(current), $("message").value);
$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("attach").onclick = () => $("picker").click();
$("picker").onchange = action(async () => {
  const chosen = [...$("picker").files];
  $("picker").value = ""; // so that the same file can be chosen again
  await attach(chosen);
  $("message").focus();
});
