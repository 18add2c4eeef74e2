"""A session's place in its tree: its parent, its subagents, and which tool call runs each of them."""

from collections.abc import Callable
from typing import Self

from opencode_rx.events.content import Scope
from opencode_rx.events.types import SubagentLinked, Title
from opencode_rx.protocol.tracker.call import Call, Task
from opencode_rx.protocol.tracker.outlet import Outlet
from opencode_rx.protocol.tracker.work import Work
from opencode_rx.rx.stage import Routes

_DEPTH_LIMIT = 100  # a session below this counts as a root, because we recurse over trees


class Node(Outlet):
    """The part of a session that concerns its relatives. Dicts with no values serve as ordered sets."""

    __slots__ = (
        "_background", "_background_shells", "_find", "_has_finished_task", "_is_pinned", "_is_working",
        "_title_is_told", "_unlinked", "brief", "directory", "id", "parent", "project_root", "running",
        "title", "work",
    )  # fmt: skip

    def __init__(self, id: str, origin: str, out: Routes, find: Callable[[str], Self]) -> None:
        super().__init__(Scope(id, id, None, origin), out)
        self.id = id
        self.title: str | None = None
        self.directory: str | None = None
        self.project_root: str | None = None  # what the paths of changed files are relative to
        self.brief = ""  # a child's latest prompt
        self.work = Work(self)
        self.parent: Self | None = None
        self.running: dict[str, Self] = {}  # the children that are in mid-turn for us
        self._find = find
        self._is_pinned = False
        self._title_is_told = False
        self._is_working = False
        self._has_finished_task = False
        self._unlinked: dict[Self, None] = {}  # the children that no call has claimed yet
        self._background: dict[Self, str] = {}  # the children that have yet to report, with their calls' ids
        self._background_shells: dict[str, str] = {}  # the same for shells, by their ids

    def pin(self) -> None:
        """Treats the session as a root from now on, whatever parent it has."""
        self._is_pinned = True

    def describe(
        self,
        parent_id: str | None,
        title: str | None,
        directory: str | None = None,
        *,
        quietly: bool = False,
        as_of: int | None = None,
    ) -> None:
        """Takes what the server says about the session. A root's new title is emitted, unless `quietly`."""
        self.directory = directory or self.directory
        if parent_id and not self.parent and not self._is_pinned:
            self._join(self._find(parent_id))
        if title and title != self.title:
            self.title = title
            if not quietly:
                self._tell_title(as_of)

    def _tell_title(self, as_of: int | None = None) -> None:
        self._title_is_told = True
        if self.title and not self.parent:
            self.emit(Title(self.scope, self.time, self.title, as_of))

    def locate(self, directory: str | None, git_root: str | None = None) -> None:
        """Notes where the session works."""
        self.directory = directory or self.directory
        self.project_root = git_root or self.directory

    def briefed(self, text: str) -> None:
        """Notes a child's latest prompt, by which `look_for_child` can match it to its call."""
        if self.parent:
            self.brief = text

    def lineage(self) -> list[Self]:
        """The session, its parent, and so on up to the root."""
        line = [self]
        while parent := line[-1].parent:
            line.append(parent)
        return line

    def foreground(self) -> list[Self]:
        """The children that the session's turn waits for."""
        return [child for child in self.running.values() if child not in self._background]

    def link(self, call: Call, child_id: str | None) -> None:
        """Notes that `call` runs this child, whose events then carry the call's id."""
        task = call.task
        if not child_id or not task or call.child_id or call.done:
            return
        child = self._find(child_id)
        child.describe(self.id, None)
        if child.parent is not self:
            return
        call.child_id = child_id
        self._delegate(child, call.id, task)
        if task.background:
            self.detach(call)

    def _delegate(self, child: Self, task_id: str, task: Task) -> None:
        agent, description = task.agent, task.description
        self.emit(
            SubagentLinked(self.scope, self.time, task_id, child.id, agent, description, task.background)
        )
        child._assign(self, task_id)

    def detach(self, call: Call) -> None:
        """Notes that the call's child or shell runs on in the background, and will wake the session."""
        if call.child_id:
            self._background[self._find(call.child_id)] = call.id
        elif call.shell_id:
            self._background_shells[call.shell_id] = call.id

    def look_for_child(self, call: Call) -> None:
        """Links a call by its prompt, if the link was never sent or fell into a gap.

        Only a match counts that has no rival, among either the children or the calls.
        """
        if not call.task or call.child_id:
            return
        fitting = [child for child in self._unlinked if child._fits(call)]
        if len(fitting) == 1 and sum(map(fitting[0]._fits, self.work.calls.values())) == 1:
            self.link(call, fitting[0].id)

    def _fits(self, call: Call) -> bool:
        task = call.task
        if not task or call.child_id:
            return False
        if task.resumes == self.id:
            return True
        has_its_title = not self.title or self.title.startswith(task.description or "")
        return has_its_title and bool(task.prompt) and f"\n{self.brief}".endswith(f"\n{task.prompt}")

    def _join(self, parent: Self) -> None:
        """Makes the session a child, unless it is in a turn that it began as a root.

        A stream that starts inside a subagent's work names the parent only later. That turn's start has gone
        out as a root's by then, so it must also end as one, with a result of its own.
        """
        line = parent.lineage()
        if self._is_working or self in line or len(line) >= _DEPTH_LIMIT:
            return
        self.parent = parent
        self.scope = Scope(self.id, parent.scope.root_session_id, None, self.scope.origin)
        parent._unlinked[self] = None

    def _assign(self, parent: Self, task_id: str | None) -> None:
        """Stamps the child's events with the call that runs it. None says that the call is not known yet."""
        self.scope = Scope(self.id, self.scope.root_session_id, task_id, self.scope.origin)
        if self._is_working or self not in parent._unlinked:  # otherwise the link comes after the work
            self._has_finished_task = False
        if task_id:
            parent._unlinked.pop(self, None)
        else:
            parent._unlinked[self] = None

    def _start_work(self: Self) -> None:
        """Makes the parent wait for the turn that begins, unless someone prompted the child directly."""
        self._is_working = True
        parent = self.parent
        if not parent:
            return
        may_be_resumed = any(call.task and not call.child_id for call in parent.work.calls.values())
        if self._has_finished_task and may_be_resumed:
            self._assign(parent, None)
        if not self._has_finished_task or self in parent._unlinked:
            parent.running[self.id] = self

    def _stop_work(self) -> None:
        self._is_working, self._has_finished_task = False, True
        self._unlinked.clear()

    def _forget_reported_children(self) -> None:
        """A background child that has finished reports with the next message that its parent gets."""
        for child in [child for child in self._background if child._has_finished_task]:
            del self._background[child]
