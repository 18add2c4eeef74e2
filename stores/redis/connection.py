"""The way to Redis: one pipeline for all callers, retries while it is away, errors that name no password."""

import asyncio
import re
from collections.abc import Sequence
from functools import cache
from hashlib import sha1
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.backoff import ExponentialWithJitterBackoff
from redis.client import NEVER_DECODE

from opencode_rx.errors import OptionError, StoreError
from opencode_rx.stores.batching import Batches

Client = Redis | RedisCluster
Argument = bytes | str | int

FAULTS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
BACKOFF = ExponentialWithJitterBackoff(base=0.01, cap=1.0)
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,  # a failover
    exceptions.ClusterError,
    exceptions.TryAgainError,
    exceptions.RedisClusterException,
    OSError,
)


def client_at(url: str) -> tuple[Client, str | None]:
    """A client, and the URL's `prefix`. The other parameters are redis-py's."""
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
        pool.connection_class(**pool.connection_kwargs)  # connects to nothing, but meets an unknown parameter
    except (ValueError, TypeError, *FAULTS):
        # Neither the URL nor the cause is quoted: either may hold a piece of a password.
        raise OptionError(
            "That is not a Redis URL. Use redis://[USER:PASSWORD@]HOST[:PORT][/DB][?prefix=NAME], "
            "with special characters percent-encoded."
        ) from None
    return client, prefix


class Link:
    def __init__(self, client: Client, patience: float) -> None:
        self.client = client
        self.batches: Batches[tuple[Argument, ...]] = Batches(self._send)
        self._patience = patience

    async def run(self, script: str, keys: Sequence[str], *arguments: Argument, retry: bool = True) -> Any:
        """The script's reply, with strings as bytes. The script must be safe to run twice."""
        deadline, failures = monotonic() + self._patience * retry, 0
        while True:
            try:
                return await self._evaluate(script, len(keys), *keys, *arguments)
            except FAULTS as error:
                if not _may_pass(error) or monotonic() >= deadline:
                    raise StoreError(_explain(error)) from error
            failures += 1
            await asyncio.sleep(BACKOFF.compute(min(failures, 10)))

    async def _evaluate(self, script: str, *arguments: Argument) -> Any:
        try:
            return await self.batches.call(("EVALSHA", _digest(script), *arguments))
        except exceptions.NoScriptError:
            return await self.batches.call(("EVAL", script, *arguments))

    async def _send(self, commands: list[tuple[Argument, ...]]) -> Any:
        pipeline: Any = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command, **{NEVER_DECODE: True})
        return await pipeline.execute(raise_on_error=False)


@cache
def _digest(script: str) -> str:
    return sha1(script.encode(), usedforsecurity=False).hexdigest()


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
