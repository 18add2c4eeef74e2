import secrets
import time


def new_prompt_id() -> str:
    """An id of OpenCode's own form: 1.x orders a session's messages by the time at the front."""
    return f"msg_{time.time_ns() // 10**6 * 0x1000 % 2**48:012x}{secrets.token_hex(7)}"
