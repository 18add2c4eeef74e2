"""The options that only `launch` takes, since they go into the server's configuration."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from attrs import field, frozen
from attrs.validators import ge, le, matches_re

from opencode_rx.client import checks
from opencode_rx.client.inputs import models
from opencode_rx.client.inputs.skills import Skill
from opencode_rx.client.permissions.rules import Permissions, Rule, as_rules
from opencode_rx.errors import OptionError


class LaunchOptions(TypedDict, total=False):
    """The keyword arguments of `launch`, as a caller gives them. None is the same as leaving one out."""

    model: str | None  # for runs that name none
    provider: str | None
    api_key: str | None  # of `provider`, or of the model's provider
    base_url: str | None
    temperature: float | None
    top_p: float | None
    permissions: Permissions | None  # for every run, ahead of its own
    skills: Iterable[Skill] | None


def _up_to(most: int) -> Any:
    return checks.checked(f"a number from 0 to {most}", checks.IS_NUMBER, ge(0), le(most))


def _as_skills(given: Iterable[Skill]) -> tuple[Skill, ...]:
    listed = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(skill, Skill) for skill in listed):
        raise OptionError("skills must be a list of Skill.")
    for name, count in Counter(skill.name for skill in listed).items():
        if count > 1:
            raise OptionError(f"Two skills are named {name}.")
    return listed


@frozen(kw_only=True)
class Settings:
    """`LaunchOptions`, checked and in one form."""

    model: str | None = checks.text()
    provider: str | None = checks.text()
    api_key: str | None = checks.checked(
        "one line of ASCII text", matches_re(r"\s*[!-~][ -~]*\s*"), repr=False
    )
    base_url: str | None = checks.checked("an http or https URL", matches_re(r"https?://\S+"), repr=False)
    temperature: float | None = _up_to(2)
    top_p: float | None = _up_to(1)
    permissions: tuple[Rule, ...] = field(default=(), converter=as_rules)
    skills: tuple[Skill, ...] = field(default=(), converter=_as_skills)

    def __attrs_post_init__(self) -> None:
        if (self.api_key or self.base_url) and not self.owner:  # a guess could send the key to a stranger
            raise OptionError("api_key and base_url need a provider, or a model written as provider/model.")
        if self.provider and not (self.model or self.api_key or self.base_url):
            raise OptionError("provider needs a model, an api_key or a base_url.")

    @property
    def owner(self) -> str | None:
        """The provider that the key and the URL belong to."""
        return models.split(self.model or "", self.provider)[0]

    @property
    def sampling(self) -> dict[str, float]:
        """The sampling settings that were given, under the names that OpenCode's plugins use."""
        given = {"temperature": self.temperature, "topP": self.top_p}
        return {name: value for name, value in given.items() if value is not None}

    def access(self, folder: Path) -> dict[str, str]:
        """Returns the provider's settings. The key goes in a file in `folder`, which `env` does not show."""
        access = {}
        if self.api_key:
            (folder / "key").write_text(self.api_key.strip())
            access["apiKey"] = f"{{file:{folder / 'key'}}}"
        if self.base_url:
            access["baseURL"] = self.base_url
        return access
