"""Slash commands: prompts that a project keeps as templates."""

import re

from attrs import frozen

# OpenCode puts the arguments into the template first, and only then looks for !`shell lines` and @files.
# Characters that take no room, placed inside such marks, keep the arguments plain text. Our plugin takes
# them out again before the prompt is stored.
_SEPARATOR = "\u2063\u2060"
_INSIDE_A_MARK = re.compile(r"(?<=!)|(?=`)|(?<=@)(?<![\w`]@)|(?<=\$)(?=[$&']|ARGUMENTS)", re.ASCII)
# A shell would get the separators too. So arguments for one keep only those without which OpenCode would
# end the line early, or expand a `$` in them.
_INSIDE_A_MARK_FOR_A_SHELL = re.compile(r"(?=`)|(?<=\$)(?=[$&']|ARGUMENTS)")
_PLACEHOLDER = re.compile(r"\$(\d|ARGUMENTS)")
_INLINE_SHELL = re.compile(r"!`[^`]+`")


@frozen
class Command:
    """A slash command that a server has. Run it with `server.run(arguments, command=name)`."""

    name: str
    description: str


@frozen
class Definition:
    """What a command does, as far as a run's checks need to know."""

    template: str | None = ""  # None if we cannot read it
    agent: str | None = None
    model: str | None = None
    subagent: bool | None = None  # whether it runs in a subagent; None leaves that to its agent

    @property
    def may_run_shell(self) -> bool:
        """Whether the template may hold shell lines, which OpenCode runs whatever the rules say."""
        return self.template is None or bool(_INLINE_SHELL.search(self.template))

    def as_plain_text(self, arguments: str) -> str:
        """Returns `arguments` in a form in which OpenCode finds nothing to run or to read."""
        for_a_shell = any(map(_PLACEHOLDER.search, _INLINE_SHELL.findall(self.template or "")))
        marks = _INSIDE_A_MARK_FOR_A_SHELL if for_a_shell else _INSIDE_A_MARK
        return marks.sub(_SEPARATOR, arguments)
