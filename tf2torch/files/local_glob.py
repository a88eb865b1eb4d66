"""`glob.glob` with `recursive=True`, except that a loop of links is not followed round."""

import glob
import os
from collections.abc import Iterator


def local_glob(pattern: str) -> Iterator[str]:
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern)
        return
    at = parts.index("**")
    before = "".join(f"{part}/" for part in parts[:at]) or "./"
    after = "/".join(parts[at + 1 :]).lstrip("/") if at + 1 < len(parts) else "*"
    for top in glob.iglob(before):
        for folder in _at_and_below(top, ()):
            yield from local_glob(os.path.join(glob.escape(folder), after))


def _at_and_below(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return
    yield folder
    for inner in glob.glob(os.path.join(glob.escape(folder), "*/")):
        yield from _at_and_below(inner, (*above, real))
