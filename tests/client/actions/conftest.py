import pytest

from tests.client.actions import repos


@pytest.fixture(scope="session")
def _repos(tmp_path_factory):
    """One for each version, since each new directory costs 1.x a second and 40 MB."""
    return {major: repos.make(tmp_path_factory.mktemp("repo")) for major in (1, 2)}


@pytest.fixture
def repo(_repos, major):
    """A git repository with `repos.FILES` committed, and nothing else in it."""
    directory = _repos[major]
    repos.git(directory, "checkout", "--force", "main")
    repos.git(directory, "clean", "-ffdx")
    return directory


@pytest.fixture
def server(opencode, repo):
    return opencode.server.within(repo)
