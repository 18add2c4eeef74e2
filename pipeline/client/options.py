"""The options of a run. `docs/options.md` says what each one does on each version.

To add an option:

1. Name it in `RunOptions`, which callers and type checkers see, and in `Options`, which checks it.
2. Put it into effect. A limit goes in `run/limits.py`. A check against the server goes in `run/prepare.py`.
   What is sent to the server goes in `api/v1/prompts.py` and `api/v2/prompts.py`.
3. Give it a flag in `cli/flags.py`, and a row in `docs/options.md`.
4. If `run_started.config` may show it, name it in `run/redact.py`.

The engine passes every option on, so it needs no change. Options of `launch` are in `launch_options.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Self, TypedDict, Unpack

from attrs import field, frozen
from attrs.validators import instance_of

from opencode_rx.client import checks
from opencode_rx.client.budget import Budget
from opencode_rx.client.inputs.files import File, Files, as_files
from opencode_rx.client.inputs.mcp import Mcp, as_servers
from opencode_rx.client.permissions.rules import Permissions, Rule, as_rules, tool_name
from opencode_rx.errors import OptionError
from opencode_rx.events.types import UsageEvent

Price = Callable[[UsageEvent], UsageEvent]
"""A function that fills in the cost of a model call, such as a `Prices`."""

AT_LAUNCH = ("api_key", "base_url", "temperature", "top_p", "skills")


class RunOptions(TypedDict, total=False):
    """The keyword arguments of a run, as a caller gives them. None is the same as leaving one out."""

    model: str | None  # `provider/model`, or a short name from the server's list
    provider: str | None  # with it, the whole of `model` is the provider's id for the model
    effort: str | None  # a variant of the model, such as `high`
    agent: str | None
    command: str | None  # a slash command to run, with the prompt as its arguments
    title: str | None  # of the session; it saves the model call that makes one up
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
    budget: Budget | None  # a limit that this run shares with others
    price: Price | None


def _as_messages(given: str | Iterable[str]) -> tuple[str, ...]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    listed = tuple(given) if many else (given,)
    if not all(isinstance(each, str) for each in listed):
        raise OptionError("context must be text, or a list of texts.")
    return tuple(str(each) for each in listed if str(each).strip())


def _as_tools(given: Iterable[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise OptionError(f"tools must be a list of names, not {given!r}.")
    return tuple(map(tool_name, given))


@frozen(kw_only=True)
class Options:
    """`RunOptions`, checked and in one form."""

    model: str | None = checks.text()
    provider: str | None = checks.text()
    effort: str | None = checks.text()
    agent: str | None = checks.text()
    command: str | None = checks.text()
    title: str | None = checks.text()
    system: str | None = checks.checked("text", instance_of(str))
    context: tuple[str, ...] = field(default=(), converter=_as_messages)
    files: tuple[File, ...] = field(default=(), converter=as_files)
    permissions: tuple[Rule, ...] = field(default=(), converter=as_rules)
    tools: tuple[str, ...] | None = field(default=None, converter=_as_tools)
    read_only: bool = checks.checked("True or False", instance_of(bool), default=False)
    mcp: dict[str, Mcp] = field(factory=dict, converter=as_servers)
    timeout: float | None = checks.amount()
    idle_timeout: float | None = checks.amount()
    tool_timeout: float | None = checks.amount()
    max_steps: int | None = checks.count()
    max_tokens: int | None = checks.count()
    max_cost_usd: float | None = checks.amount()
    budget: Budget | None = checks.checked("a Budget", instance_of(Budget))  # noqa: RUF009
    price: Price | None = checks.function()  # noqa: RUF009

    def __attrs_post_init__(self) -> None:
        if self.provider and not self.model:
            raise OptionError("provider needs a model.")
        clash = {"shell", "write", "*"}.intersection(self.tools or ())
        if self.read_only and clash:
            raise OptionError(f"A read-only run cannot have {' or '.join(sorted(clash))} among its tools.")

    @classmethod
    def of(cls, **given: Unpack[RunOptions]) -> Self:
        """Checks the options that a caller gave."""
        for name in AT_LAUNCH:
            if name in given:
                raise OptionError(f"OpenCode cannot change {name} for one run. Give it to `launch`.")
        return cls(**checks.known(given, cls))

    @property
    def ruled(self) -> bool:
        """Whether the run has rules of its own."""
        return bool(self.permissions or self.read_only or self.tools is not None)

    @property
    def limits_time(self) -> bool:
        return bool(self.timeout or self.idle_timeout or self.tool_timeout)

    @property
    def limits_spend(self) -> bool:
        return bool(self.max_steps or self.max_tokens or self.max_cost_usd or self.budget)

    @property
    def limits_cost(self) -> bool:
        """Whether the run has a limit in dollars, which takes a price for each of its models."""
        return bool(self.max_cost_usd or (self.budget and self.budget.cost_usd))
