"""Skills: instructions that the model loads when it needs them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PurePosixPath

from attrs import Factory, frozen
from attrs.validators import deep_mapping, instance_of, matches_re, max_len

from opencode_rx.client.checks import IS_MAPPING, required
from opencode_rx.errors import OptionError


@frozen
class ListedSkill:
    """A skill that a server has. Rules match its `name`."""

    name: str
    description: str
    location: str


@frozen
class Skill:
    """A skill to give to a launched server. `files` go beside its text, by relative path."""

    name: str = required(
        "A skill",
        "1 to 64 lower-case letters and digits, in words joined by single hyphens",
        matches_re(r"[a-z0-9]+(-[a-z0-9]+)*"),
        max_len(64),
    )
    description: str = required("A skill", "1 to 1,024 characters", matches_re(r"(?s)\s*\S.*"), max_len(1024))
    content: str = required("A skill", "text", instance_of(str), repr=False)
    files: Mapping[str, str | bytes] = required(
        "A skill",
        "a mapping of paths to text or bytes",
        deep_mapping(instance_of((str, PurePath)), instance_of((str, bytes)), IS_MAPPING),
        default=Factory(dict),
        repr=False,
    )

    def __attrs_post_init__(self) -> None:
        for path in map(PurePosixPath, self.files):
            if path.is_absolute() or ".." in path.parts or path.name.upper() in ("", "SKILL.MD"):
                raise OptionError(f"The skill {self.name} cannot have a file at {str(path)!r}.")


def install(skills: Iterable[Skill], folder: Path) -> None:
    """Writes each of `skills` into a folder of its own under `folder`."""
    for skill in skills:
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
