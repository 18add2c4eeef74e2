"""Reads an event stream over HTTP, and says in plain words why a request failed."""

import os
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing

import aiohttp
from aiohttp_sse_client.client import EventSource
from reactivex import Observable
from yarl import URL

from opencode_rx.errors import AuthError, OptionError, ServerError
from opencode_rx.protocol.decode import StreamDecoder
from opencode_rx.protocol.frames import Frame, FrameSource
from opencode_rx.rx.bridge import observe
from opencode_rx.sources.direct import READ_LIMIT, Connector, body_of

SILENCE = 45.0  # seconds without a byte that end a stream; heartbeats come every 10 to 30
_SLICE = 2**17  # bytes whose frames are few enough to stay in the processor's cache until they are mapped


def from_sse(url: str, *, password: str | None = None) -> Observable[Frame]:
    """Returns the frames of the event stream at `url`, for as long as one connection lasts.

    It makes no other request. Use `connect` for a source that reconnects, and repairs gaps.

    Example:
        oc.from_sse("http://127.0.0.1:4096/event").pipe(op.standard()).subscribe(print)
    """
    address, headers = credentials(url, password)
    origin = str(address.origin())

    async def frames() -> AsyncGenerator[list[Frame], None]:
        async with stream_pool(headers) as pool, aclosing(stream(pool, address, origin)) as source:
            async for batch in source:
                yield batch

    async def batches() -> AsyncGenerator[list[list[Frame]], None]:
        async with stream_pool(headers) as pool, aclosing(stream(pool, address, origin, lean=True)) as source:
            async for batch in source:
                yield [batch]

    return FrameSource(origin, observe(frames, waits=False), observe(batches, waits=False))


def credentials(url: str, password: str | None) -> tuple[URL, dict[str, str]]:
    """Returns the URL without its user and password, and the headers that carry them."""
    try:
        address = URL(url.strip() if "://" in url else f"http://{url.strip()}")
    except ValueError:
        address = URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise OptionError("A server's URL looks like http://127.0.0.1:4096.")
    password = password or address.password or os.environ.get("OPENCODE_SERVER_PASSWORD")
    user = address.user or os.environ.get("OPENCODE_SERVER_USERNAME") or "opencode"
    basic = b64encode(f"{user}:{password}".encode()).decode()
    return address.with_user(None), {"Authorization": f"Basic {basic}"} if password else {}


def stream_pool(headers: dict[str, str]) -> aiohttp.ClientSession:
    """Returns an HTTP session that is tuned for event streams."""
    return aiohttp.ClientSession(headers=headers, connector=Connector(), read_bufsize=READ_LIMIT)


async def stream(
    pool: aiohttp.ClientSession, url: URL, origin: str, silence: float = SILENCE, *, lean: bool = False
) -> AsyncGenerator[list[Frame], None]:
    """Yields the frames that have arrived, until the stream ends.

    A batch has up to a few megabytes of them, so that each of many consumers wakes for several frames.
    `lean` frames have only one consumer, and come in smaller batches.

    `EventSource` only makes the request. We read the response, because it refuses lines over 512 KiB.
    """
    responses = []

    async def keep(response: aiohttp.ClientResponse) -> None:
        try:
            await check(response)
        except ServerError as error:
            if error.status == 403:
                raise forbidden(error) from None
            raise
        if response.content_type != "text/event-stream":
            response.close()
            raise ServerError(f"{url} is no event stream: 1.x has it at /event, 2.x at /api/event.", 404)
        responses.append(response)

    reader = StreamDecoder(origin, lean=lean)
    timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=silence)
    try:
        async with EventSource(
            url, session=pool, max_connect_retry=0, raise_for_status=keep, timeout=timeout
        ):
            body, size = body_of(pool, responses[0]), _SLICE if lean else READ_LIMIT
            while chunk := await body.read(size):
                yield reader.feed(chunk)
    except (aiohttp.ClientError, OSError) as error:
        raise unreachable(origin, error) from error
    finally:
        for response in responses:
            response.close()


async def check(response: aiohttp.ClientResponse) -> None:
    """Raises an error with the server's own words, unless the response is a success."""
    if response.ok:
        return
    async with response:
        said = (await response.content.read(2000)).decode(errors="replace")
    if response.status == 401:
        raise AuthError(
            f"{response.url.origin()} refused the password (401). "
            "Pass the right one, or set OPENCODE_SERVER_PASSWORD.",
            response.status,
        )
    raise ServerError(
        f"{response.method} {response.url.path} gave {response.status}: {said}", response.status
    )


def forbidden(refusal: ServerError) -> AuthError:
    """Returns the error for a connection that gets 403. That is no wrong password, but just as final."""
    return AuthError(f"The server, or a proxy in front of it, does not let us in. {refusal}", refusal.status)


def unreachable(url: str, cause: Exception) -> ServerError:
    """Returns the error for a request that got no response."""
    return ServerError(
        f"Cannot reach OpenCode at {url}: {str(cause) or type(cause).__name__}. Is it running?"
    )
