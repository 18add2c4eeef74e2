"""The way to Redis: a few connections, retries while it is away, and errors that name no password."""

import asyncio
import re
from collections.abc import Awaitable, Sequence
from functools import cache
from hashlib import sha1
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.backoff import ExponentialWithJitterBackoff
from redis.client import NEVER_DECODE

from opencode_rx.errors import OptionError, StoreError

T = TypeVar("T")
Client = Redis | RedisCluster
Argument = bytes | str | int

FAULTS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
BACKOFF = ExponentialWithJitterBackoff(base=0.01, cap=1.0)
_CONNECTIONS = 8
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
        self.closed = False
        self._patience = patience
        self._connections = asyncio.Semaphore(_CONNECTIONS)

    async def run(self, script: str, keys: Sequence[str], *arguments: Argument, retry: bool = True) -> Any:
        """The script's reply, with strings as bytes. The script must be safe to run twice."""
        deadline, failures = monotonic() + self._patience * retry, 0
        while not self.closed:
            try:
                async with self._connections:
                    return await cancellable(self._evaluate(script, len(keys), *keys, *arguments))
            except FAULTS as error:
                if not _may_pass(error) or monotonic() >= deadline:
                    raise StoreError(_explain(error)) from error
            failures += 1
            await asyncio.sleep(BACKOFF.compute(min(failures, 10)))
        raise StoreError("The Redis store is closed.")

    async def _evaluate(self, script: str, *arguments: Argument) -> Any:
        execute: Any = self.client.execute_command
        try:
            return await execute("EVALSHA", _digest(script), *arguments, **{NEVER_DECODE: True})
        except exceptions.NoScriptError:
            return await execute("EVAL", script, *arguments, **{NEVER_DECODE: True})


async def cancellable(command: Awaitable[T]) -> T:
    """redis-py sends under `asyncio.wait_for`, which can swallow a cancellation on Python 3.11."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        return await command
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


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
