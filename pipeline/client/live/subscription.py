"""One subscriber's frames, in order, with a snapshot wherever the stream had a hole.

While a snapshot is being read, live frames wait in a queue behind it. The subscriber therefore gets the
snapshot first, and `unify` passes over whatever the waiting frames repeat of it. The end of a turn that
changed files waits in the same queue, behind the turn's diffs.
"""

import asyncio
from collections import deque
from contextlib import aclosing
from enum import Enum
from itertools import islice

from reactivex import Observable, Observer, abc
from reactivex.disposable import Disposable

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.supplements import Supplement
from opencode_rx.client.live.connection import Connection
from opencode_rx.client.live.cursors import Cursors, Position
from opencode_rx.errors import AuthError, Error, ServerError
from opencode_rx.events.content import Failure
from opencode_rx.protocol.control import Gap, Halt, Known, Root
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.rx.bridge import Pace
from opencode_rx.rx.retry import backoff, retry

HOLD_LIMIT = 200_000  # live frames that may wait behind a read
_RETRIES = 7
_LOOK_AFTER = (5, 15, 45, 120)  # seconds of quiet in a busy session, after which it is read
_THEN_EVERY = 300


class _Read(Enum):
    """A read that waits in the queue."""

    ALL = "all that may have changed"
    OPEN = "open turns only"


