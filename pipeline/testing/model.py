"""An OpenAI-compatible model that plays scripts, so that the real OpenCode runs with no key."""

import re
import secrets
import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, Self

from aiohttp import web
from attrs import Factory, define

from opencode_rx.errors import OptionError
from opencode_rx.events.usage import Usage
from opencode_rx.testing import completion, provider
from opencode_rx.testing.calls import SUMMARY, Purpose, Reply, Request
from opencode_rx.testing.steps import Refusal, Step, Tokens

ScriptLine = str | Step | Callable[[Request], str | Step]
_MARKER = re.compile(r"\[\[([\w.-]+)\]\]")


@define
class _Progress:
    """How far one session is in its script. Its messages cannot tell us, since a compaction rewrites them."""

    script: Sequence[ScriptLine] = ()
    index: int = 0
    attempts: int = 0
    markers: list[str] = Factory(list)
    compacted: bool = False

    def follow(self, request: Request, scripts: dict[str, Sequence[ScriptLine]]) -> None:
        """Starts the script of a marker that is new to the session, or is in the newest message."""
        markers = [name for name in _MARKER.findall("\n".join(request.texts("user"))) if name in scripts]
        is_new = markers and (markers != self.markers or f"[[{markers[-1]}]]" in request.prompt)
        self.markers = markers
        if not is_new:
            return
        script = scripts[markers[-1]]
        # A retry of the first step repeats the marker, and a compaction may quote it. Neither starts anew.
        if script is not self.script or (self.index and not self.compacted):
            self.script, self.index, self.attempts = script, 0, 0

    def advance(self) -> None:
        self.index, self.attempts, self.compacted = self.index + 1, 0, False


class ScriptedModel:
    """A model that answers from scripts. It listens on loopback inside `async with`.

    Example:
        async with ScriptedModel() as model, oc.launch(config=model.config) as server:
            result = await server.run(model.script("Hello."))
    """

    def __init__(self) -> None:
        self._scripts: dict[str, Sequence[ScriptLine]] = {}
        self._progress: dict[tuple[str | None, Purpose], _Progress] = defaultdict(_Progress)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self.reset()

    def reset(self) -> None:
        """Forgets the calls so far and restores the stock answers, for the next test."""
        self.requests: list[Request] = []
        self.ledger: list[Reply] = []  # refused requests have no entry
        self.unscripted: ScriptLine = "This is a scripted reply."
        self.title: ScriptLine = Step("Scripted title", usage=Tokens(500, 5))
        self.compaction: ScriptLine = Step(SUMMARY, usage=Tokens(2000, 100))

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=1024).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def script(self, *steps: ScriptLine, name: str | None = None) -> str:
        """Adds a script and returns its marker, `[[name]]`. A prompt that holds the marker plays it."""
        name = name or f"script-{secrets.token_hex(4)}"
        if not _MARKER.fullmatch(marker := f"[[{name}]]"):
            raise OptionError(f"A script's name has only letters, digits, '_', '.' and '-', unlike {name!r}.")
        self._scripts[name] = list(steps)
        return marker

    def config(self, major: int) -> dict[str, Any]:
        """Returns the configuration that makes this the model of an OpenCode of that major version."""
        return provider.config(self.url, major)

    def spent(self, *purposes: Purpose) -> Usage:
        """Returns the sum over the finished calls: all, or those with one of `purposes`."""
        replies = (r for r in self.ledger if r.finished and (not purposes or r.request.purpose in purposes))
        return Usage.total(reply.usage for reply in replies)

    def _next(self, request: Request) -> tuple[Step, _Progress]:
        purpose = request.purpose
        progress = self._progress[request.session_id, purpose]
        if purpose == "step":
            progress.follow(request, self._scripts)
            line = (
                progress.script[progress.index] if progress.index < len(progress.script) else self.unscripted
            )
        elif purpose == "compaction":
            line, self._progress[request.session_id, "step"].compacted = self.compaction, True
        else:
            line = self.title
        progress.attempts += 1
        try:
            step = line(request) if callable(line) else line
        except Exception as error:  # OpenCode would retry a 500 for minutes
            step = Step(fail=Refusal(400, f"The script raised {error!r}"))
        return Step(step) if isinstance(step, str) else step, progress

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        request = Request(await http.json(), http.headers)
        self.requests.append(request)
        step, progress = self._next(request)
        if step.fail and (step.fail.times is None or progress.attempts <= step.fail.times):
            return _refuse(step.fail)
        reply = Reply(request)
        self.ledger.append(reply)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        response.force_close()
        dropped = False
        try:
            with suppress(ConnectionError):
                await response.prepare(http)
                async with aclosing(completion.stream(step, reply, progress.attempts)) as events:
                    async for event in events:
                        await response.write(event)
                dropped = not reply.finished
                if dropped and http.transport:
                    http.transport.close()
        finally:
            if not dropped:  # OpenCode asks again after a drop, but not after it hung up itself
                progress.advance()
        return response


def _refuse(refusal: Refusal) -> web.Response:
    body = {"error": {"message": refusal.message, "code": refusal.code}}
    response = web.json_response(body, status=refusal.status, headers={"retry-after-ms": "50"})
    response.force_close()
    return response
