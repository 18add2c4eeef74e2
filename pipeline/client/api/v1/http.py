"""How a request to 1.x names its directory and its session."""

from attrs import frozen
from yarl import URL

from opencode_rx.client.api.http import Http, session_segment


@frozen
class V1Http(Http):
    @property
    def place(self) -> dict[str, str]:
        """1.x decodes the directory twice, so a name such as `a%20b` needs its `%` encoded once more."""
        return {"directory": self.directory.replace("%", "%25")} if self.directory else {}

    def address(self, method: str, path: str) -> URL:
        """Keeps a request about a session in our directory, where that matters.

        Before it routes a request, 1.x looks for a session's id in the raw path, and moves the request to
        that session's directory. It decodes that name too, so it would work in `a b` in place of `a%20b`. It
        also loads the directory, at some 40 MB, even to read a message. With its underscore percent-encoded,
        the id means the same to the route, and the request stays in the directory that we name.
        """
        url = super().address(method, path)
        if method == "GET" or "%" in (self.directory or ""):
            return URL(str(url).replace("/session/ses_", "/session/ses%5F", 1), encoded=True)
        return url


def session_path(session: str) -> str:
    """Returns the path of a session's routes."""
    return f"/session/{session_segment(session)}"