class Subscription:
    """The frames of the tree under `root` or, with none, of every session on the connection.

    It begins at `start`, or else at the turns that are now running. One that `gives_up` fails its open
    turns in a long outage, as a run must. A watcher does not: it waits, and then reads how they ended.
    """

    def __init__(
        self,
        connection: Connection,
        client: Client,
        root: str | None = None,
        start: Position | None = None,
        *,
        gives_up: bool = False,
    ) -> None:
        self.root = root
        self.joined = asyncio.Event()  # set once the first snapshot has been sent
        self.cursors = Cursors(client, root, start, lambda session: connection.route(session, self))
        self.read_error: ServerError | None = None  # why the last read was given up, if it was
        self._connection = connection
        self._gives_up = gives_up
        self._resumes = start is not None
        self._observer: abc.ObserverBase[Frame]
        self._pace: Pace | None = None
        self._queue: deque[Frame | _Read | Supplement] = deque()
        self._supplements = client.supplements(lambda body: self._pass_on(self._frame(body)))
        self._watched = self._supplements.watched
        self._worker: asyncio.Task[None] | None = None
        self._warned_of_outage = False
        self._heard = False  # whether a frame has come in this second
        self._seconds = 0
        self._seconds_quiet = 0

    def frames(self, *, newborn: bool = False) -> Observable[Frame]:
        """Returns the frames, to subscribe to once. A `newborn` root is new, so there is nothing to read."""

        def subscribe(observer: abc.ObserverBase[Frame], scheduler: abc.SchedulerBase | None) -> Disposable:
            self._observer, self._on_next = observer, observer.on_next
            if self._resumes and isinstance(scheduler, Pace):
                self._pace = scheduler
            if self._connection.add(self):
                if self.root:
                    self.inject(Root(session_id=self.root))
                if newborn and self._connection.up.is_set():
                    self.inject(Known(whole=True, session_id=self.root))
                    self.joined.set()
                else:
                    self.repair()
            return Disposable(self._dispose)

        return Observable(subscribe)

    def inject(self, body: Body) -> None:
        """Sends a frame of our own at once, ahead of any that wait."""
        self._send(self._frame(body))

    def expect(self) -> None:
        """Notes that the root has been prompted, so that silence from now on is looked into."""
        self.cursors.of(self.root or "").expect()

    # What the connection calls

    def take(self, frame: Frame) -> None:
        """Sends a live frame, or queues it if a read is under way."""
        self._heard = self._heard or not frame.body.control
        if type(frame.body) in self._watched:
            supplement = self._supplements.see(frame)
            if supplement:
                self._wait_for(supplement)
        self._pass_on(frame)

    def _pass_on(self, frame: Frame) -> None:
        if self._worker:
            self._queue.append(frame)
            if len(self._queue) > HOLD_LIMIT:
                message = f"Dropped {HOLD_LIMIT:,} frames that waited for a slow repair; reading again."
                self._queue = deque([_Read.ALL, self._frame(Gap("gap", message)), _Read.ALL])
        else:
            if frame.body.notable:
                self.cursors.note(frame)
            self._send(frame)

    def repair(self, read: _Read = _Read.ALL) -> None:
        """Queues a read of what the server has stored."""
        self._wait_for(read)

    def _wait_for(self, item: _Read | Supplement) -> None:
        self._queue.append(item)
        self._worker = self._worker or asyncio.create_task(self._work())

    def connected(self, *, again: bool) -> None:
        """Reads what happened before the stream opened, for the first time or `again`."""
        self._warned_of_outage = False
        if again:
            message = "The stream was cut. What the server has stored of the gap follows."
            self.take(self._frame(Gap("gap", message)))
        if again or not self.joined.is_set():
            self.repair()

    def cut_off(self, message: str) -> None:
        """Reports an outage that has lasted. A watcher is warned once, and its turns stay open."""
        if self._gives_up:
            self._give_up(Failure("server_gone", message))
        elif not self._warned_of_outage:
            self._warned_of_outage = True
            self.inject(Gap("server_gone", message))

    def tick(self) -> list[str]:
        """Counts a second. Returns the sessions in mid-turn, if it is time to ask whether they still are."""
        self._seconds += 1
        self._seconds_quiet = 0 if self._heard else self._seconds_quiet + 1
        self._heard = False
        is_time = self._seconds_quiet > 0 or self._seconds % 5 == 0
        return self.cursors.open() if is_time and not self._worker else []

    def compare(self, open: list[str], busy: set[str]) -> None:
        """Reads the `open` turns if the server's status contradicts the stream, or they are long quiet.

        Some releases leave events out of the stream, never say idle, or say it too soon.
        """
        quiet = 0 if self._heard else self._seconds_quiet  # a frame may have come while we asked
        overdue = quiet in _LOOK_AFTER or (quiet + 1) % _THEN_EVERY == 0
        contradicted = any(self.cursors.of(session).belies(session in busy) for session in open)
        if (overdue or contradicted) and not self._worker:
            self.repair(_Read.OPEN)

    def fail(self, error: Exception) -> None:
        """Ends with `error`, because the stream will not come back."""
        if self._gives_up:
            kind = "unauthorized" if isinstance(error, AuthError) else "server_gone"
            self._give_up(Failure(kind, str(error)))
        else:
            self._abandon_read(send_waiting=self.joined.is_set())
        self._end(error)

    def close(self) -> None:
        """Sends the frames that wait, and completes."""
        self._abandon_read(send_waiting=True)
        self._end()

    # Reading

    async def _work(self) -> None:
        """Empties the queue. One read serves all the reads that were queued when it began."""
        served = 0
        while self._queue:
            item = self._queue[0]
            if isinstance(item, Frame):
                self._queue.popleft()
                if item.body.notable:
                    self.cursors.note(item)
                self._send(item)
            elif not isinstance(item, _Read):
                self._queue.popleft()
                for body in await item:
                    self.inject(body)
            elif served:
                self._queue.popleft()
                served -= 1
            else:
                await self._connection.up.wait()
                queue = self._queue
                reads = [item for item in queue if isinstance(item, _Read)]
                await self._read(only_open=_Read.ALL not in reads)
                served = len(reads) if self._queue is queue else 1  # an overflow replaces the queue
        self._worker = None
        self.joined.set()

    async def _read(self, only_open: bool) -> None:
        """Sends the snapshots, trying again for some seconds if the server fails to give them."""
        try:
            pauses = islice(backoff(0.05, 3), _RETRIES)
            await retry(lambda: self._send_snapshots(only_open), when=_may_pass, pauses=pauses)
        except AuthError as error:
            self.fail(error)
        except ServerError as error:
            self.read_error = error
            self.inject(Gap("repair_failed", f"Could not read what was missed. {error}"))
        except Exception as error:
            self._end(error)

    async def _send_snapshots(self, only_open: bool) -> None:
        await self._connection.up.wait()
        async with aclosing(self.cursors.read(only_open, self._supplements.complete)) as snapshots:
            async for frames in snapshots:
                self._keep_quick_turn(frames)
                for frame in frames:
                    frame.origin = self._connection.origin
                    if type(frame.body) is Known and not self.root:
                        frame.body.announce = True  # among many sessions, a reader needs each one's title
                    self._send(frame)
                if self._pace and not self.joined.is_set():  # the past can be long, and it can wait
                    await self._pace.room()

    def _keep_quick_turn(self, frames: list[Frame]) -> None:
        """Keeps a turn that came and went while we joined from being taken for the past.

        The snapshot then has no turn, and names that turn's messages as old. Its frames are in the queue.
        """
        if not self.root or self.joined.is_set():
            return
        known = frames[0].body
        if isinstance(known, Known) and all(frame.type.startswith("snapshot") for frame in frames):
            live = Activity(0, self.root)
            for item in self._queue:
                if isinstance(item, Frame) and item.session_id == self.root:
                    item.body.mark(live, item.time)
            if live.latest:
                known.past = frozenset()

    def _give_up(self, failure: Failure) -> None:
        self._abandon_read(send_waiting=self.joined.is_set())
        self.take(self._frame(Halt("failed", failure)))

    def _abandon_read(self, *, send_waiting: bool) -> None:
        waiting = [item for item in self._queue if isinstance(item, Frame)] if send_waiting else []
        if self._worker:
            self._worker.cancel()
        self._worker, self._queue = None, deque()
        for frame in waiting:
            self._pass_on(frame)

    # The subscriber

    def _send(self, frame: Frame) -> None:
        """Passes a frame on. What the subscriber raises ends its own subscription, and no other."""
        try:
            self._on_next(frame)
        except Exception as error:
            self._end(error)
        except asyncio.CancelledError as cancelled:  # nothing was awaited, so it is not ours
            fault = Error("A subscriber raised CancelledError, as reading a cancelled future does.")
            fault.__cause__ = cancelled
            self._end(fault)

    def _end(self, error: Exception | None = None) -> None:
        self._leave()
        try:
            if error:
                self._observer.on_error(error)
            else:
                self._observer.on_completed()
        except (Exception, asyncio.CancelledError) as failure:
            report = {"message": "A subscriber failed", "exception": failure}
            asyncio.get_running_loop().call_exception_handler(report)

    def _dispose(self) -> None:
        """Leaves, and lets go of the subscriber: a run that has ended must not keep its pipeline alive."""
        self._leave()
        self._observer = Observer(on_error=lambda _: None)
        self._on_next = self._observer.on_next

    def _leave(self) -> None:
        self._abandon_read(send_waiting=False)
        self._supplements.close()
        self._connection.remove(self)

    def _frame(self, body: Body) -> Frame:
        return Frame(body=body, origin=self._connection.origin)


def _may_pass(error: Exception) -> bool:
    return isinstance(error, ServerError) and error.status not in (400, 401, 404)
