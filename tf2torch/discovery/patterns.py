"""Wildcards and braces, with the meanings that they have in TensorFlow and the shell."""

import itertools
import re
from collections.abc import Callable, Iterable

from tf2torch.discovery.shard_sets import MOST_SHARDS

_CHOICE = r"(?:[^{},]|\{[^{}]*\})*"  # which may have braces of its own
_BRACES = re.compile(rf"\{{(?:(\d+)\.\.(\d+)|({_CHOICE}(?:,{_CHOICE})+))\}}", re.ASCII)
_LAST_NUMBER = re.compile(r"(.*?)(\d+)((?:-of-\d+)?\D*)", re.ASCII | re.DOTALL)


def has_wildcard(text: str) -> bool:
    return re.search(r"[*?[]", text) is not None


def split_literal(name: str, exists: Callable[[str], bool]) -> tuple[str, str]:
    """The start of `name` that is a real file or folder with odd characters in it, and the rest."""
    literal = ""
    for part in re.finditer(r"[^/]+", name):
        if re.search(r"[*?[{]", part[0]) and "://" not in name[part.end() :]:
            if not exists(name[: part.end()]):
                break
            literal = name[: part.end()]
    return literal, name[len(literal) :]


def expand_braces(text: str) -> list[str]:
    """`{a,b}` and `{000..009}`, in the order written."""
    if not (found := _BRACES.search(text)):
        return [text]
    first, last, listed = found.groups()
    if listed is None:
        width = max(len(first), len(last)) * any(n[0] == "0" and n[1:] for n in (first, last))
        step = 1 if int(first) <= int(last) else -1
        numbers = range(int(first), int(last) + step, step)
        if len(numbers) > MOST_SHARDS:
            raise ValueError(f"{found[0]} stands for more than {MOST_SHARDS:,} names")
    choices = (
        (f"{n:0{width}}" for n in numbers)
        if listed is None
        else re.findall(f"({_CHOICE}),", f"{listed},")
    )
    names = (text[: found.start()] + choice + text[found.end() :] for choice in choices)
    return list(dict.fromkeys(itertools.chain.from_iterable(map(expand_braces, names))))


def in_braces(paths: Iterable[str]) -> list[str]:
    """The reverse, for runs of numbered names, so that a long list can be shown."""
    runs: list[tuple[str, list[str], str]] = []
    for path in paths:
        numbered = _LAST_NUMBER.fullmatch(path) if not re.search(r"[*?[{]", path) else None
        before, number, after = numbered.groups() if numbered else (path, "", "")
        if number and runs and runs[-1][::2] == (before, after) and (last := runs[-1][1][-1]):
            follows = f"{int(last) + 1:0{len(last)}}" == number and len(last) == len(number)
        else:
            follows = False
        if follows:
            runs[-1][1].append(number)
        else:
            runs.append((before, [number], after))
    return [a + (f"{{{ns[0]}..{ns[-1]}}}" if ns[1:] else ns[0]) + b for a, ns, b in runs]


def in_pythons_syntax(pattern: str) -> str:
    """Python's glob has [!0] for [^0], and [*] for a * after a backslash."""
    return re.sub(r"\\([*?[])|\[\^", lambda found: f"[{found[1]}]" if found[1] else "[!", pattern)
