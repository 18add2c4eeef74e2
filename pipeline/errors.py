"""Every error that the library raises. A message names the cause and what to do about it."""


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
    """OpenCode refused our credentials. Never retried."""


class SlowConsumerError(Error):
    """A consumer of a live source fell further behind than its buffer allows."""
