"""The requests that start work on 1.x."""

from opencode_rx.opencode.http import Http, segment
from opencode_rx.opencode.options import Options


async def create(http: Http, options: Options) -> str:
    session = await http.request("POST", "/session", {"title": options.title} if options.title else {})
    return str(session["id"])


async def prompt(http: Http, session: str, prompt_id: str | None, text: str, options: Options) -> None:
    provider, _, model = (options.model or "").partition("/")
    body = {
        "messageID": prompt_id,
        "parts": [{"type": "text", "text": text}],
        "model": options.model and {"providerID": provider, "modelID": model},
        "agent": options.agent,
        "system": options.system,
    }
    await http.request(
        "POST", f"/session/{segment(session)}/prompt_async", {k: v for k, v in body.items() if v}
    )
