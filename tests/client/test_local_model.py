"""A real model, on llama.cpp's server. To run this, put `llama-server` on PATH and name a model:

LLAMA_MODEL=SmolLM2-135M-Instruct.gguf .venv/bin/pytest tests/client/test_local_model.py
"""

import os
import re
from asyncio.subprocess import DEVNULL
from itertools import repeat

import aiohttp
import pytest
from aiohttp.test_utils import unused_port

import opencode_rx as oc
from opencode_rx.rx.retry import retry
from opencode_rx.testing import assert_invariants, offline
from tests.programs import started

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LLAMA_MODEL"), reason="LLAMA_MODEL names no model"),
    pytest.mark.timeout(900),
]
# A model this small loses its way in OpenCode's own system prompt.
AGENT = "Answer in one short sentence."
CONFIG = {1: {"agent": {"build": {"prompt": AGENT}}}, 2: {"agents": {"build": {"system": AGENT}}}}


async def counted(url):
    """Returns the tokens that the server has read and written so far."""
    async with aiohttp.ClientSession(raise_for_status=True) as http, http.get(f"{url}/metrics") as answer:
        metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", await answer.text(), re.MULTILINE))
    return int(metrics["prompt_tokens_total"]), int(metrics["tokens_predicted_total"])


@pytest.fixture
async def llama():
    """The URL of a server that has done nothing yet. It has no cache, so its count covers each prompt."""
    port = str(unused_port())
    options = "--port", port, "--threads", "1", "--n-predict", "200", "--metrics", "--no-cache-prompt"
    async with started("llama-server", "--model", os.environ["LLAMA_MODEL"], *options, stderr=DEVNULL):
        url = f"http://127.0.0.1:{port}"
        await retry(lambda: counted(url), when=lambda _: True, pauses=repeat(0.2), within=120)
        yield url


async def test_a_turn_completes_with_the_servers_own_token_counts(binary, major, llama, tmp_path):
    async with oc.launch(
        tmp_path,
        binary=binary,
        env=offline(tmp_path),
        config=CONFIG[major],
        model="local/smollm2",
        base_url=f"{llama}/v1",
        temperature=0,
    ) as server:
        events = [event async for event in server.run("What is the capital of France?", title="t", tools=[])]
    assert_invariants(events)
    result = events[-1]
    assert result.status == "completed" and result.output.strip(), result
    assert (result.usage.input_tokens, result.usage.output_tokens) == await counted(llama)
    print(result.output, result.usage)
