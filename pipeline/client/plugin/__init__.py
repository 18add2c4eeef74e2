"""Our plugin for OpenCode, which closes the gaps in its permission rules from inside the server.

The plugin is the JavaScript in `js/`: `index.js` for 1.x, and `server.js` for 2.x. It needs no package.
It judges the parts of a shell line that OpenCode overlooks, follows symbolic links to the file that a call
names, holds subagents to all of a run's rules, and keeps the server's password out of the model's shell.
It also adds the skills and sampling settings of `launch`, and on 2.x tells when an MCP server's tools are in.
"""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

SOURCE = Path(__file__).with_name("js")  # as it stands, the plugin for a launched server

# Both versions load the files in `plugins/`. 1.x calls `server`, and 2.x calls `setup`.
_ENTRY = """\
import { OpencodeRx } from "../opencode-rx/index.js"
import plugin from "../opencode-rx/server.js"

export default { ...plugin, server: OpencodeRx }
"""


def copy(
    folder: Path,
    *,
    launched: bool,
    sampling: Mapping[str, float] | None = None,
    hidden: Sequence[str] = (),
    skills: Path | None = None,
) -> Path:
    """Writes the plugin into `folder`, and returns that.

    `hidden` names variables to keep from shells, and `skills` is a folder of skills to add to the user's.
    """
    shutil.copytree(SOURCE, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    settings = {"launched": launched, "sampling": sampling or {}, "hidden": hidden, "skills": skills}
    (folder / "settings.js").write_text(f"export default {json.dumps(settings, default=os.fspath)}\n")
    return folder


def install(configuration: Path | None = None) -> Path:
    """Installs or updates the plugin in a folder of OpenCode's configuration, by default the user's.

    Returns the file that OpenCode loads.
    """
    if configuration is None:
        configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")
    copy(configuration / "opencode-rx", launched=False)
    entry = configuration / "plugins" / "opencode-rx.js"
    entry.parent.mkdir(exist_ok=True)
    entry.write_text(_ENTRY)
    return entry
