"""The requests that start work on 1.x, where each message carries its own agent, model and system prompt."""

from collections.abc import Mapping

from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.api.prompts import Prompts, given
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.replies import SessionReply
from opencode_rx.client.options import Options

Part = Mapping[str, object]


class V1Prompts(Prompts):
    async def create(self, options: Options) -> str:
        session = await self._http.send(SessionReply, "POST", "/session", given(title=options.title))
        return session.id

    async def held(self, session: str) -> Held:
        info = await self._http.read(SessionReply, session_path(session))
        if info.model is None:
            return Held(info.agent, None, info.grants)
        effort = None if info.model.variant == "default" else info.model.variant
        return Held(info.agent, info.model.name, info.grants, effort)

    async def arrange(self, session: str, plan: Plan) -> None:
        if plan.options.title and not plan.held.new:
            await self._http.request("PATCH", session_path(session), {"title": plan.options.title})

    async def prompt(self, session: str, prompt_id: str | None, text: str, plan: Plan) -> None:
        parts = [*map(_context, plan.options.context), {"type": "text", "text": text}, *_files(plan)]
        await self._start(session, prompt_id, parts, plan)

    async def follow_up(self, session: str, text: str, plan: Plan) -> None:
        await self._start(session, None, [_context(text)], plan)

    async def _start(self, session: str, prompt_id: str | None, parts: list[Part], plan: Plan) -> None:
        options = plan.options
        body = given(
            messageID=prompt_id,
            parts=parts,
            agent=plan.agent,
            model=_model(plan.model),
            variant=options.effort,
            system=options.system,
        )
        await self._http.request("POST", f"{session_path(session)}/prompt_async", body)

    async def command(self, session: str, prompt_id: str | None, arguments: str, plan: Plan) -> None:
        """The route takes neither context nor a system prompt, and answers only when the turn has ended."""
        options = plan.options
        before = [_context(text) for text in (options.system, *options.context) if text]
        if before:
            await self._add(session, before, Held(plan.agent, plan.model))
        body = given(
            messageID=prompt_id,
            agent=plan.agent,
            model=plan.model,
            variant=options.effort,
            parts=_files(plan),
        )
        body |= {"command": options.command, "arguments": arguments}
        await self._http.fetch("POST", f"{session_path(session)}/command", body, {}, within=None)

    async def steer(self, session: str, text: str, options: Options) -> None:
        await self._add(session, [{"type": "text", "text": text}], await self.held(session), options.system)

    async def add_context(self, session: str, text: str) -> None:
        await self._add(session, [_context(text)], await self.held(session))

    async def _add(self, session: str, parts: list[Part], held: Held, system: str | None = None) -> None:
        """Adds a message that starts no turn. A running turn goes on with that message's settings."""
        body = given(
            parts=parts,
            agent=held.agent,
            model=_model(held.model),
            variant=held.effort,
            system=system,
            noReply=True,
        )
        await self._http.request("POST", f"{session_path(session)}/message", body)


def _context(text: str) -> Part:
    return {"type": "text", "text": text, "synthetic": True}


def _files(plan: Plan) -> list[Part]:
    return [
        {"type": "file", "mime": file.mime, "url": file.url, "filename": file.name}
        for file in plan.attachments
    ]


def _model(name: str | None) -> dict[str, str] | None:
    if name is None:
        return None
    provider, _, id = name.partition("/")
    return {"providerID": provider, "modelID": id}
