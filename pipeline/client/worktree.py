"""A git worktree for the length of an `async with`, and the saving of the work that is left in it.

OpenCode makes and removes the worktree. Its removal destroys uncommitted files and the commits that were made
there, and it has no route that commits. So we save the work with this machine's git, and leave the worktree
in place if we cannot.
"""

import asyncio
import logging
import posixpath
import secrets
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath

from attrs import define

from opencode_rx.client.git import GitError, git, ignored
from opencode_rx.client.run.background import stop_background
from opencode_rx.client.run.project import Project
from opencode_rx.errors import OptionError, ServerError

log = logging.getLogger(__name__)

_AUTHOR = ("-c", "user.name=opencode-rx", "-c", "user.email=opencode-rx@localhost")

# Ignored folders that tools fill, and can fill again. Others say so themselves, with one of the marks.
_CACHES = {"node_modules", "__pycache__"}
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")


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
    branch, saved = f"opencode/{name}", Saved()
    try:
        with suppress(GitError):  # the worktree may be on another machine
            await asyncio.to_thread(_start_on, branch, root)
        yield tree, saved
    finally:
        with suppress(ServerError):  # if the server is gone, the work must be saved all the more
            for loaded in {tree, project.within(root)}:
                await _stop_work(loaded, root)
                await loaded.release()
        try:
            async with project.projects.git_lock:
                saved.branch = await asyncio.to_thread(_save, root, checkout.root, branch)
                await asyncio.to_thread(_move_ignored_files, root)
                await worktrees.remove(root)
        except (_UnsavedError, GitError, OSError, ServerError) as reason:
            log.warning("The worktree %s stays on the server's disk. %s", root, reason)


def _start_on(branch: str, root: str) -> None:
    """Puts a new worktree on `branch`, as 1.x does. On none, a checkout would strand the commits there."""
    git(root, "update-ref", f"refs/heads/{branch}", "HEAD")
    git(root, "symbolic-ref", "HEAD", f"refs/heads/{branch}")


async def _stop_work(project: Project, root: str) -> None:
    """Stops the turns and background commands in a worktree, whoever began them, lest they write too late."""
    client = project.client
    for session in {*await client.busy(), *(await client.shells()).values()}:
        info = await client.info(session)
        if info and PurePosixPath(info.directory or "").is_relative_to(root):
            await stop_background(client, session, expected=True)


def _save(root: str, source: str, branch: str) -> str | None:
    """Puts all of a worktree's work on `branch`, and returns that name, or None if there is no work.

    It uses git's plumbing, which runs no commit hooks and asks for no signature. It ends on a detached HEAD,
    because 1.x deletes the branch that is checked out in a worktree that it removes.
    """
    if not Path(root, ".git").is_file():
        raise _UnsavedError("It is not on this machine, so we cannot check it for unsaved work.")
    git(root, "add", "--all")
    for entry in git(root, "ls-files", "--stage", "-z").split("\0"):
        path = entry.partition("\t")[2]
        if entry.startswith("160000") and Path(root, path, ".git").exists():
            raise _UnsavedError(f"It holds another repository, {path}, whose work a branch would not keep.")

    tip, files = git(root, "rev-parse", "HEAD"), git(root, "write-tree")
    if files != git(root, "rev-parse", "HEAD^{tree}"):
        # Without the name, equal work saved in the same second would be one commit, on one of the branches.
        message = f"Save the work that was left on {branch}"
        tip = git(root, *_AUTHOR, "commit-tree", "--no-gpg-sign", "-p", tip, "-m", message, files)
    git(root, "update-ref", "--no-deref", "HEAD", tip)

    base = git(source, "rev-parse", "HEAD")  # in CI, it is often on no branch
    saved_on = None
    if git(root, "branch", "--list", branch):
        if _is_kept_elsewhere(root, branch, branch, base):
            git(root, "update-ref", "-d", f"refs/heads/{branch}")
        elif git(root, "rev-list", branch, "--not", tip):  # the worktree has left commits behind there
            saved_on, branch = branch, f"{branch}-2"
    if _is_kept_elsewhere(root, tip, branch, base):
        return saved_on
    git(root, "update-ref", f"refs/heads/{branch}", tip)
    return branch


def _is_kept_elsewhere(root: str, commit: str, branch: str, base: str) -> bool:
    """Tells whether a commit is part of `base`, of a tag, or of a branch other than `branch`."""
    others = (base, f"--exclude={branch}", "--branches", "--remotes", "--tags")
    return not git(root, "rev-list", "--max-count=1", commit, "--not", *others)


def _move_ignored_files(root: str) -> None:
    """Moves the files that git ignores, apart from caches, into the repository's `.git` folder.

    They are in no result, and do not belong on a branch, which may be pushed: `.env` is such a file.
    """
    listed = {Path(root, path) for path in ignored(root, "--directory")}
    outermost = [path for path in listed if listed.isdisjoint(path.parents)]
    files = [file for path in outermost for file in _apart_from_caches(path)]
    if not files:
        return
    folder = Path(root, git(root, "rev-parse", "--git-common-dir"), "opencode-rx", Path(root).name)
    for file in files:
        target = folder / file.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, target)
    log.info("The files that git ignores in the worktree %s are now in %s.", root, folder)


def _apart_from_caches(path: Path) -> Iterator[Path]:
    """Yields the file at `path`, or the files in that folder that are in no cache."""
    if path.is_symlink() or not path.is_dir():
        yield path
    elif path.name not in _CACHES and not any((path / mark).exists() for mark in _CACHE_MARKS):
        for inner in path.iterdir():
            yield from _apart_from_caches(inner)
