"""An event stream over HTTP."""

import aiohttp

from opencode_rx.errors import AuthError, ServerError


async def check(response: aiohttp.ClientResponse) -> None:
    """Raises for a refusal, with the server's own words."""
    if response.status in (401, 403):
        raise AuthError(
            f"{response.url.origin()} refused the password ({response.status}). "
            "Pass the right one, or set OPENCODE_SERVER_PASSWORD.",
            response.status,
        )
    if not response.ok:
        said = (await response.content.read(2000)).decode(errors="replace")
        raise ServerError(f"{response.method} {response.url.path} gave {response.status}: {said}", response.status)


def unreachable(url: str, cause: Exception) -> ServerError:
    return ServerError(f"Cannot reach OpenCode at {url}: {str(cause) or type(cause).__name__}. Is it running?")
