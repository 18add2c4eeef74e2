"""The way to Redis: one pipeline for all callers, retries while it is away, errors that name no password."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.client import NEVER_DECODE

from opencode_rx.errors import OptionError, StoreError
from opencode_rx.rx.retry import backoff, retry
from opencode_rx.stores.batching import Batches
from opencode_rx.stores.redis.scripts.script import Script

Client = Redis | RedisCluster

FAULTS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_DEMOTED = (exceptions.ReadOnlyError, exceptions.MasterDownError)
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    *_DEMOTED,
    exceptions.ClusterError,
    exceptions.TryAgainError,
    exceptions.RedisClusterException,
    OSError,
)
_COMMAND_BYTES = 1 << 20
_COMMAND_CALLS = 250  # Redis serves nobody else while a script runs

_pack = msgspec.msgpack.encode


def client_at(url: str) -> tuple[Client, str | None]:
    """Returns a client, and the URL's `prefix`. The other parameters are redis-py's."""
    try:
        parts = urlsplit(url)
        if parts.fragment or "@" in parts.query or not re.fullmatch(r"/?\d*", parts.path):
            raise ValueError
        query = dict(parse_qsl(parts.query))
        prefix = query.pop("prefix", None)
        scheme, _, cluster = parts.scheme.partition("+")
        plain = f"{scheme}://{parts.netloc}{parts.path}?{urlencode(query)}"
        if cluster:
            return RedisCluster.from_url(plain), prefix
        client = Redis.from_url(plain)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # this refuses a parameter that is unknown
    except (ValueError, TypeError, *FAULTS):
        # Neither the URL nor the cause is quoted: either may hold a piece of a password.
        raise OptionError(
            "That is not a Redis URL. Use redis://[USER:PASSWORD@]HOST[:PORT][/DB][?prefix=NAME], "
            "with special characters percent-encoded."
        ) from None
    return client, prefix


class _Call(NamedTuple):
    script: Script
    keys: Sequence[str]
    packed: bytes


class Link:
    """Runs scripts. Calls that are made together share a round trip, and a command where they can."""

    def __init__(self, client: Client, patience: float) -> None:
        self.client = client
        self.batches: Batches[_Call] = Batches(self._send)
        self.on_failover: Callable[[], object] = lambda: None
        self._patience = patience
        self._sharded = isinstance(client, RedisCluster)

    async def run(self, script: Script, keys: Sequence[str], *arguments: object) -> Any:
        """Returns the script's reply, with strings as bytes. It waits for a Redis that is away."""
        call = _Call(script, keys, _pack((len(keys), *arguments)))
        try:
            try:
                return await self.batches.call(call)
            except FAULTS as error:
                if not self._is_worth_waiting(error):
                    raise
            again = partial(self.batches.call, call)
            return await retry(again, when=self._is_worth_waiting, pauses=pauses(), within=self._patience)
        except FAULTS as error:
            raise StoreError(_explain(error)) from error

    async def run_once(self, script: Script, keys: Sequence[str], *arguments: object) -> Any:
        """Like `run`, but fails at once if Redis is away."""
        try:
            return await self.batches.call(_Call(script, keys, _pack((len(keys), *arguments))))
        except FAULTS as error:
            raise StoreError(_explain(error)) from error

    def stop_waiting(self) -> None:
        """From now on, a call fails at once if Redis is away."""
        self._patience = 0

    def _is_worth_waiting(self, error: Exception) -> bool:
        return self._patience > 0 and _may_pass(error)

    async def _send(self, calls: list[_Call]) -> list[Any]:
        outcomes: list[Any] = [None] * len(calls)
        groups = self._groups(calls)
        replies = await self._evaluate([[calls[place] for place in group] for group in groups])
        for group, reply in zip(groups, replies, strict=True):
            if not isinstance(reply, Exception):
                results = reply
            elif len(group) == 1 or _may_pass(reply):
                results = [reply] * len(group)
            else:
                # One call may be at fault, or a proxy may hide a cluster. Each is safe to make again.
                self._sharded |= isinstance(reply, exceptions.ClusterCrossSlotError)
                alone = await self._evaluate([[calls[place]] for place in group])
                results = [each if isinstance(each, Exception) else each[0] for each in alone]
            for place, result in zip(group, results, strict=True):
                outcomes[place] = result
        if any(isinstance(reply, _DEMOTED) for reply in replies):
            await self._reconnect()
        return outcomes

    def _groups(self, calls: list[_Call]) -> list[list[int]]:
        """Sorts the places of the calls into groups that can each be one command."""
        groups: list[list[int]] = []
        filling: dict[object, tuple[list[int], int]] = {}
        for place, (script, keys, packed) in enumerate(calls):
            kind = (script, keys[0].partition("}")[0]) if self._sharded else script
            group, size = filling.get(kind, ([], 0))
            if size + len(packed) > _COMMAND_BYTES or len(group) == _COMMAND_CALLS:
                group, size = [], 0
            if not group:
                groups.append(group)
            group.append(place)
            filling[kind] = group, size + len(packed)
        return groups

    async def _evaluate(self, groups: list[list[_Call]], *, with_source: bool = False) -> list[Any]:
        """Sends a command for each group, and returns a list of replies, or an exception, for each."""
        pipeline: Any = self.client.pipeline(transaction=False)
        for group in groups:
            script = group[0].script
            command = ("EVAL", script.source) if with_source else ("EVALSHA", script.digest)
            keys = [key for call in group for key in call.keys]
            packed = b"".join([call.packed for call in group])
            pipeline.execute_command(*command, len(keys), *keys, packed, **{NEVER_DECODE: True})
        replies: list[Any] = await pipeline.execute(raise_on_error=False)
        unknown = [
            place for place, reply in enumerate(replies) if isinstance(reply, exceptions.NoScriptError)
        ]
        if unknown:
            again = await self._evaluate([groups[place] for place in unknown], with_source=True)
            for place, reply in zip(unknown, again, strict=True):
                replies[place] = reply
        return replies

    async def _reconnect(self) -> None:
        """Drops the connections to a primary that has become a replica. Its address leads to the new one."""
        if isinstance(self.client, Redis):
            await self.client.connection_pool.disconnect(inuse_connections=False)
            self.on_failover()


def pauses() -> Iterator[float]:
    """Yields the pauses between attempts to reach Redis."""
    return backoff(0.02, 1.0)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.AuthenticationError):
        return False
    return isinstance(error, _PASSING) or str(error).startswith("BUSY ")


def _explain(error: Exception) -> str:
    cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, exceptions.AuthenticationError):
        return "Redis refused the user name or password. Give them as redis://USER:PASSWORD@HOST."
    if isinstance(error, exceptions.AskError):
        return "This Redis is a node of a cluster. Use redis+cluster://HOST:PORT, or a RedisCluster client."
    return f"Redis cannot be reached: {cause}." if _may_pass(error) else f"Redis refused: {cause}."
