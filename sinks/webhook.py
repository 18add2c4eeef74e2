"""A sink that posts events to a URL, signed as the Standard Webhooks specification says."""

import base64
import binascii
import hmac
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from uuid import uuid4

import aiohttp
from yarl import URL

from opencode_rx.errors import OptionError, WebhookError
from opencode_rx.events.codec import to_json
from opencode_rx.events.deltas import merged
from opencode_rx.events.types import Event
from opencode_rx.rx.retry import backoff, retry

BATCH_BYTES = 512 * 1024  # receivers commonly refuse a body of over 1 MB
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class Webhook:
    """Posts events to `url` in order, as JSON arrays of up to `batch` events.

    A batch that cannot be delivered for now is sent again, with the same `webhook-id` header, for up to
    `patience` seconds. After that, or when the receiver refuses it, the sink fails with `WebhookError`.
    With a `secret`, each request has a `webhook-signature` header.

    Example:
        await oc.drain(events, sinks.Webhook("https://example.com/hooks/agent", secret=secret))
    """

    def __init__(
        self,
        url: str,
        *,
        secret: str | None = None,
        headers: Mapping[str, str] | None = None,
        batch: int = 500,
        patience: float = 60.0,
    ) -> None:
        if batch < 1 or not patience >= 0:
            raise OptionError("A webhook's batch is at least 1, and its patience is at least 0 seconds.")
        self._url = _http_url(url)
        self._key = None if secret is None else _signing_key(secret)
        self._headers = {**(headers or {}), "Content-Type": "application/json"}
        self._batch = batch
        self._patience = patience
        self._session: aiohttp.ClientSession | None = None

    async def write(self, events: Sequence[Event]) -> None:
        """Delivers the events. Adjacent deltas of one part are sent as one."""
        for lines in _batches(merged(events), self._batch):
            post = partial(self._post, f"msg_{uuid4().hex}", b"[" + b",".join(lines) + b"]")
            await retry(post, when=_may_pass, pauses=backoff(0.2, 10), within=self._patience)

    async def close(self) -> None:
        """Closes the connection to the receiver."""
        if self._session:
            await self._session.close()
            self._session = None

    async def _post(self, message_id: str, body: bytes) -> None:
        if self._session is None:
            self._session = aiohttp.ClientSession(headers=self._headers, timeout=_TIMEOUT)
        # Errors name only the origin, because the rest of a webhook's URL is often its secret.
        receiver = f"The webhook at {self._url.origin()}"
        headers = self._signed(message_id, body)
        try:
            # A redirect could turn the POST into a GET, whose success would hide that the events are lost.
            async with self._session.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                if reply.status >= 300:
                    raise WebhookError(f"{receiver} answered {reply.status} {reply.reason}.", reply.status)
        except aiohttp.ClientConnectorError as error:
            raise WebhookError(f"{receiver} cannot be reached: {error}.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise WebhookError(f"{receiver} gave no answer ({type(error).__name__}).") from None

    def _signed(self, message_id: str, body: bytes) -> dict[str, str]:
        timestamp = str(int(time.time()))
        headers = {"webhook-id": message_id, "webhook-timestamp": timestamp}
        if self._key:
            digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        return headers


def _batches(events: Sequence[Event], most: int) -> Iterator[list[bytes]]:
    """Yields the events' JSON in batches. An event that is larger than `BATCH_BYTES` goes alone."""
    lines: list[bytes] = []
    size = 0
    for line in map(to_json, events):
        if lines and (len(lines) == most or size + len(line) > BATCH_BYTES):
            yield lines
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    if lines:
        yield lines


def _may_pass(error: Exception) -> bool:
    """Whether the same request could succeed later."""
    if not isinstance(error, WebhookError):
        return False
    return error.status is None or error.status in (408, 425, 429) or error.status >= 500


def _http_url(text: str) -> URL:
    try:
        url = URL(text)
    except (TypeError, ValueError):
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise OptionError("A webhook's URL begins with http:// or https:// and names a host.")
    return url


def _signing_key(secret: str) -> bytes:
    """Returns the key that a secret stands for. One that begins with `whsec_` is Base64."""
    if not secret.startswith("whsec_"):
        key = secret.encode()
    else:
        try:
            key = base64.b64decode(secret.removeprefix("whsec_") + "==")
        except binascii.Error as error:
            raise OptionError(
                f"What follows whsec_ in a webhook's secret must be Base64: {error}."
            ) from error
    if not key:
        raise OptionError("A webhook's secret is empty. Leave it out to send unsigned requests.")
    return key
