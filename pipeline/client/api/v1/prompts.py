"""The requests that start work on 1.x, where each message carries its own agent, model and system prompt."""

from typing import Any

from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.api.prompts import Prompts
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.replies import SessionReply
from opencode_rx.client.options import Options


class V1Prompts(Prompts):
    async def create(self, options: Options) -> str:
        session = await self._http.send(
            SessionReply, "POST", "/session", {"title": options.title} if options.title else {}
        )
        return session.id

    async def held(self, session: str) -> Held:
        info = await self._http.read(SessionReply, session_path(session))
        return Held(info.agent, info.model.name if info.model else None, info.grants)

    async def arrange(self, session: str, plan: Plan) -> None:
        if plan.options.title and not plan.held.new:
            await self._http.request("PATCH", session_path(session), {"title": plan.options.title})

    async def prompt(self, session: str, prompt_id: str | None, text: str, plan: Plan) -> None:
        parts = [
            *map(_context, plan.options.context),
            {"type": "text", "text": text},
            *({"type": "file", "mime": f.mime, "url": f.url, "filename": f.name} for f in plan.attachments),
        ]
        body = _message(parts, plan.agent, plan.model, messageID=prompt_id, system=plan.options.system)
        await self._http.request("POST", f"{session_path(session)}/prompt_async", body)

    async def steer(self, session: str, text: str, options: Options) -> None:
        await self._add(session, {"type": "text", "text": text}, options.system)

    async def add_context(self, session: str, text: str) -> None:
        await self._add(session, _context(text), None)

    async def _add(self, session: str, part: dict[str, Any], system: str | None) -> None:
        """A running turn takes it up, with its agent, model and system prompt."""
        kept = await self.held(session)
        body = _message([part], kept.agent, kept.model, system=system, noReply=True)
        await self._http.request("POST", f"{session_path(session)}/message", body)


def _context(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text, "synthetic": True}


def _message(parts: list[Any], agent: str | None, model: str | None, **more: object) -> dict[str, Any]:
    provider, _, id = (model or "").partition("/")
    body = {
        "parts": parts,
        "agent": agent,
        "model": model and {"providerID": provider, "modelID": id},
        **more,
    }
    return {key: value for key, value in body.items() if value}
