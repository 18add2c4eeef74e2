"""What only a launched server can be asked, since it goes into the server's configuration."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from attrs import field, frozen

from opencode_rx.client.inputs import models
from opencode_rx.client.inputs.skills import Skill
from opencode_rx.client.options import checked, text
from opencode_rx.client.permissions.rules import Permissions, Rule, rules
from opencode_rx.errors import OptionError


class LaunchOptions(TypedDict, total=False):
    """The keyword arguments of `launch`, as a caller gives them. None is the same as leaving one out."""

    model: str | None  # for runs that name none
    provider: str | None
    api_key: str | None  # of `provider`, or of the model's
    base_url: str | None
    temperature: float | None
    top_p: float | None
    permissions: Permissions | None  # for every run, ahead of its own
    skills: Iterable[Skill] | None


def _up_to(most: int) -> Any:
    return checked(
        f"a number from 0 to {most}", lambda value: type(value) in (int, float) and 0 <= value <= most
    )


def _secret(wanted: str, pattern: str) -> Any:
    return checked(wanted, lambda value: isinstance(value, str) and re.fullmatch(pattern, value), repr=False)


def _skills(given: Iterable[Skill]) -> tuple[Skill, ...]:
    listed = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(skill, Skill) for skill in listed):
        raise OptionError("skills must be a list of Skill.")
    return listed


@frozen(kw_only=True)
class Settings:
    """`LaunchOptions`, checked and in one form."""

    model: str | None = text()
    provider: str | None = text()
    api_key: str | None = _secret("one line of ASCII text", r"\s*[!-~][ -~]*\s*")
    base_url: str | None = _secret("an http or https URL", r"https?://\S+")
    temperature: float | None = _up_to(2)
    top_p: float | None = _up_to(1)
    permissions: tuple[Rule, ...] = field(default=(), converter=rules)
    skills: tuple[Skill, ...] = field(default=(), converter=_skills)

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
    def depend_on_user(self) -> bool:
        """Whether putting them into effect may take knowledge of the user's own configuration."""
        return bool(self.base_url or self.sampling or self.skills or self.asks)

    @property
    def asks(self) -> bool:
        return any(rule.effect == "ask" for rule in self.permissions)

    @property
    def sampling(self) -> dict[str, float]:
        given = {"temperature": self.temperature, "top_p": self.top_p}
        return {name: value for name, value in given.items() if value is not None}

    def access(self, folder: Path) -> dict[str, str]:
        """The key goes by way of a file in `folder`, since a model that runs `env` would print it."""
        if self.api_key:
            (folder / "key").write_text(self.api_key.strip())
        given = {"apiKey": self.api_key and f"{{file:{folder / 'key'}}}", "baseURL": self.base_url}
        return {name: value for name, value in given.items() if value}

    def unlisted(self, listed: list[models.Model]) -> str | None:
        """The model's id, if it is one that only `base_url` knows."""
        if not (self.base_url and self.model) or models.candidates(self.model, self.provider, listed):
            return None
        return models.split(self.model, self.provider)[1]
