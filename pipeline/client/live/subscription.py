"""One subscriber's frames, in order, with a snapshot wherever the stream had a hole."""

import asyncio
from collections import deque
from enum import Enum
from typing import TYPE_CHECKING

from reactivex import Observable, abc
from reactivex.disposable import Disposable

from opencode_rx.client.api.base import Client
from opencode_rx.client.live.cursors import Cursors
from opencode_rx.errors import AuthError, ServerError
from opencode_rx.events.content import Failure
from opencode_rx.protocol.control import Gap, Halt, Known, Root
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.tracker.activity import Activity

if TYPE_CHECKING:
    from opencode_rx.client.live.connection import Link

HOLD_LIMIT = 200_000
_ATTEMPTS = 8
_LOOK_AFTER = (5, 15, 45, 120)  # seconds of quiet in a busy session; then every 300


class _Read(Enum):
    ALL = "all that may have changed"
    OPEN = "open turns only"


class Feed:
    """Live frames queue behind a read, so that the snapshot reaches the subscriber first."""

    def __init__(
        self, link: "Link", client: Client, root: str | None = None, since: int | None = None
    ) -> None:
        self.root = root
        self.joined = asyncio.Event()
        self._link = link
        self._client = client
        self._cursors = Cursors(client, root, since, lambda session: link.route(session, self))
        self._queue: deque[Frame | _Read] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._heard = False
        self._quiet = self._seconds = 0

    def frames(self, *, newborn: bool = False) -> Observable[Frame]:
        """For one subscription. A `newborn` root has only just been made, so there is nothing to read."""

        def subscribe(observer: abc.ObserverBase[Frame], _: abc.SchedulerBase | None) -> Disposable:
            self._observer, self._on_next = observer, observer.on_next
            if self._link.add(self):
                if self.root:
                    self.inject(Root(session_id=self.root))
                if newborn and self._link.up.is_set():
                    self.inject(Known(whole=True, session_id=self.root))
                    self.joined.set()
                else:
                    self.repair()
            return Disposable(self._leave)

        return Observable(subscribe)

    def take(self, frame: Frame) -> None:
        self._heard = self._heard or not frame.body.control
        if self._worker:
            self._queue.append(frame)
            if len(self._queue) > HOLD_LIMIT:
                message = f"Dropped {HOLD_LIMIT:,} frames that waited for a slow repair; reading again."
                self._queue = deque([_Read.ALL, self._frame(Gap("gap", message)), _Read.ALL])
        else:
            if frame.body.notable:
                self._cursors.note(frame)
            self._send(frame)

    def inject(self, body: Body) -> None:
        self._send(self._frame(body))

    def interrupt(self, body: Body) -> None:
        """Gives up the read that is under way, and sends `body` after all that was waiting."""
        self._flush(self.joined.is_set())
        self.take(self._frame(body))

    def close(self) -> None:
        self._flush(True)
        self.end()

    def _flush(self, keep: bool) -> None:
        waiting = [item for item in self._queue if keep and isinstance(item, Frame)]
        self._stop()
        for frame in waiting:
            self.take(frame)

    def repair(self, read: _Read = _Read.ALL) -> None:
        self._queue.append(read)
        self._worker = self._worker or asyncio.create_task(self._work())

    def expect(self) -> None:
        """The root has been prompted, so silence is now suspect."""
        self._cursors.of(self.root or "").expect()

    def second(self) -> list[str]:
        """Counts a second. Returns the sessions in mid-turn, when it is time to ask if they still are."""
        self._seconds += 1
        self._quiet, self._heard = 0 if self._heard else self._quiet + 1, False
        return self._cursors.open() if not self._worker and (self._quiet or self._seconds % 5 == 0) else []

    def check(self, open: list[str], busy: set[str]) -> None:
        """Some releases leave events out, never say idle, or say it too soon."""
        overdue = self._quiet in _LOOK_AFTER or self._quiet % 300 == 299
        if not self._worker and (overdue or any(self._cursors.of(s).belies(s in busy) for s in open)):
            self.repair(_Read.OPEN)

    def fail(self, error: Exception) -> None:
        """The stream will not come back, and the open turns say why."""
        kind = "unauthorized" if isinstance(error, AuthError) else "server_gone"
        self.interrupt(Halt("failed", Failure(kind, str(error))))
        self.end(error)

    def end(self, error: Exception | None = None) -> None:
        self._leave()
        try:
            self._observer.on_error(error) if error else self._observer.on_completed()
        except Exception as failure:
            asyncio.get_running_loop().call_exception_handler(
                {"message": "A subscriber failed", "exception": failure}
            )

    async def _work(self) -> None:
        covered = 0  # reads that were asked for before the last one began, and so are done
        while self._queue:
            item = self._queue[0]
            if isinstance(item, Frame):
                self._queue.popleft()
                if item.body.notable:
                    self._cursors.note(item)
                self._send(item)
            elif covered:
                self._queue.popleft()
                covered -= 1
            else:
                await self._link.up.wait()
                reads = [item for item in self._queue if not isinstance(item, Frame)]
                queue = self._queue
                for frame in await self._read(only_open=_Read.ALL not in reads):
                    frame.origin = self._link.origin
                    self._send(frame)
                covered = len(reads) if self._queue is queue else 1
        self._worker = None
        self.joined.set()

    async def _read(self, only_open: bool) -> list[Frame]:
        attempt = 0
        while True:
            try:
                return self._keeping_live_turns(await self._cursors.read(only_open))
            except AuthError as error:
                self.fail(error)
                return []
            except ServerError as error:
                if (attempt := attempt + 1) == _ATTEMPTS or error.status in (400, 404):
                    return [self._frame(Gap("repair_failed", f"Could not read what was missed. {error}"))]
            except Exception as error:
                self.end(error)
                return []
            await asyncio.sleep(0.02 * 2**attempt)
            await self._link.up.wait()

    def _keeping_live_turns(self, frames: list[Frame]) -> list[Frame]:
        """A quick turn may have come and gone while we joined. It waits in the queue, and is not the past."""
        if self.root and not self.joined.is_set() and all(f.type.startswith("snapshot") for f in frames):
            live = Activity(0, self.root)
            for item in self._queue:
                if isinstance(item, Frame) and item.session_id == self.root:
                    item.body.mark(live, item.time)
            if live.latest and isinstance(known := frames[0].body, Known):
                known.past = frozenset()
        return frames

    def _send(self, frame: Frame) -> None:
        try:
            self._on_next(frame)
        except Exception as error:  # one subscriber's fault must not reach the others
            self.end(error)

    def _frame(self, body: Body) -> Frame:
        return Frame(body=body, origin=self._link.origin)

    def _stop(self) -> None:
        if self._worker:
            self._worker.cancel()
        self._worker, self._queue = None, deque()

    def _leave(self) -> None:
        self._stop()
        self._link.remove(self)
