"""The slash commands of 2.x.

The server lists only their names. Their definitions are in the layers of its configuration: it shows those
that are JSON, and names the folders that hold the others, which we can read if they are on this machine.
"""

import re
from pathlib import Path

from msgspec import field

from opencode_rx.client.api.commands import Commands
from opencode_rx.client.api.v2.http import data, until_loaded
from opencode_rx.client.inputs.commands import Command, Definition
from opencode_rx.protocol.frames import Wire

_FRONT_MATTER = re.compile(r"\A\s*---\s*\n(.*?)\n---", re.DOTALL)
_SETTING = re.compile(r"""^(\w+)\s*:[ \t]*["']?([^"'\s#]+)""", re.MULTILINE)


class _Command(Wire):
    name: str
    description: str | None = None


class _Model(Wire):
    provider_id: str
    model: str


class _Defined(Wire):
    template: str
    agent: str | None = None
    model: _Model | None = None
    subagent: bool | None = None
    subtask: bool | None = None  # the older name

    @property
    def definition(self) -> Definition:
        model = f"{self.model.provider_id}/{self.model.model}" if self.model else None
        subagent = self.subtask if self.subagent is None else self.subagent
        return Definition(self.template, self.agent, model, subagent)


class _Document(Wire):
    commands: dict[str, _Defined] = field(default_factory=dict)


class _Layer(Wire):
    type: str
    path: str | None = None
    info: _Document = field(default_factory=_Document)


class V2Commands(Commands):
    async def listed(self) -> list[Command]:
        await until_loaded(self._http)
        commands = await data(self._http, list[_Command], "/api/command")
        return [Command(command.name, command.description or "") for command in commands]

    async def definition(self, name: str) -> Definition:
        for layer in reversed(await self._http.read(list[_Layer], "/api/config")):  # the last one wins
            if name in layer.info.commands:
                return layer.info.commands[name].definition
            if layer.type == "directory" and layer.path:
                if not self._http.is_local(str(Path(layer.path).parent)):
                    return Definition(template=None)
                for folder in ("commands", "command"):
                    file = Path(layer.path, folder, f"{name}.md")
                    if file.is_file():
                        return _parse(file.read_text("utf-8-sig", errors="replace"))
        return Definition()  # it is built in, or an MCP server's or a plugin's, and those run no shell lines


def _parse(markdown: str) -> Definition:
    front = _FRONT_MATTER.match(markdown)
    settings = dict(_SETTING.findall(front[1])) if front else {}
    subagent = {"true": True, "false": False}.get(settings.get("subagent") or settings.get("subtask", ""))
    return Definition(markdown, settings.get("agent"), settings.get("model"), subagent)
