"""What a user gets from `pip install`, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.programs import CHECKOUT, execute

PACKAGES = {"pipeline": "opencode_rx", "stores": "opencode_rx/stores", "sinks": "opencode_rx/sinks"}

pytestmark = [pytest.mark.registry, pytest.mark.timeout(900)]  # pip may have to download every dependency


def call(*command, **how):
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sources(folder):
    return filter(None, call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=folder).split("\0"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as one commit, without what an earlier build left in the checkout."""
    copy = tmp_path_factory.mktemp("repository")
    for name in sources(CHECKOUT):
        if (CHECKOUT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        call(*git, *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


def test_the_wheel_has_every_module_and_data_file_and_nothing_else(repository, wheel):
    paths = (name.partition("/") for name in sources(repository))
    expected = {f"{PACKAGES[top]}/{rest}" for top, _, rest in paths if top in PACKAGES}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize(("source", "major"), [("wheel", 1), ("git_url", 2)])
async def test_a_fresh_install_runs_the_demo(source, binary, request, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    call(*pip, "install", "--no-compile", request.getfixturevalue(source))
    env = {"PATH": os.pathsep.join([str(Path(binary).parent), os.defpath]), "LANG": "C.UTF-8"}
    done = await execute(programs / "opencode-rx", "demo", cwd=tmp_path, env=env)
    assert (done.status, done.err) == (0, "")
    assert "✓ completed" in done.out.splitlines()[-1]
