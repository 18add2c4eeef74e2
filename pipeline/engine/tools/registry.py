"""The application's tools: typed functions, their schemas, and the tokens with which OpenCode calls them."""

import asyncio
import hashlib
import inspect
import os
import re
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, get_type_hints

import jwt
import msgspec
from attrs import frozen

from opencode_rx.client.inputs.mcp import RemoteMcp
from opencode_rx.client.permissions.rules import NAMES, Rule
from opencode_rx.engine.errors import ToolError
from opencode_rx.engine.host import Turn
from opencode_rx.engine.types import Actor, Agent
from opencode_rx.errors import OptionError

F = TypeVar("F", bound=Callable[..., Any])

SERVER = "app"  # the model knows a tool as `app_<name>`
LIFETIME = 7 * 86_400
_AUDIENCE = "opencode-rx tools"


@frozen
class Tool:
    name: str
    function: Callable[..., Any]
    action: bool
    roles: frozenset[str]
    arguments: type[msgspec.Struct]
    turn_parameter: str | None

    def describe(self) -> dict[str, Any]:
        _, definitions = msgspec.json.schema_components([self.arguments])
        schema = definitions[self.arguments.__name__]
        nested = {name: each for name, each in definitions.items() if each is not schema}
        return {
            "name": self.name,
            "description": inspect.getdoc(self.function) or self.name,
            "inputSchema": schema | ({"$defs": nested} if nested else {}),
            "annotations": {"readOnlyHint": not self.action},
        }

    def permits(self, agent: Agent, roles: Collection[str]) -> bool:
        listed = agent.tools is None or not {self.name, "*"}.isdisjoint(agent.tools)
        return listed and not (self.roles and self.roles.isdisjoint(roles))

    def parse(self, arguments: object) -> dict[str, Any]:
        try:
            return msgspec.structs.asdict(msgspec.convert(arguments, self.arguments))
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments for {self.name}: {error}.") from None

    async def call(self, turn: Turn, parsed: dict[str, Any]) -> str:
        given = parsed | ({self.turn_parameter: turn} if self.turn_parameter else {})
        if inspect.iscoroutinefunction(self.function):
            output = await self.function(**given)
        else:
            output = await asyncio.to_thread(self.function, **given)
        return output if isinstance(output, str) else msgspec.json.encode(output).decode()


class AppTools:
    """`url` is where OpenCode reaches the route `Engine.serve_tools`.

    `secret` signs the tokens, and defaults to OPENCODE_RX_TOOLS_SECRET. Processes on one store need the same.
    """

    def __init__(self, url: str, *, secret: str | None = None) -> None:
        secret = os.environ.get("OPENCODE_RX_TOOLS_SECRET") if secret is None else secret
        if secret is not None and len(secret) < 16:
            raise OptionError("The tools' secret needs 16 characters or more.")
        self._url = RemoteMcp(url).url
        self._key = hashlib.sha256((secret or secrets.token_hex()).encode()).digest()
        self.has_secret = secret is not None
        self._expiries: dict[tuple[str, str], list[int]] = {}  # of the tokens that turns are using
        self.named: dict[str, Tool] = {}

    def read(self, *, roles: Iterable[str] = ()) -> Callable[[F], F]:
        """Marks a function that changes nothing. It runs unasked, for an actor with any of `roles`."""
        return lambda function: self._add(function, False, roles)

    def action(self, *, roles: Iterable[str] = ()) -> Callable[[F], F]:
        """Marks a function that runs only against an approval of its very arguments, once."""
        return lambda function: self._add(function, True, roles)

    def _add(self, function: F, action: bool, roles: Iterable[str]) -> F:
        name = function.__name__
        if name in self.named or name in NAMES or not re.fullmatch(r"[A-Za-z]\w{0,59}", name, re.ASCII):
            raise OptionError(f"A tool cannot be named {name!r}: the name is taken, or is not plain ASCII.")
        arguments, turn_parameter = _signature(function)
        allowed = frozenset(Actor(name, roles).roles)
        tool = Tool(name, function, action, allowed, arguments, turn_parameter)
        try:
            tool.describe()
        except TypeError as error:
            raise OptionError(f"The arguments of {name} have no JSON schema: {error}") from error
        self.named[name] = tool
        return function

    def known_as(self, name: str) -> str:
        """What a run's rules call the tool, whether or not it is one of ours."""
        return f"{SERVER}_{name}" if name in self.named else name

    def behind(self, action: str) -> str | None:
        """The name of the tool that a permission's action stands for, if it is one of ours."""
        server, _, name = action.partition("_")
        return name if server == SERVER and name in self.named else None

    def rules(self, agent: Agent, roles: Collection[str]) -> list[Rule]:
        """They shape what the model is offered. It is the route that enforces them."""
        return [Rule(f"{SERVER}_*", "deny")] + [
            Rule(self.known_as(tool.name), "ask" if tool.action else "allow")
            for tool in self.named.values()
            if tool.permits(agent, roles)
        ]

    @contextmanager
    def registration(self, actor_id: str, server_key: str) -> Iterator[RemoteMcp]:
        """For the length of a turn. A token in use cannot be replaced, so turns that overlap share one."""
        key, clock = (actor_id, server_key), int(time.time())
        turns = self._expiries.setdefault(key, [])
        # Every process signs the same token for half its life, and then the next.
        expires = turns[-1] if turns and turns[-1] > clock else clock - clock % (LIFETIME // 2) + LIFETIME
        token = jwt.encode(
            {"sub": actor_id, "server": server_key, "aud": _AUDIENCE, "exp": expires}, self._key
        )
        turns.append(expires)
        try:
            yield RemoteMcp(self._url, {"Authorization": f"Bearer {token}"})
        finally:
            turns.remove(expires)
            if not turns:
                del self._expiries[key]

    def bearer(self, authorization: str) -> tuple[str, str] | None:
        """The actor's id and the server's key, if the header holds a good token."""
        scheme, _, token = authorization.partition(" ")
        try:
            claims = jwt.decode(token, self._key, ["HS256"], audience=_AUDIENCE)
        except (jwt.InvalidTokenError, UnicodeError):
            return None
        return (claims["sub"], claims["server"]) if scheme.lower() == "bearer" else None


def _signature(function: Callable[..., Any]) -> tuple[type[msgspec.Struct], str | None]:
    """What the model passes, and the parameter that takes the `Turn`, if there is one."""
    hints = get_type_hints(function, include_extras=True)
    fields: list[tuple[str, Any, Any]] = []
    turn_parameter = None
    for name, each in inspect.signature(function).parameters.items():
        if name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise OptionError(f"The parameter {name} of {function.__name__} needs a name and a type.")
        if hints[name] is Turn:
            turn_parameter = name
        else:
            fields.append(
                (name, hints[name], msgspec.NODEFAULT if each.default is each.empty else each.default)
            )
    arguments = msgspec.defstruct(
        f"{function.__name__}_arguments", fields, kw_only=True, forbid_unknown_fields=True
    )
    return arguments, turn_parameter
