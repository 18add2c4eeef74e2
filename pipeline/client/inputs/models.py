"""Finds the model that a user means by a name, among those that the server can call."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from attrs import frozen

from opencode_rx.errors import OptionError

_RELEASE = re.compile(r"-(\d{4,8}|latest|preview)$")  # not `-5`: claude-sonnet-4-5 is no claude-sonnet-4


@frozen
class ListedModel:
    """A model that a server can call."""

    provider: str
    id: str
    priced: bool = False  # whether OpenCode has a price for it
    tunable: bool = True  # whether it takes a temperature
    reads: tuple[str, ...] = ()  # such as `image` and `pdf`
    efforts: tuple[str, ...] = ()  # the names of its variants

    @property
    def name(self) -> str:
        """The full name, as `provider/id`."""
        return f"{self.provider}/{self.id}"


def split(name: str, provider: str | None) -> tuple[str | None, str]:
    """Returns the provider, if one is named, and the rest of `name`."""
    first, slash, rest = name.partition("/")
    return (provider, name) if provider or not slash else (first, rest)


def candidates(name: str, provider: str | None, models: Collection[ListedModel]) -> list[ListedModel]:
    """Returns the best matches: by id, else by the id's last part, else by that without its release date."""
    provider, id = split(name, provider)
    offered = [model for model in models if provider in (None, model.provider)]
    exact = [model for model in offered if model.id == id]
    if provider and exact:
        return exact
    short = [(model, _plain(model.id if "/" in id else model.id.rpartition("/")[2])) for model in offered]
    same = [model for model, own in short if own == _plain(id)]
    return same or [model for model, own in short if _RELEASE.sub("", own) == _plain(id)]


def resolve(name: str, provider: str | None, models: Collection[ListedModel]) -> ListedModel:
    """Returns the one model that `name` means. If there are several or none, the error lists some."""
    found = candidates(name, provider, models)
    if len(found) == 1:
        return found[0]
    if found:
        raise OptionError(f"The model {name!r} could be {_listed(found)}. Name one in full.")
    provider, id = split(name, provider)
    providers = sorted({model.provider for model in models})
    message = f"The server has no model {name!r}."
    if not providers or (provider and provider not in providers):
        message += (
            f" Its providers are: {', '.join(providers) or 'none'}."
            " A provider appears once the server has its key, such as OPENROUTER_API_KEY."
        )
    near = _near(id, models)
    if near:
        message += f" Near matches: {_listed(near)}."
    raise OptionError(message)


def _near(id: str, models: Collection[ListedModel]) -> list[ListedModel]:
    short = [(model, _plain(model.id.rpartition("/")[2])) for model in models]
    close = get_close_matches(_plain(id.rpartition("/")[2][:200]), {own for _, own in short}, 5)
    return [model for name in close for model, own in short if own == name]


def _plain(id: str) -> str:
    """Returns `id` in one spelling, since providers write both claude-sonnet-4.5 and claude-sonnet-4-5."""
    return id.lower().replace(".", "-")


def _listed(models: list[ListedModel]) -> str:
    return ", ".join(model.name for model in models[:10])
