"""The options of a run. `docs/options.md` says what each one does on each version.

To add an option:

1. Name it in `RunOptions`, which callers and type checkers see, and in `Options`, which checks it.
2. Put it into effect. A check against the server goes in `run/prepare.py`. What is sent to the server goes in
   `api/v1/prompts.py` and `api/v2/prompts.py`. A limit goes in `run/limits.py`, and must also be named in
   `limits_time` or `limits_spend` below, or a run that has no other limit will not keep it.
3. Give it a flag in `cli/flags.py`, and a row in `docs/options.md` and in `docs/commands.md`.
4. If `run_started.config` may show it, name it in `run/redact.py`.
5. The engine passes every option on. Only a limit that adds up over a run's prompts needs a line there, in
   `engine/turn/options.py`.

Options of `launch` are in `launch_options.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Self, TypedDict, Unpack

from attrs import evolve, field, frozen
from attrs.converters import optional
from attrs.validators import instance_of
from typing_extensions import TypeVar

from opencode_rx.client import checks
from opencode_rx.client.budget import Budget
from opencode_rx.client.functions import answers
from opencode_rx.client.functions.function import Function, as_functions
from opencode_rx.client.functions.shapes import Shape, shape_of
from opencode_rx.client.inputs.files import File, Files, as_files
from opencode_rx.client.inputs.mcp import Mcp, as_servers
from opencode_rx.client.permissions.rules import CUSTOM, Permissions, Rule, as_rules, tool_name
from opencode_rx.errors import OptionError
from opencode_rx.events.types import UsageEvent

Price = Callable[[UsageEvent], UsageEvent]
"""A function that fills in the cost of a model call, such as a `Prices`."""

Value = TypeVar("Value", default=Any)  # the type of a run's typed answer

AT_LAUNCH = ("api_key", "base_url", "temperature", "top_p", "skills")


class RunOptions(TypedDict, Generic[Value], total=False):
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
    functions: Iterable[Callable[..., Any]] | None  # Python functions that the model can call
    output_type: type[Value] | Mapping[str, Any] | None  # a type or a JSON Schema that the answer must fit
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


def _qualify_functions(options: dict[str, Any]) -> None:
    """Lets `permissions` and `tools` name a function plainly. Any other unknown name is a mistake."""
    options["functions"] = as_functions(options["functions"])
    names = [function.name for function in options["functions"]]

    def qualified(tool: str) -> str:
        return CUSTOM + tool if tool in names else tool

    permissions, tools = options.get("permissions"), options.get("tools")
    if isinstance(permissions, Mapping):
        options["permissions"] = {qualified(tool): given for tool, given in permissions.items()}
    if isinstance(tools, Iterable) and not isinstance(tools, str):
        options["tools"] = list(map(qualified, tools))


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
    functions: tuple[Function, ...] = field(default=(), converter=as_functions)
    output_type: Shape | None = field(default=None, converter=optional(shape_of))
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
        """Checks the options that a caller gave. An `output_type` adds its instructions to `system`."""
        for name in AT_LAUNCH:
            if name in given:
                raise OptionError(f"OpenCode cannot change {name} for one run. Give it to `launch`.")
        known = checks.known(given, cls)
        if "functions" in known:
            _qualify_functions(known)
        options = cls(**known)
        if options.output_type is None:
            return options
        system = filter(None, [options.system, answers.instructions(options.output_type)])
        return evolve(options, system="\n\n".join(system))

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
