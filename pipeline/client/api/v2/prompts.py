"""The requests that start work on 2.x, where the session holds the agent, model and instructions."""

from opencode_rx.client.api.http import segment
from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.api.prompts import Prompts
from opencode_rx.client.api.v2.http import data, session_path
from opencode_rx.client.api.v2.replies import SessionReply
from opencode_rx.client.options import Options


class V2Prompts(Prompts):
    async def create(self, options: Options) -> str:
        body = {
            "title": options.title,
            "location": self._http.directory and {"directory": self._http.directory},
        }
        given = {key: value for key, value in body.items() if value}
        return (await data(self._http, SessionReply, "/api/session", given, method="POST")).id

    async def held(self, session: str) -> Held:
        info = await data(self._http, SessionReply, session_path(session))
        return Held(info.agent, info.model.name if info.model else None, info.grants)

    async def arrange(self, session: str, plan: Plan) -> None:
        path, options, kept = session_path(session), plan.options, plan.held
        entry = f"/api/experimental/session/{segment(session)}/instructions/entries/opencode-rx"
        if options.title and not kept.new:
            await self._http.request("PATCH", path, {"title": options.title})
        if plan.agent != kept.agent:
            await self._http.request("POST", f"{path}/agent", {"agent": plan.agent})
        if plan.model and plan.model != kept.model:
            provider, _, id = plan.model.partition("/")
            await self._http.request("POST", f"{path}/model", {"model": {"providerID": provider, "id": id}})
        if options.system:
            await self._http.request("PUT", entry, {"value": options.system})
        elif not kept.new:
            await self._http.request("DELETE", entry)

    async def prompt(self, session: str, prompt_id: str | None, text: str, plan: Plan) -> None:
        for index, context in enumerate(plan.options.context):  # with an id, a second try adds nothing
            await self._admit(
                session, "synthetic", context, id=prompt_id and f"{prompt_id}c{index}", resume=False
            )
        files = [{"uri": file.url, "name": file.name} for file in plan.attachments]
        await self._admit(session, "prompt", text, id=prompt_id, files=files or None)

    async def steer(self, session: str, text: str, options: Options) -> None:
        await self._admit(session, "prompt", text, delivery="steer", resume=False)

    async def add_context(self, session: str, text: str) -> None:
        await self._admit(session, "synthetic", text, resume=False)

    async def _admit(self, session: str, kind: str, text: str, **more: object) -> None:
        body = {"text": text, **{key: value for key, value in more.items() if value is not None}}
        await self._http.request("POST", f"{session_path(session)}/{kind}", body)
