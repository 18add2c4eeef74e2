"""Makes text from models, tools and servers safe to print on a terminal."""

import re

# Control characters other than tab and line feed, marks that reorder a line, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Returns `text` with a visible stand-in for each character that a terminal would obey."""
    return _ACTIVE.sub(_stand_in, text)


def one_line(text: str) -> str:
    """Returns `text` on one line, and safe to print."""
    return inert(" ".join(text.split()))


def _stand_in(found: re.Match[str]) -> str:
    code = ord(found[0])
    return chr(0x2400 + code) if code < 0x20 else "\ufffd"  # Unicode has a picture for each C0 control
