// The views of the page. The address chooses one by its key, as in `#thread=ID`.
//
// A view is a class. It is made with `{place, signal, refresh}`: the address as URLSearchParams, a signal that
// aborts when the user leaves, and a function that brings the whole page up to date. Its `sync()` is awaited
// at once, and then every few seconds. A view with a `label` has a link in the navigation, for those who may
// see everyone's sessions.

import { Overview } from "./overview.js";
import { Session } from "./session.js";
import { Thread } from "./thread.js";
import { Watch } from "./watch.js";

export const VIEWS = [
  { key: "thread", View: Thread },
  { key: "stream", View: Watch },
  { key: "sessions", View: Overview, label: "Overview" },
  { key: "session", View: Session },
];
