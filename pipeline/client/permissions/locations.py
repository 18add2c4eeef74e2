"""The ways to spell the files that a rule's pattern names. A server compares paths as text."""

import os
import posixpath
import re

from attrs import frozen

from opencode_rx.errors import OptionError


@frozen
class ProjectFolder:
    """A project's directory, which may be reached through a symbolic link."""

    directory: str  # as the server spells it
    given: str  # as the caller spells it
    local: bool  # whether the server sees our file system, so that we can follow its links

    def spellings(self, pattern: str) -> list[str]:
        """Returns `pattern` as absolute patterns: as it is written, and with its links resolved."""
        written = posixpath.normpath(posixpath.join(self.directory, posixpath.expanduser(pattern)))
        if pattern.endswith("/"):
            written = posixpath.join(written, "*")
        found = [written, _moved(written, self.given, self.directory)]
        if self.local:
            real = _resolved(written)
            found += [real, _moved(real, os.path.realpath(self.directory), self.directory)]
        return list(dict.fromkeys(found))

    def files(self, pattern: str) -> list[str]:
        """Returns the `spellings` of a pattern for files, which a server matches by their relative paths."""
        found = self.spellings(pattern)
        if any(self.directory.startswith(_fixed(path)) for path in found):  # no relative path would match
            raise OptionError(f"The pattern {pattern!r} takes in the whole directory. Write '*' for that.")
        return found


def _fixed(pattern: str) -> str:
    """Returns what comes before the first wildcard."""
    return re.split(r"[*?]", pattern)[0]


def _resolved(pattern: str) -> str:
    fixed = _fixed(pattern)
    if fixed == pattern:
        return os.path.realpath(pattern)
    folder = fixed[: fixed.rindex("/") + 1]
    return posixpath.join(os.path.realpath(folder), pattern.removeprefix(folder))


def _moved(path: str, old: str, new: str) -> str:
    """Returns `path` under the folder `new`, if it is under `old`."""
    inside = posixpath.join(posixpath.normpath(old), "")
    return posixpath.join(new, path.removeprefix(inside)) if path.startswith(inside) else path
