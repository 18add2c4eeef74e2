"""The application's tools: which functions there are, who may call them, and with which tokens."""

import hashlib
import os
import secrets
import time
from base64 import urlsafe_b64encode
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jwt
from attrs import frozen

from opencode_rx.client.functions.function import Function
from opencode_rx.client.inputs.mcp import RemoteMcp
from opencode_rx.client.permissions.rules import CUSTOM, Rule
from opencode_rx.engine.host import Turn
from opencode_rx.engine.types import Agent, names
from opencode_rx.errors import OptionError

F = TypeVar("F", bound=Callable[..., Any])

SERVER = "app"  # the name of our MCP server, so the model knows a tool as `app_<name>`
LIFETIME = 7 * 86_400  # seconds, of a token
_AUDIENCE = "opencode-rx tools"


@frozen
class AppTool:
    """A function, whether it needs an approval, and the roles that may call it. No roles means anyone."""

    function: Function
    action: bool
    roles: frozenset[str]

    def permits(self, agent: Agent, roles: Collection[str]) -> bool:
        """Tells whether the tool is among the agent's, and the actor has one of its roles."""
        listed = agent.tools is None or self.function.name in agent.tools or "*" in agent.tools
        return listed and not (self.roles and self.roles.isdisjoint(roles))


class AppTools:
    """The application's functions that the model may call. Give it to `Engine(tools=...)`.

    With no `url`, the engine serves them itself on a loopback port. If OpenCode runs on another machine,
    `url` is where it reaches the tools' route of your own web server. `secret` signs the tokens, and is by
    default `OPENCODE_RX_TOOLS_SECRET`. All the processes on one store need the same.

    Example:
        tools = AppTools()

        @tools.read()
        async def find_order(turn: Turn, order: str) -> Order:
            return await orders.get(turn.actor.id, order)
    """

    def __init__(self, url: str | None = None, *, secret: str | None = None) -> None:
        if secret is None:
            secret = os.environ.get("OPENCODE_RX_TOOLS_SECRET")
        if secret is not None and len(secret) < 16:
            raise OptionError("The tools' secret needs 16 characters or more.")
        self.url = None if url is None else RemoteMcp(url).url
        self.has_secret = secret is not None
        self.named: dict[str, AppTool] = {}
        key = hashlib.sha256((secret or secrets.token_hex()).encode()).digest()
        self._key = jwt.PyJWK({"kty": "oct", "k": urlsafe_b64encode(key).decode()}, "HS256")
        self._expiries: dict[tuple[str, str], list[int]] = {}  # of the tokens that turns are using

    def read(self, *, roles: Iterable[str] = ()) -> Callable[[F], F]:
        """Marks a function that changes nothing. It runs unasked, for an actor with any of `roles`."""
        return lambda function: self._add(function, False, roles)

    def action(self, *, roles: Iterable[str] = ()) -> Callable[[F], F]:
        """Marks a function that runs only against an approval of its exact arguments, and only once."""
        return lambda function: self._add(function, True, roles)

    def _add(self, body: F, action: bool, roles: Iterable[str]) -> F:
        function = Function.of(body, context=Turn, name_limit=60)
        if function.name in self.named:
            raise OptionError(f"There is already a tool named {function.name}. Rename the function.")
        self.named[function.name] = AppTool(function, action, frozenset(names(roles)))
        return body

    def full_name(self, name: str) -> str:
        """Returns what OpenCode calls the tool `name`. The name of a tool that is not ours is unchanged."""
        plain = name.removeprefix(CUSTOM)
        return f"{SERVER}_{plain}" if plain in self.named else name

    def short_name(self, full_name: str) -> str | None:
        """Returns the name of the function behind one of OpenCode's tools, or None if it is not ours."""
        server, _, name = full_name.partition("_")
        return name if server == SERVER and name in self.named else None

    def rules(self, agent: Agent, roles: Collection[str], others: Iterable[Rule]) -> list[Rule]:
        """Returns the rules that decide which tools the model is offered, and which of them ask.

        Of the `others`, those that name our tools can make them stricter. A rule for `*` does not.
        """
        ours = [Rule(f"{SERVER}_*", "deny")]
        named = [Rule(self.full_name(rule.tool), rule.effect, rule.pattern) for rule in others]
        for name, tool in self.named.items():
            full_name = self.full_name(name)
            effects = [rule.effect for rule in named if rule.tool in (full_name, f"{SERVER}_*")]
            wanted = effects[-1] if effects else "allow"
            if wanted != "deny" and tool.permits(agent, roles):
                ours.append(Rule(full_name, "ask" if tool.action else wanted))
        return ours

    @contextmanager
    def token(self, actor_id: str, server_key: str) -> Iterator[str]:
        """Gives a token for the length of a turn.

        Every process signs the same token for half of its life, and then the next one. OpenCode cannot be
        given a new token while a turn uses the old one, so turns that overlap share theirs.
        """
        key, clock = (actor_id, server_key), int(time.time())
        in_use = self._expiries.setdefault(key, [])
        expires = clock - clock % (LIFETIME // 2) + LIFETIME
        if in_use and in_use[-1] > clock:
            expires = in_use[-1]
        claims = {"sub": actor_id, "server": server_key, "aud": _AUDIENCE, "exp": expires}
        in_use.append(expires)
        try:
            yield jwt.encode(claims, self._key, "HS256")
        finally:
            in_use.remove(expires)
            if not in_use:
                del self._expiries[key]

    def bearer(self, authorization: str) -> tuple[str, str] | None:
        """Returns the actor's id and the server's key from an Authorization header, if its token is good."""
        scheme, _, token = authorization.partition(" ")
        try:
            claims = jwt.decode(token, self._key, ["HS256"], audience=_AUDIENCE)
        except (jwt.InvalidTokenError, UnicodeError):
            return None
        return (claims["sub"], claims["server"]) if scheme.lower() == "bearer" else None
