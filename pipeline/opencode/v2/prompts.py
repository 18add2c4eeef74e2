"""The requests that start work on 2.x."""

from opencode_rx.opencode.http import Http, segment
from opencode_rx.opencode.options import Options


async def create(http: Http, options: Options) -> str:
    provider, _, model = (options.model or "").partition("/")
    body = {
        "title": options.title,
        "agent": options.agent,
        "model": options.model and {"providerID": provider, "id": model},
        "location": http.directory and {"directory": http.directory},
    }
    session = await http.request("POST", "/api/session", {k: v for k, v in body.items() if v})
    return str(session["data"]["id"])


async def prompt(http: Http, session: str, prompt_id: str | None, text: str, options: Options) -> None:
    if options.system:
        entry = f"/api/experimental/session/{segment(session)}/instructions/entries/opencode-rx"
        await http.request("PUT", entry, {"value": options.system})
    await http.request("POST", f"/api/session/{segment(session)}/prompt", {"text": text, **({"id": prompt_id} if prompt_id else {})})
