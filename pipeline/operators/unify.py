"""The operator that turns frames into events. The mapping itself is in `opencode_rx.protocol`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from reactivex import Observable

from opencode_rx.events.types import Event
from opencode_rx.protocol.frames import Frame, FrameSource
from opencode_rx.protocol.tracker.sessions import Tracker
from opencode_rx.rx.stage import Handler, Operator, Routes, Stage, operator


def unify() -> Operator[Frame, Event]:
    """Turns frames of either version, from any number of servers, into events.

    Servers are kept apart by each frame's `origin`. When the source ends, turns that are still open fail.
    """
    return unify_then()


def unify_then(*stages: Callable[[Routes], Stage]) -> Operator[Frame, Event]:
    """Returns an operator of `Unify` and these stages, which reads its source in the cheapest form."""

    def apply(source: Observable[Frame]) -> Observable[Event]:
        if isinstance(source, FrameSource):
            return source.batches.pipe(operator(partial(UnifyBatches, source.origin), *stages))
        return source.pipe(operator(Unify, *stages))

    return apply


class Unify(Stage):
    """Keeps a tracker for each server, and reports each frame to its session there."""

    def __init__(self, out: Routes) -> None:
        super().__init__(out)
        self._trackers: dict[str, Tracker] = {}

    def entrance(self) -> Handler:
        return self._take  # it takes items of any type, so they need no routing

    def _take(self, frame: Any) -> None:
        try:
            body = frame.body
            session = self._trackers[frame.origin].by_id[body.session_id]
        except (KeyError, AttributeError):
            self._take_unusual(frame)
            return
        if frame.time:
            session.time = frame.time
        body.apply(session)

    def _take_unusual(self, item: object) -> None:
        """Takes the first frame of a session, a frame that names none, or an item that is not a frame."""
        if not isinstance(item, Frame):
            self.emit(item)
            return
        if item.origin not in self._trackers:
            self._trackers[item.origin] = Tracker(item.origin, self.out)
        tracker = self._trackers[item.origin]
        if item.body.session_id is None:
            item.body.apply_to_all(tracker)
        else:
            tracker.session(item.body.session_id)
            self._take(item)

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.close()


class UnifyBatches(Stage):
    """`Unify` for lists of one server's frames, which saves two calls for each frame."""

    def __init__(self, origin: str, out: Routes) -> None:
        super().__init__(out)
        self._tracker = Tracker(origin, out)

    def entrance(self) -> Handler:
        return self._take

    def _take(self, frames: list[Frame]) -> None:
        tracker = self._tracker
        sessions = tracker.by_id
        for frame in frames:
            body = frame.body
            id = body.session_id
            if id is None:
                body.apply_to_all(tracker)
                continue
            session = sessions.get(id) or tracker.session(id)
            if frame.time:
                session.time = frame.time
            body.apply(session)

    def close(self) -> None:
        self._tracker.close()
