"""Keeps the key and the job's header values out of whatever a service echoes."""

import re
from collections.abc import Mapping

from pipeline.errors import printable

_SHORT_CHARS = 8
_SCHEME = re.compile(r"^(bearer|basic) +", re.IGNORECASE)


class Redactor:
    """Replaces each secret, however it is escaped, with its name in angle brackets."""

    def __init__(self, key: str | None, headers: Mapping[str, str]) -> None:
        names = {_SCHEME.sub("", value): "<header>" for value in headers.values()} | {key or "": "<key>"}
        secrets = sorted(filter(None, names), key=len, reverse=True)  # a long one may hold a short one
        self._patterns = [(re.compile(_pattern(secret)), names[secret]) for secret in secrets]

    def redact(self, text: str) -> str:
        for pattern, name in self._patterns:
            text = pattern.sub(name, text)
        return text

    def quote(self, text: str) -> str:
        """One short line for a message. Secrets go first, so that the cut cannot leave a part of one."""
        return printable(self.redact(text))


def _pattern(secret: str) -> str:
    spelled = "".join(map(_spellings, secret))
    if len(secret) >= _SHORT_CHARS:
        return spelled
    # A stand-in key such as `x` or `1` is hidden only as a word of its own, so that `max` and `jev-1.14` stay whole.
    return rf"(?<!\w)(?<!\w[.-]){spelled}(?![.-]?\w)"


def _spellings(character: str) -> str:
    """A character as itself, or as JSON (also JSON within JSON), a URL or HTML escapes it."""
    if character.isalnum():
        return character
    code = ord(character)
    escapes = rf"\\{{1,8}}u00{code:02x}|%{code:02x}|&#x{code:02x};|&#{code};"
    named = {"&": "|&amp;", "<": "|&lt;", ">": "|&gt;", '"': "|&quot;"}.get(character, "")
    return rf"(?i:{escapes}{named}|\\{{0,8}}{re.escape(character)})"
