"""What counts as a secret, and how to find one in a text that may still be growing, or was cut."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

REDACTED = "[redacted]"
SHORTEST = 8  # cutting out anything shorter would garble ordinary words
HARMLESS = 4  # characters; a text that ends in only so many of a secret's first is most likely just a word

# A name such as DB_PASSWORD or OPENAI_API_KEY says that its value is a secret. One such as SORT_KEY or
# TOKEN_URL only says that it may be, so the value decides.
_CERTAIN_NAME = re.compile(
    r"(PASSWORD|PASSWD|_PWD|PASSPHRASE|SECRET|TOKEN|AUTHORIZATION|COOKIE"
    r"|(API|ACCESS|SECRET|PRIVATE|SIGNING|ENCRYPTION|MASTER|LICENSE)[_-]?KEY)$",
    re.IGNORECASE,
)
_POSSIBLE_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|[_-]PASS|[_-]PAT|CREDENTIAL)S?([_-]|$)", re.IGNORECASE
)

# One lower-case word, a number or a path. Cutting out the password `postgres` would garble every output.
_ORDINARY = re.compile(r"\W{,2}[a-z]{,15}\W{,2}|\d{,15}|(~|\.|/[A-Za-z][a-z]*)/.*")
# A word as people write it in an identifier: created, AT, customerId, v2, 2027. Generated keys have others.
_WORD = re.compile(r"((?>[A-Za-z][a-z]{,19})(?>[A-Z][a-z]{1,19}){,5}|[A-Z]{,15})\d{,4}|\d{8}")
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:([^/@\s]+)@")

# These end in a letter or digit, and yet a word can start after them: a break in JSON, a character in a URL,
# and a terminal's colour.
_ESCAPE_ENDINGS = r"\\[nrt]", r"%[0-9A-F]{2}", r"[0-9\[][mK]"
CONTEXT = 3  # the characters before a text that decide whether it starts a word


class Format(NamedTuple):
    """A kind of credential that can be recognized by its shape alone."""

    prefix: str
    rest: str  # the pattern of what follows the prefix
    growing: str = r"[\w-]{,512}"  # the pattern of a text that may yet become that


_LONG_RUN = r"(?=[\w-]{,64}?[A-Za-z0-9]{16})[\w-]{20,512}"  # the run tells a key from a-dashed-name
FORMATS = (
    Format("sk-", _LONG_RUN),  # OpenAI, Anthropic, OpenRouter and others
    Format("sk_live_", _LONG_RUN),  # Stripe
    Format("rk_live_", _LONG_RUN),
    Format("ghp_", _LONG_RUN),  # GitHub
    Format("gho_", _LONG_RUN),
    Format("ghs_", _LONG_RUN),
    Format("ghu_", _LONG_RUN),
    Format("github_pat_", _LONG_RUN),
    Format("glpat-", r"[\w-]{20,512}"),  # GitLab
    Format("xoxb-", _LONG_RUN),  # Slack
    Format("xoxp-", _LONG_RUN),
    Format("AKIA", r"[A-Z2-7]{16}\b"),  # AWS
    Format("AIza", r"[\w-]{35}"),  # Google
    Format("eyJ", r"[\w-]{8,1024}\.eyJ[\w-]{8,8192}\.[\w-]{16,1024}", r"[\w.-]{,10300}"),  # JSON Web Token
    Format(
        "-----BEGIN ",
        r"[A-Z ]{,20}PRIVATE KEY-----(?=(?s:.){,200}?[\w+/]{60})(?s:.){,8192}?-----END [A-Z ]{,20}KEY-----",
        r"[A-Z ]{,31}-{,4}|[A-Z ]{,20}PRIVATE KEY-----(?s:.){,8300}",
    ),
)
# What may be left of one of those at the start of a text that has lost its beginning.
_REST_OF_A_FORMAT = re.compile(r"(?s:.){,8192}?-----END [A-Z ]{,20}KEY-----|[\w.-]{,10300}", re.ASCII)

_encode = msgspec.json.Encoder(enc_hook=repr).encode


def secrets_among(named: Mapping[str, str | None]) -> list[str]:
    """Returns the secrets in some environment variables or HTTP headers."""
    found: list[str] = []
    for name, value in named.items():
        if not value:
            continue
        for password in _URL_PASSWORD.findall(value):
            found += {password, unquote(password)}
        if _CERTAIN_NAME.search(name) or (_POSSIBLE_NAME.search(name) and _looks_generated(value)):
            found.append(value)
    return found


def is_ordinary(secret: str) -> bool:
    """Whether a secret is also everyday text, so that most copies of it are not the secret."""
    return bool(_ORDINARY.fullmatch(secret.strip()))


def _looks_generated(value: str) -> bool:
    return not all(map(_WORD.fullmatch, re.split(r"[\W_]+", value)))


class Finder:
    """Finds some known secrets, and credentials of some formats, and replaces them."""

    def __init__(self, secrets: Iterable[str], formats: Iterable[Format] = ()) -> None:
        # Tools often print JSON, where a secret's quotes and backslashes are escaped.
        spellings = {spelling for secret in secrets for spelling in (secret, _as_in_json(secret))}
        self._literals = sorted(spellings, key=len, reverse=True)  # longest first, as one may hold another
        self._formats = tuple(formats)
        self._signs = [*self._literals, *(each.prefix for each in self._formats)]
        self._longest_sign = max(map(len, self._signs), default=0)

    def __bool__(self) -> bool:
        return bool(self._signs)

    def may_be_in(self, value: object) -> bool:
        """Checks quickly whether a value could hold a secret at any depth, by searching its JSON."""
        try:
            encoded = _encode(value)
        except (TypeError, ValueError):
            return True
        for search in self._searches:  # noqa: SIM110 (`any` takes twice as long on a short value)
            if search(encoded):
                return True
        return False

    def redact(self, text: str, start: int = 0) -> str:
        """Returns `text[start:]` without its secrets. What comes before `start` is only context."""
        return self._scan(self._whole, text, start)[0]

    def redact_so_far(self, text: str, start: int) -> tuple[str, int]:
        """Redacts as much of `text[start:]` as no further text could change.

        Returns that, and the index where the rest begins, which may be the beginning of a secret.
        """
        last = len(text) - self._longest_sign
        if last > start and not self.may_be_in(text):  # then only its end can begin a secret
            redacted, rest = self._scan(self._whole_or_begun, text, last)
            return text[start:last] + redacted, rest
        return self._scan(self._whole_or_begun, text, start)

    def split_off_stub(self, text: str, start: int = 0) -> tuple[str, str]:
        """Redacts `text[start:]`, and splits off its end if that may be the beginning of a secret."""
        text = text[:start] + self.redact(text, start)
        safe, rest = self.redact_so_far(text, start)
        return safe, text[rest:]

    def redact_cut(self, text: str, start: int = 0) -> str:
        """Like `redact`, for a text that was cut short, perhaps in the middle of a secret."""
        safe, stub = self.split_off_stub(text, start)
        return safe + (REDACTED if len(stub) > HARMLESS else stub)

    def without_tail(self, text: str) -> str:
        """Leaves out what may be the end of a secret, from a text that has lost its beginning."""
        text = text.lstrip("\ufffd")  # the cut may have split a character
        tails = (literal[at:] for literal in self._literals for at in range(1, len(literal)))
        lengths = [len(tail) for tail in tails if text.startswith(tail)]
        rest = _REST_OF_A_FORMAT.match(text) if self._formats else None
        return text[max([rest.end() if rest else 0, *lengths]) :]

    @staticmethod
    def _scan(pattern: re.Pattern[str], text: str, start: int) -> tuple[str, int]:
        redacted = ""
        while True:
            found = pattern.search(text, start)
            if found is None:
                return redacted + text[start:], len(text)
            redacted += text[start : found.start()]
            if found.lastindex:
                return redacted, found.start()
            redacted += REDACTED
            start = found.end()

    @cached_property
    def _searches(self) -> list[Callable[[bytes], object]]:
        return [pattern.search for pattern in _by_rare_character(self._signs)]

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return _any_of(self._whole_patterns())

    @cached_property
    def _whole_or_begun(self) -> re.Pattern[str]:
        """Like `_whole`, but it prefers a beginning that reaches the end, and marks that with a group."""
        begun = [re.escape(literal[0]) + _up_to(literal[1:]) for literal in self._literals]
        begun += [
            f"{_word_start(each.prefix[0])}{_up_to(each.prefix[1:])}(?:{each.growing})"
            for each in self._formats
        ]
        return _any_of([*(pattern + r"\Z()" for pattern in begun), *self._whole_patterns()])

    def _whole_patterns(self) -> list[str]:
        shapes = [
            _word_start(each.prefix[0]) + re.escape(each.prefix[1:]) + each.rest for each in self._formats
        ]
        return [*map(re.escape, self._literals), *shapes]


def finder(secrets: Iterable[str], formats: tuple[Format, ...] = ()) -> Finder:
    """Returns a finder of those `secrets` that are long enough. Runs share it, as it is slow to compile."""
    return _finder(frozenset(each for each in map(str.strip, secrets) if len(each) >= SHORTEST), formats)


_finder = lru_cache(32)(Finder)


def _as_in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _by_rare_character(signs: Iterable[str]) -> list[re.Pattern[bytes]]:
    """Returns a few patterns that between them find all the `signs` in JSON.

    `re` skips quickly to a pattern's first character, if there is just one. So each pattern begins at a
    character that several signs have and most text lacks, and from there looks behind and ahead.
    """
    around: dict[bytes, list[bytes]] = defaultdict(list)
    for sign in signs:
        encoded = _as_in_json(sign).encode(errors="replace")
        rare = re.search(rb"[_-]", encoded) or re.search(rb"[A-Z0-9]", encoded)
        at = rare.end() if rare else 1
        around[encoded[at - 1 : at]].append(b"%s(?<=%s)" % (re.escape(encoded[at:]), re.escape(encoded)))
    return [re.compile(b"%s(?:%s)" % (re.escape(rare), b"|".join(rests))) for rare, rests in around.items()]


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)", re.ASCII)


def _word_start(character: str) -> str:
    """Matches `character` at the start of a word. It comes first because that lets `re` skip ahead to it."""
    after_an_escape = "|".join(f"(?<={ending}.)" for ending in _ESCAPE_ENDINGS)
    return rf"{re.escape(character)}(?:(?<![A-Za-z0-9].)|{after_an_escape})"


def _up_to(text: str) -> str:
    """Matches `text`, or as much of it as there is before the end."""
    return "".join(rf"(?:{re.escape(character)}|\Z)" for character in text)
