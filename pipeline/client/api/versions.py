"""Chooses the implementation for a server's major version."""

from pathlib import Path

import aiohttp

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.config import Config
from opencode_rx.client.api.v1.client import V1Client
from opencode_rx.client.api.v1.config import V1Config
from opencode_rx.client.api.v1.everywhere import V1Everywhere
from opencode_rx.client.api.v1.http import V1Http
from opencode_rx.client.api.v2.client import V2Client
from opencode_rx.client.api.v2.config import V2Config
from opencode_rx.client.api.v2.http import V2Http
from opencode_rx.client.launch_options import Settings
from opencode_rx.errors import AuthError, ServerError
from opencode_rx.sources.http import forbidden

# Each version answers the other's route with its web page. The last two are those of early 2.0 releases.
_PROBES: dict[str, tuple[type[V1Http | V2Http], type[Client]]] = {
    "/global/health": (V1Http, V1Client),
    "/api/info": (V2Http, V2Client),
    "/api/status": (V2Http, V2Client),
    "/api/health": (V2Http, V2Client),
}


async def detect(pool: aiohttp.ClientSession, url: str, directory: str | None) -> Client:
    """Asks the server for its version, and returns the matching client for `directory`."""
    for path, (http, client) in _PROBES.items():
        try:
            answer = await http(pool, url).request("GET", path)
        except ServerError as error:
            if error.status == 403:
                raise forbidden(error) from None
            if error.status is None or isinstance(error, AuthError):
                raise
            continue
        match answer:
            case {"version": str(version)} | {"data": {"version": str(version)}}:
                return client(http(pool, url, directory), version)
    raise ServerError(f"What answers at {url} is not OpenCode: no health route gives a version.", 404)


def for_all_projects(client: Client) -> Client:
    """Returns a client whose stream, status and asks cover every directory of the server."""
    return V1Everywhere(client.http, client.version) if isinstance(client, V1Client) else client


def config_for(major: int, settings: Settings, folder: Path) -> Config:
    """Returns the writer of that major version's configuration."""
    kind = V1Config if major == 1 else V2Config
    return kind(settings, folder)
