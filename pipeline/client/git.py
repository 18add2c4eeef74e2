"""Runs this machine's git, for what OpenCode has no route for."""

import os
import subprocess

from opencode_rx.errors import Error


class GitError(Error):
    """Git did not run, or it failed."""


def git(directory: str, *arguments: str) -> str:
    """Runs git in `directory`, and returns what it prints, without the last newline."""
    return os.fsdecode(git_bytes(directory, *arguments)).removesuffix("\n")


def git_bytes(directory: str, *arguments: str) -> bytes:
    """Runs git in `directory`, and returns exactly what it prints."""
    # In a git hook, variables such as GIT_DIR would point these commands at another checkout.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(["git", *arguments], cwd=directory, env=env, capture_output=True, check=False)
    except OSError as error:
        raise GitError(f"Git did not run: {error}") from error
    if done.returncode:
        raise GitError(f"Git failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def listed(output: bytes) -> list[str]:
    """Splits what git prints with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def ignored(directory: str, *options: str) -> list[str]:
    """Lists the files in `directory` that git ignores. `options` are those of `git ls-files`."""
    command = "ls-files", "-z", "--others", "--ignored", "--exclude-standard"
    return listed(git_bytes(directory, *command, *options))
