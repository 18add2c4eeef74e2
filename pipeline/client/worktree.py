"""A git worktree for the length of an `async with`, and the saving of the work that is left in it.

OpenCode makes and removes the worktree. Its removal destroys uncommitted files and the commits that were made
there, and it has no route that commits. So we save the work with this machine's git, and leave the worktree
in place if we cannot.
"""

import asyncio
import logging
import os
import posixpath
import secrets
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import define

from opencode_rx.client.run.project import Project
from opencode_rx.errors import OptionError, ServerError

log = logging.getLogger(__name__)

_AUTHOR = ("-c", "user.name=opencode-rx", "-c", "user.email=opencode-rx@localhost")


@define
class Saved:
    """Where a worktree's work went. It is filled in when the worktree is left."""

    branch: str | None = None


class _UnsavedError(Exception):
    """Why a worktree's work cannot all be put on a branch."""


@asynccontextmanager
async def open_worktree(project: Project) -> AsyncIterator[tuple[Project, Saved]]:
    """Gives the project of a fresh worktree."""
    worktrees = project.client.worktrees
    checkout = await worktrees.checkout()
    name = f"rx-{secrets.token_hex(4)}"
    try:
        async with project.projects.git_lock:
            root = await worktrees.create(name)
    except ServerError as error:
        if error.status != 400:
            raise
        raise OptionError(
            f"A worktree needs a git repository with a commit. In {checkout.directory}, {error}"
        ) from error

    inside = posixpath.relpath(checkout.directory, checkout.root)
    tree = project.within(posixpath.normpath(posixpath.join(root, inside)))
    saved = Saved()
    try:
        yield tree, saved
    finally:
        with suppress(ServerError):  # if the server is gone, the work must be saved all the more
            for loaded in {tree, project.within(root)}:
                await loaded.release()
        try:
            async with project.projects.git_lock:
                saved.branch = await asyncio.to_thread(_save, root, checkout.root, f"opencode/{name}")
                await worktrees.remove(root)
        except (_UnsavedError, ServerError) as reason:
            log.warning("The worktree %s stays on the server's disk. %s", root, reason)


def _save(root: str, source: str, branch: str) -> str | None:
    """Puts all of a worktree's work on `branch`, and returns that name, or None if there is no work.

    It uses git's plumbing, which runs no hooks and asks for no signature. It ends on a detached HEAD,
    because 1.x deletes the branch that is checked out in a worktree that it removes.
    """
    if not Path(root, ".git").is_file():
        raise _UnsavedError("It is not on this machine, so we cannot check it for unsaved work.")
    _git(root, "add", "--all")
    for entry in _git(root, "ls-files", "--stage", "-z").split("\0"):
        path = entry.partition("\t")[2]
        if entry.startswith("160000") and Path(root, path, ".git").exists():
            raise _UnsavedError(f"It holds another repository, {path}, whose work a branch would not keep.")

    tip, files = _git(root, "rev-parse", "HEAD"), _git(root, "write-tree")
    if files != _git(root, "rev-parse", "HEAD^{tree}"):
        message = "Save the work that was left in a worktree"
        tip = _git(root, *_AUTHOR, "commit-tree", "--no-gpg-sign", "-p", tip, "-m", message, files)
    _git(root, "update-ref", "--no-deref", "HEAD", tip)

    base = _git(source, "rev-parse", "HEAD")  # in CI, it is often on no branch
    # 1.x starts the worktree on `branch`. If work there was left for another line, we keep both.
    if _git(root, "branch", "--list", branch):
        if _is_kept_elsewhere(root, branch, branch, base):
            _git(root, "update-ref", "-d", f"refs/heads/{branch}")
        elif _git(root, "rev-list", branch, "--not", tip):
            branch += "-2"
    if _is_kept_elsewhere(root, tip, branch, base):
        return None
    _git(root, "update-ref", f"refs/heads/{branch}", tip)
    return branch


def _is_kept_elsewhere(root: str, commit: str, branch: str, base: str) -> bool:
    """Tells whether a commit is part of `base`, of a tag, or of a branch other than `branch`."""
    others = (base, f"--exclude={branch}", "--branches", "--remotes", "--tags")
    return not _git(root, "rev-list", "--max-count=1", commit, "--not", *others)


def _git(root: str, *arguments: str) -> str:
    # In a git hook, variables such as GIT_DIR would point these commands at another checkout.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(["git", *arguments], cwd=root, env=env, capture_output=True, check=False)
    except OSError as error:
        raise _UnsavedError(f"Git did not run: {error}") from error
    if done.returncode:
        raise _UnsavedError(f"Git could not save its work: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).strip()
