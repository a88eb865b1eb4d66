"""Recognises text that is base64."""

import re
from dataclasses import dataclass

_SHORTEST = 100  # below which ids and digests are more likely
_JUDGED = 4096  # characters, for their mix of cases
_LINES = re.compile(rb"(?:[^\r\n]{60,76}\r?\n)+[^\r\n]{0,76}\r?\n?")
_ALPHABETS = {
    "standard": re.compile(rb"[A-Za-z0-9+/]+={0,2}"),
    "URL-safe": re.compile(rb"[A-Za-z0-9_-]+={0,2}"),
}


@dataclass
class Base64Check:
    """Of the long values of one feature."""

    alphabets: tuple[str, ...] = tuple(_ALPHABETS)  # that fit every value so far
    has_mixed_cases: bool = False  # unlike hex digits, DNA, paths and names

    def add(self, value: bytes) -> None:
        if len(value) < _SHORTEST or not self.alphabets:
            return
        text = b"".join(value.splitlines()) if _LINES.fullmatch(value) else value.rstrip()
        # Padding is optional: tf.io.encode_base64 leaves it out.
        is_whole = len(text) % 4 == 0 if text.endswith(b"=") else len(text) % 4 != 1
        self.alphabets = tuple(
            name for name in self.alphabets if is_whole and _ALPHABETS[name].fullmatch(text)
        )
        if self.alphabets and not self.has_mixed_cases:
            start = text[:_JUDGED].decode()
            rarer = min(sum(map(str.isupper, start)), sum(map(str.islower, start)))
            self.has_mixed_cases = 5 * rarer >= len(start)

    @property
    def alphabet(self) -> str | None:
        """None unless the values look like base64."""
        return self.alphabets[0] if self.alphabets and self.has_mixed_cases else None
