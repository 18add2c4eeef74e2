"""The slash commands of 1.x, which lists them with their definitions."""

from opencode_rx.client.api.commands import Commands
from opencode_rx.client.inputs.commands import Command, Definition
from opencode_rx.protocol.frames import Wire


class _Command(Wire):
    name: str
    description: str | None = None
    template: object = None  # no text for the prompt of an MCP server, which is fetched when it is used
    agent: str | None = None
    model: str | None = None
    subtask: bool | None = None


class V1Commands(Commands):
    async def listed(self) -> list[Command]:
        commands = await self._http.read(list[_Command], "/command")
        return [Command(command.name, command.description or "") for command in commands]

    async def definition(self, name: str) -> Definition:
        for command in await self._http.read(list[_Command], "/command"):
            if command.name == name:
                template = command.template if isinstance(command.template, str) else None
                return Definition(template, command.agent, command.model, command.subtask)
        return Definition(template=None)
