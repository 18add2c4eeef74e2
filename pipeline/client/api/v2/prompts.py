"""The requests that start work on 2.x, where the session holds the agent, model and instructions."""

from opencode_rx.client.api.http import Http, segment
from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.api.v2 import permissions
from opencode_rx.client.api.v2.catalog import model_of
from opencode_rx.client.options import Options


async def create(http: Http, options: Options) -> str:
    body = {"title": options.title, "location": http.directory and {"directory": http.directory}}
    session = await http.request("POST", "/api/session", {key: value for key, value in body.items() if value})
    return str(session["data"]["id"])


async def held(http: Http, session: str) -> Held:
    info = (await http.request("GET", f"/api/session/{segment(session)}"))["data"]
    return Held(info.get("agent"), model_of(info), permissions.read(info))


async def arrange(http: Http, session: str, plan: Plan) -> None:
    path, options, kept = f"/api/session/{segment(session)}", plan.options, plan.held
    entry = f"/api/experimental/session/{segment(session)}/instructions/entries/opencode-rx"
    if options.title and not kept.new:
        await http.request("PATCH", path, {"title": options.title})
    if plan.agent != kept.agent:
        await http.request("POST", f"{path}/agent", {"agent": plan.agent})
    if plan.model and plan.model != kept.model:
        provider, _, id = plan.model.partition("/")
        await http.request("POST", f"{path}/model", {"model": {"providerID": provider, "id": id}})
    if options.system:
        await http.request("PUT", entry, {"value": options.system})
    elif not kept.new:
        await http.request("DELETE", entry)


async def prompt(http: Http, session: str, prompt_id: str | None, text: str, plan: Plan) -> None:
    for index, context in enumerate(plan.options.context):  # with an id, a second try adds nothing
        await _admit(
            http, session, "synthetic", context, id=prompt_id and f"{prompt_id}c{index}", resume=False
        )
    files = [{"uri": file.url, "name": file.name} for file in plan.attachments]
    await _admit(http, session, "prompt", text, id=prompt_id, files=files or None)


async def steer(http: Http, session: str, text: str, options: Options) -> None:
    await _admit(http, session, "prompt", text, delivery="steer", resume=False)


async def add_context(http: Http, session: str, text: str) -> None:
    await _admit(http, session, "synthetic", text, resume=False)


async def _admit(http: Http, session: str, kind: str, text: str, **more: object) -> None:
    body = {"text": text, **{key: value for key, value in more.items() if value is not None}}
    await http.request("POST", f"/api/session/{segment(session)}/{kind}", body)
