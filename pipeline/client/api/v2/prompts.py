"""The requests that start work on 2.x, where the session holds the agent, model and instructions."""

from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.api.prompts import Prompts, given
from opencode_rx.client.api.v2.http import data, experimental_path, session_path
from opencode_rx.client.api.v2.replies import SessionReply
from opencode_rx.client.options import Options

OF_NEXT_PROMPT = {"opencode-rx": "context"}  # marks a run's `context`, so that a revert drops it too


class V2Prompts(Prompts):
    async def create(self, options: Options) -> str:
        body = given(title=options.title, location=given(directory=self._http.directory) or None)
        return (await data(self._http, SessionReply, "/api/session", body, method="POST")).id

    async def held(self, session: str) -> Held:
        info = await data(self._http, SessionReply, session_path(session))
        if info.model is None:
            return Held(info.agent, None, info.grants)
        effort = None if info.model.variant == "default" else info.model.variant
        return Held(info.agent, info.model.name, info.grants, effort)

    async def arrange(self, session: str, plan: Plan) -> None:
        path, options, held = session_path(session), plan.options, plan.held
        if options.title and not held.new:
            await self._http.request("PATCH", path, {"title": options.title})
        if plan.agent != held.agent:
            await self._http.request("POST", f"{path}/agent", {"agent": plan.agent})

        model = plan.model or held.model
        if model and (model, options.effort) != (held.model, held.effort):
            provider, _, id = model.partition("/")
            chosen = given(providerID=provider, id=id, variant=options.effort)
            await self._http.request("POST", f"{path}/model", {"model": chosen})

        entry = f"{experimental_path(session)}/instructions/entries/opencode-rx"
        if options.system:
            await self._http.request("PUT", entry, {"value": options.system})
        elif not held.new:
            await self._http.request("DELETE", entry)

    async def prompt(self, session: str, prompt_id: str | None, text: str, plan: Plan) -> None:
        await self._add_contexts(session, prompt_id, plan)
        await self._post(session, "prompt", text=text, id=prompt_id, files=_files(plan))

    async def command(self, session: str, prompt_id: str | None, arguments: str, plan: Plan) -> None:
        """The route takes no id. A note before the command carries it, so that we can find the turn."""
        name = plan.options.command
        await self._add_contexts(session, prompt_id, plan)
        if prompt_id:
            note = f"The user runs the command /{name}."
            await self._post(session, "synthetic", text=note, id=prompt_id, resume=False)
        body = given(name=name, text=arguments, files=_files(plan))
        # The server answers once the template's shell lines have run, which can take any time.
        await self._http.fetch("POST", f"{session_path(session)}/command", body, {}, within=None)

    async def follow_up(self, session: str, text: str, plan: Plan) -> None:
        await self._post(session, "synthetic", text=text)

    async def steer(self, session: str, text: str, options: Options) -> None:
        await self._post(session, "prompt", text=text, delivery="steer", resume=False)

    async def add_context(self, session: str, text: str) -> None:
        await self._post(session, "synthetic", text=text, resume=False)

    async def _add_contexts(self, session: str, prompt_id: str | None, plan: Plan) -> None:
        for index, text in enumerate(plan.options.context):
            id = f"{prompt_id}c{index}" if prompt_id else None  # with an id, a second try adds nothing
            await self._post(session, "synthetic", text=text, id=id, metadata=OF_NEXT_PROMPT, resume=False)

    async def _post(self, session: str, route: str, **fields: object) -> None:
        await self._http.request("POST", f"{session_path(session)}/{route}", given(**fields))


def _files(plan: Plan) -> list[dict[str, str]] | None:
    return [{"uri": file.url, "name": file.name} for file in plan.attachments] or None
