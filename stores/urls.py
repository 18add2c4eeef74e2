"""From a URL to a store."""

from os.path import expanduser
from typing import TYPE_CHECKING
from urllib.parse import unquote

from opencode_rx import stores
from opencode_rx.errors import OptionError
from opencode_rx.storage.base import Store

if TYPE_CHECKING:
    from opencode_rx.stores.redis.connection import Client

_FORMS = "memory://, sqlite:///relative.db, sqlite:////absolute.db, redis://, rediss:// or redis+cluster://"


def open(url: "str | Client", *, patience: float = 60.0, create: bool = True) -> Store:
    """The store at `url`, or on your own `redis.asyncio` client, for `async with`.

    Once it is open, a call waits up to `patience` seconds for a store that is away or locked. Without
    `create`, opening writes nothing, and a SQLite file that does not exist is an error.
    """
    if not isinstance(url, str):
        return stores.Redis(url, patience=patience, create=create)
    scheme, separator, rest = url.partition("://")
    match scheme.lower() + separator:
        case "memory://" if not rest:
            return stores.Memory()
        case "sqlite://" if rest.startswith("/") and rest not in ("/", "/:memory:"):
            path = expanduser(unquote(rest[1:], errors="surrogateescape"))
            return stores.SQLite(path, patience=patience, create=create)
        case "redis://" | "rediss://" | "redis+cluster://" | "rediss+cluster://":
            return stores.Redis(url, patience=patience, create=create)
    # The URL is not quoted: where it is malformed, there is no telling which part is a password.
    raise OptionError(f"That is not a store URL. Use {_FORMS}.")
