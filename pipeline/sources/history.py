"""The past as a source: the sessions in OpenCode's own database."""

from contextlib import closing
from time import sleep

from reactivex import Observable

from opencode_rx.events.times import Moment, to_millis
from opencode_rx.protocol.frames import Frame
from opencode_rx.sources.blocking import Batches, from_blocking
from opencode_rx.sources.database.connection import Database, StrPath, locate, machine_name
from opencode_rx.sources.database.playback import Playback, Progress
from opencode_rx.sources.trees import Share

_POLL = 0.2  # seconds


def from_history(
    path: StrPath | None = None,
    since: Moment | None = None,
    follow: bool = False,
    *,
    session: str | None = None,
    origin: str | None = None,
    progress: Progress | None = None,
) -> Observable[Frame]:
    """Returns the frames of the sessions in OpenCode's own database, of 1.x, 2.x or both.

    It needs no server, never writes, and is safe while OpenCode runs. Sessions come one tree at a
    time, the most recently active last.

        events = from_history(since=timedelta(days=7)).pipe(op.standard())
        await drain(events, sinks.Console())

    Args:
        path: The database or its folder. By default, the one that OpenCode uses on this machine.
        since: Leaves out the turns that ended before this time. The others are played whole.
        follow: Goes on with whatever OpenCode writes next, and never completes.
        session: Only this session and its subagents.
        origin: The `origin` of the events. By default, this machine's name.
        progress: Is called with the number of trees read and the number in all, on a worker thread.
    """
    file, start = locate(path), 0 if since is None else to_millis(since)
    name = machine_name() if origin is None else origin

    def batches() -> Batches:
        with closing(Database(file)) as database:
            yield from _batches(Playback(database, start, session, name, follow), progress, follow)

    return from_blocking(batches, endless=follow)


def from_share(
    share: Share,
    *,
    since: int,
    follow: bool = False,
    session: str | None = None,
    progress: Progress | None = None,
) -> Observable[Frame]:
    """Like `from_history`, with only one share of the session trees."""
    file, name = locate(), machine_name()

    def batches() -> Batches:
        with closing(Database(file)) as database:
            yield from _batches(Playback(database, since, session, name, follow, share), progress, follow)

    return from_blocking(batches, endless=follow)


def from_terminals(
    *, since: int, follow: bool = False, session: str | None = None, progress: Progress | None = None
) -> Observable[Frame]:
    """Like `from_history`, with only what the background service of 2.x knows nothing of."""
    file = locate()

    def batches() -> Batches:
        with closing(Database(file, unserved=True)) as database:
            with database.reading():
                start = max(since, database.copied_until() + 1)
            yield from _batches(Playback(database, start, session, machine_name(), follow), progress, follow)

    return from_blocking(batches, endless=follow)


def _batches(playback: Playback, progress: Progress | None, follow: bool) -> Batches:
    yield from playback.changes(progress)
    while follow:
        yield []  # here a subscriber that has left can stop us
        sleep(_POLL)
        yield from playback.changes()
