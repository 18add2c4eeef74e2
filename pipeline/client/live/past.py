"""All that a running server has stored of one session, as frames."""

from collections.abc import AsyncGenerator

from reactivex import Observable

from opencode_rx.client.api.base import Client
from opencode_rx.client.live.snapshot import Reading
from opencode_rx.errors import OptionError
from opencode_rx.protocol.control import Root
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.past import tree_frames
from opencode_rx.rx.bridge import observe


def session_history(client: Client, session: str) -> Observable[Frame]:
    """Reads every turn of a session and its subagents when subscribed to, and then completes."""

    async def read() -> AsyncGenerator[list[Frame], None]:
        info = await client.info(session)
        if info is None:
            raise OptionError(f"OpenCode at {client.http.url} has no session {session}.")
        home = client
        if info.directory and not await client.covers(info.directory):
            home = client.within(info.directory)
        members = await Reading(home, await home.busy()).tree(session, since=0)
        supplements = home.supplements(send=lambda _: None)
        stored = await supplements.complete(tree_frames(members, polled=False))
        frames = [Frame(body=Root(session_id=session)), *stored]
        for frame in frames:
            frame.origin = client.http.url
        yield frames

    return observe(read, waits=True)
