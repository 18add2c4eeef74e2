"""A run that has an `output_type`: checks its answer, and joins the turns that it took into one."""

from attrs import evolve

from opencode_rx.client.functions import answers
from opencode_rx.client.functions.shapes import Shape, to_json
from opencode_rx.events.content import Failure, FileChange
from opencode_rx.events.types import Result

CORRECTIONS = 2  # how often a wrong answer goes back to the model


class TypedAnswer:
    """A correction is a new turn on OpenCode. To the caller, the run is still one turn with one result."""

    def __init__(self, shape: Shape) -> None:
        self.earlier: Result | None = None  # the sum of the turns whose answers were sent back
        self._shape = shape
        self._corrections = 0

    def check(self, result: Result) -> Result:
        """Returns a completed result with its `value`, or as failed if its answer does not fit."""
        if result.status != "completed":
            return result
        try:
            return evolve(result, value=to_json(answers.read_answer(result.output, self._shape)))
        except Exception as fault:  # a validator of the user's own may raise anything
            failure = Failure(answers.INVALID, f"The answer is not what was asked for: {fault!s:.2000}")
            return evolve(result, status="failed", error=failure)

    def correction(self, checked: Result) -> str | None:
        """Returns the prompt that sends a wrong answer back, or None if the result is to stand."""
        if not (checked.error and checked.error.kind == answers.INVALID and self._corrections < CORRECTIONS):
            return None
        self._corrections += 1
        self.earlier = self.with_earlier(checked)
        return answers.correction(checked.error.message)

    def with_earlier(self, last: Result) -> Result:
        """Returns `last` with the spend, time and changes of the turns before it."""
        first = self.earlier
        if first is None:
            return last
        timed = first.duration_ms is not None and last.duration_ms is not None
        return evolve(
            last,
            turn_id=first.turn_id,
            usage=first.usage + last.usage,
            duration_ms=(first.duration_ms or 0) + (last.duration_ms or 0) if timed else None,
            changes=_all_changes(first.changes, last.changes),
        )


def _all_changes(
    first: tuple[FileChange, ...] | None, second: tuple[FileChange, ...] | None
) -> tuple[FileChange, ...] | None:
    if not (first and second):
        return first or second
    by_path = {change.path: change for change in first}
    for change in second:
        earlier = by_path.pop(change.path, None)
        if earlier is None:
            by_path[change.path] = change
        elif (earlier.status, change.status) != ("added", "deleted"):
            by_path[change.path] = _both(earlier, change)
    return tuple(by_path.values())


def _both(first: FileChange, second: FileChange) -> FileChange:
    """Joins two changes to one file. Their patches apply one after the other, but the counts do not add."""
    status = second.status
    if status != "deleted":
        status = "added" if first.status == "added" else "modified"
    patch = first.patch + second.patch if first.patch and second.patch else None
    return FileChange(first.path, status, patch=patch)
