"""Skills: instructions that the model loads when it needs them."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PurePosixPath

from attrs import field, frozen

from opencode_rx.errors import OptionError

_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


@frozen
class ListedSkill:
    """A skill that a server has. Rules match its `name`."""

    name: str
    description: str
    location: str


@frozen
class Skill:
    """A skill to give to a launched server. `files` go beside its text, by relative path."""

    name: str
    description: str
    content: str = field(repr=False)
    files: Mapping[str, str | bytes] = field(factory=dict, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or len(self.name) > 64 or not _NAME.fullmatch(self.name):
            raise OptionError(
                "A skill's name is 1 to 64 lower-case letters and digits, in words joined by single hyphens, "
                f"unlike {self.name!r:.80}."
            )
        described = isinstance(self.description, str) and self.description.strip()
        if not described or len(self.description) > 1024:
            raise OptionError(f"The description of the skill {self.name} must be 1 to 1,024 characters.")
        if not isinstance(self.content, str):
            raise OptionError(f"The content of the skill {self.name} must be text.")
        if not isinstance(self.files, Mapping) or not all(
            isinstance(name, str | PurePath) and isinstance(content, str | bytes)
            for name, content in self.files.items()
        ):
            raise OptionError(f"The files of the skill {self.name} must map paths to text or bytes.")
        for path in map(PurePosixPath, self.files):
            if path.is_absolute() or ".." in path.parts or path.name.upper() in ("", "SKILL.MD"):
                raise OptionError(f"The skill {self.name} cannot have a file at {str(path)!r}.")


def install(skills: Iterable[Skill], folder: Path) -> None:
    for skill in skills:
        if (folder / skill.name).exists():
            raise OptionError(f"Two skills are named {skill.name}.")
        # A JSON string is a YAML string too, so no description can break out of the front matter.
        head = f'---\nname: "{skill.name}"\ndescription: {json.dumps(skill.description)}\n---\n'
        for name, content in {"SKILL.md": head + skill.content.removeprefix("\ufeff"), **skill.files}.items():
            path = folder / skill.name / name
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.write(content.encode() if isinstance(content, str) else content)
            except (OSError, ValueError) as error:
                raise OptionError(f"Cannot write {name!r} of the skill {skill.name}: {error}.") from error
