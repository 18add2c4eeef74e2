"""From a URL to a store."""

from os.path import expanduser
from typing import TYPE_CHECKING
from urllib.parse import unquote

from opencode_rx.errors import OptionError
from opencode_rx.storage.base import Store

if TYPE_CHECKING:
    from opencode_rx.stores.redis.connection import Client
else:
    Client = object  # importing redis is slow, and most programs do not need it

_FORMS = "memory://, sqlite:///relative.db, sqlite:////absolute.db, redis://, rediss:// or redis+cluster://"
_REDIS = "redis://", "rediss://", "redis+cluster://", "rediss+cluster://"


def open(url: str | Client, *, patience: float = 60.0, create: bool = True) -> Store:
    """Returns the store at `url`, or on your own `redis.asyncio` client, for use with `async with`.

    Once it is open, a call waits up to `patience` seconds for a store that is away or locked. Without
    `create`, opening writes nothing, and a SQLite file that does not exist is an error. Any other scheme
    is looked for among the entry points of the group `opencode_rx.stores`.

    Example:
        async with stores.open("sqlite:///events.db") as store:
            print(await store.streams())
    """
    # Each kind is imported here, so that a command loads only the one that it uses.
    if not isinstance(url, str) or url.lower().startswith(_REDIS):
        from opencode_rx.stores.redis import store as redis

        return redis.Redis(url, patience=patience, create=create)
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme == "memory" and separator and not rest:
        from opencode_rx.stores.memory import Memory

        return Memory()
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        from opencode_rx.stores.sqlite.store import SQLite

        path = expanduser(unquote(rest[1:], errors="surrogateescape"))
        return SQLite(path, patience=patience, create=create)
    from importlib.metadata import entry_points

    for plugin in entry_points(group="opencode_rx.stores", name=scheme):
        store: Store = plugin.load()(url, patience=patience, create=create)
        return store
    # The URL is not quoted: where it is malformed, there is no telling which part is a password.
    raise OptionError(f"That is not a store URL. Use {_FORMS}.")
