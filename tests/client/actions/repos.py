"""Small git repositories for the tests of changes, undo and worktrees."""

import subprocess

from opencode_rx.testing import Step, tools

FILES = {"a.txt": "one\n", "b.txt": "bee\n", "sub/c.txt": "sea\n", ".gitignore": "*.log\n"}


def git(directory, *arguments, input=None):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(
        command, cwd=directory, input=input, capture_output=True, text=True, check=True
    ).stdout


def make(directory):
    (directory / "sub").mkdir(parents=True)
    for name, text in FILES.items():
        (directory / name).write_text(text)
    git(directory, "init", "-b", "main")
    git(directory, "add", ".")
    git(directory, "commit", "-m", f"Start in {directory}")  # OpenCode tells projects by their first commit
    return directory


def with_command(directory):
    """Makes a repository whose command `fix` hands its arguments to a subagent."""
    command = make(directory) / ".opencode/commands/fix.md"
    command.parent.mkdir(parents=True)
    command.write_text("---\nagent: general\nsubtask: true\n---\n$ARGUMENTS")
    return directory


def files(directory):
    found = (path for path in directory.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(directory)): path.read_text(errors="replace") for path in found}


def shell(model, *commands):
    """A prompt that runs each command in a step of its own."""
    return model.script(*(Step("", tools.shell(command)) for command in commands), "Done.")
