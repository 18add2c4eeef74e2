"""All that a run can be asked. `docs/options.md` says what each does on each version."""

import math
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self, TypedDict, Unpack

from attrs import Attribute, field, fields_dict, frozen

from opencode_rx.client.inputs import files as _files, mcp as _mcp
from opencode_rx.client.inputs.files import File, Files
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.permissions.rules import Permissions, Rule, rules, tool_name
from opencode_rx.errors import OptionError
from opencode_rx.events.types import UsageEvent

Price = Callable[[UsageEvent], UsageEvent]
AT_LAUNCH = ("api_key", "base_url", "temperature", "top_p", "skills")


class RunOptions(TypedDict, total=False):
    """The keyword arguments of a run, as a caller gives them. None is the same as leaving one out."""

    model: str | None  # `provider/model`, or a short name from the server's list
    provider: str | None  # with it, the whole of `model` is the provider's id for the model
    agent: str | None
    title: str | None  # of a new session; it saves the model call that makes one up
    system: str | None  # added to the system prompt, for this run
    context: str | Iterable[str] | None  # messages that go before the prompt and get no reply
    files: Files | None
    permissions: Permissions | None
    tools: Iterable[str] | None  # no tool but these is offered
    read_only: bool | None
    mcp: Mapping[str, Mcp] | None
    timeout: float | None  # seconds in all
    idle_timeout: float | None  # seconds of silence while neither a tool nor a person is at work
    tool_timeout: float | None  # seconds for one tool call
    max_steps: int | None
    max_tokens: int | None  # in and out, over all model calls
    max_cost_usd: float | None
    price: Price | None


def checked(wanted: str, test: Callable[[Any], object], default: Any = None, **more: Any) -> Any:
    """A field whose value, if there is one, must pass `test`."""

    def validate(_: object, option: "Attribute[Any]", value: object) -> None:
        if value is not None and not test(value):
            unlike = f", not {value!r:.80}" if option.repr else ""
            raise OptionError(f"{option.name} must be {wanted}{unlike}.")

    return field(default=default, validator=validate, **more)


def spoken(value: object, what: str) -> None:
    if not isinstance(value, str) or not value.strip():
        raise OptionError(f"{what} must be some text.")


def text(**more: Any) -> Any:
    return checked("some text", lambda value: isinstance(value, str) and value.strip(), **more)


def _amount() -> Any:
    return checked("a number above 0", lambda value: type(value) in (int, float) and 0 < value < math.inf)


def _count() -> Any:
    return checked("a whole number above 0", lambda value: type(value) is int and value > 0)


def _messages(given: str | Iterable[str]) -> tuple[str, ...]:
    listed = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in listed):
        raise OptionError("context must be text, or a list of texts.")
    return tuple(filter(str.strip, listed))


def _tools(given: Iterable[str] | None) -> tuple[str, ...] | None:
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        raise OptionError(f"tools must be a list of names, not {given!r}.")
    return None if given is None else tuple(map(tool_name, given))


@frozen(kw_only=True)
class Options:
    """`RunOptions`, checked and in one form."""

    model: str | None = text()
    provider: str | None = text()
    agent: str | None = text()
    title: str | None = text()
    system: str | None = checked("text", lambda value: isinstance(value, str))
    context: tuple[str, ...] = field(default=(), converter=_messages)
    files: tuple[File, ...] = field(default=(), converter=_files.files)
    permissions: tuple[Rule, ...] = field(default=(), converter=rules)
    tools: tuple[str, ...] | None = field(default=None, converter=_tools)
    read_only: bool = checked("True or False", lambda value: isinstance(value, bool), False)
    mcp: dict[str, Mcp] = field(factory=dict, converter=_mcp.servers)
    timeout: float | None = _amount()
    idle_timeout: float | None = _amount()
    tool_timeout: float | None = _amount()
    max_steps: int | None = _count()
    max_tokens: int | None = _count()
    max_cost_usd: float | None = _amount()
    price: Price | None = checked("a function", callable)  # noqa: RUF009

    def __attrs_post_init__(self) -> None:
        if self.provider and not self.model:
            raise OptionError("provider needs a model.")
        if self.read_only and (clash := {"shell", "write", "*"}.intersection(self.tools or ())):
            raise OptionError(f"A read-only run cannot have {' or '.join(sorted(clash))} among its tools.")

    @property
    def ruled(self) -> bool:
        return bool(self.permissions or self.read_only or self.tools is not None)

    @property
    def limited(self) -> bool:
        clocks = self.timeout or self.idle_timeout or self.tool_timeout
        return bool(clocks or self.max_steps or self.max_tokens or self.max_cost_usd)

    @classmethod
    def of(cls, **given: Unpack[RunOptions]) -> Self:
        if fixed := sorted(given.keys() & AT_LAUNCH):
            raise OptionError(f"OpenCode cannot change {fixed[0]} for one run. Give it to `launch`.")
        return cls(**known(given, cls))


def known(given: Mapping[str, object], options: type) -> dict[str, Any]:
    """The keyword arguments for `options`: None means the default, and an unknown name is refused."""
    names = fields_dict(options)
    for name in given.keys() - names:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, names, 1))
        raise OptionError(f"There is no option {name}.{hint}")
    return {name: value for name, value in given.items() if value is not None}
