"""Ids of OpenCode's own form."""

import secrets
import time


def new_prompt_id() -> str:
    """Makes an id for `Server.run(prompt_id=...)`, so that sending a prompt again starts no second turn.

    The id begins with the time, because 1.x orders a session's messages by their ids.
    """
    milliseconds = time.time_ns() // 10**6
    return f"msg_{milliseconds * 0x1000 % 2**48:012x}{secrets.token_hex(7)}"
