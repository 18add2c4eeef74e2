"""Every error that the library raises. A message names the cause and what to do about it."""

from collections.abc import Iterable


class Error(Exception):
    """The root of all our errors."""


class OptionError(Error, ValueError):
    """The caller asked for something that is invalid, or that this server cannot honour."""


class FormatError(Error, ValueError):
    """Some input is not what it should be: a file that is no recording, JSON that is no event."""


class LaunchError(Error):
    """OpenCode is missing or did not start."""


class ServerError(Error):
    """OpenCode could not be reached (`status` is None), or refused a request."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AuthError(ServerError):
    """OpenCode refused our password (401), or the connection was forbidden (403). It is never retried."""


class RevertError(Error):
    """A revert was refused, and nothing was changed. `files` are those whose later edits it would lose."""

    def __init__(self, message: str, files: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.files = tuple(files)


class SlowConsumerError(Error):
    """A consumer of a live source fell further behind than its buffer allows."""


class StoreError(Error):
    """A store could not be opened, or could not do what was asked."""


class ConflictError(StoreError):
    """A write was refused, whole: the record changed, the fence is stale or the stream has ended."""


class MarksError(ConflictError):
    """An append was refused, whole, because some of its marks were not as expected.

    `found` has the actual value of each mark that differed. An absent mark is the empty string.
    """

    def __init__(self, message: str, found: dict[str, str]) -> None:
        super().__init__(message)
        self.found = found


class CursorError(StoreError):
    """A stream no longer holds the events after this cursor, or never reached it."""


class WebhookError(Error):
    """A webhook could not be reached (`status` is None), or did not take a batch of events."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class SinkError(Error):
    """Sinks failed during `drain`. `failures` pairs each with its exception."""

    def __init__(self, failures: list[tuple[object, BaseException]]) -> None:
        causes = [(getattr(sink, "__name__", type(sink).__name__), why) for sink, why in failures]
        super().__init__(
            "; ".join(f"The sink {name} failed: {str(why) or repr(why)}" for name, why in causes)
        )
        self.failures = failures
