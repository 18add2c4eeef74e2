import base64
import json

import pytest
import reactivex as rx
import standardwebhooks
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

import opencode_rx as oc
from opencode_rx import sinks
from opencode_rx.events.deltas import merged
from tests import recorded

EVENTS = [*recorded.events("2.2.5/tools"), oc.Custom(oc.Scope(), 1, "mine", {"é": 1})]


class Receiver:
    """Answers with each of `statuses` in turn, and then with 204. None drops the connection."""

    def __init__(self):
        self.statuses, self.requests, self.taken = [], [], []

    async def handle(self, request):
        body = await request.read()
        self.requests.append((dict(request.headers), body))
        status = self.statuses.pop(0) if self.statuses else 204
        if status is None:
            request.transport.abort()
        elif status == 204:
            self.taken += map(oc.from_dict, json.loads(body))
        return web.Response(status=status or 500, headers={"Location": "/hook/private-path"})


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setattr("opencode_rx.sinks.webhook.backoff", lambda *_: [0.001] * 20)
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/hook/private-path", receiver.handle)
    async with Server(app) as receiver.server:
        receiver.url = str(receiver.server.make_url("/hook/private-path"))
        yield receiver


async def send(receiver, events=EVENTS, **options):
    await oc.drain(rx.from_iterable(events), sinks.Webhook(receiver.url, **options))


async def test_every_event_arrives_in_order_and_in_batches(receiver):
    await send(receiver, batch=7, headers={"X-Team": "core"})
    assert receiver.taken == merged(EVENTS)
    assert max(len(json.loads(body)) for _, body in receiver.requests) == 7
    assert {headers["X-Team"] for headers, _ in receiver.requests} == {"core"}


async def test_large_events_are_spread_over_bodies_that_a_receiver_takes(receiver):
    events = [oc.Custom(oc.Scope(), at, "large", "x" * 200_000) for at in range(10)]
    await send(receiver, events)
    assert receiver.taken == events and len(receiver.requests) == 5


async def test_a_batch_is_sent_again_under_the_same_id_until_it_is_taken(receiver):
    receiver.statuses = [503, None, 429]
    await send(receiver)
    assert receiver.taken == merged(EVENTS)
    assert [headers["webhook-id"] for headers, _ in receiver.requests] == [
        receiver.requests[0][0]["webhook-id"]
    ] * 4


@pytest.mark.parametrize(("status", "patience"), [(400, 60), (302, 60), (503, 0)])
async def test_a_refusal_or_the_end_of_patience_fails_the_sink_without_showing_the_url(
    receiver, status, patience
):
    receiver.statuses = [status]
    with pytest.raises(oc.SinkError, match=f"answered {status}") as raised:
        await send(receiver, patience=patience)
    assert len(receiver.requests) == 1 and "private-path" not in str(raised.value)


@pytest.mark.parametrize(
    "secret", ["a plain secret", "whsec_" + base64.b64encode(b"a plain secret").decode()]
)
async def test_the_specifications_own_library_accepts_the_signature(receiver, secret):
    await send(receiver, secret=secret)
    [(headers, body)] = receiver.requests
    verifier = standardwebhooks.Webhook(b"a plain secret")
    assert verifier.verify(body, headers) == json.loads(body)
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        verifier.verify(body + b" ", headers)


@pytest.mark.parametrize(
    "options",
    [{"url": "example.com/hook"}, {"url": "http://[x"}, {"secret": ""}, {"secret": "whsec_a"}, {"batch": 0}],
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(oc.OptionError, match="webhook"):
        sinks.Webhook(**{"url": "http://127.0.0.1/hook", **options})
