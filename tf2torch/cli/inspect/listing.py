"""A table whose names are never broken, however narrow the terminal."""

import shutil
import textwrap
from collections.abc import Sequence

from tf2torch.cli.output import printable, say

_WIDTH_OF_A_PIPE = 200
_LEAST_FOR_DETAILS = 22
_MOST_ROWS = 100
_GAP = 2
_JOINT = "\N{NO-BREAK SPACE}"

Row = tuple[Sequence[str], Sequence[str]]  # a name and other short cells; and phrases of detail


def print_listing(headings: Sequence[str], rows: Sequence[Row]) -> None:
    """The details wrap between phrases. A name too long for its column gets a line of its own."""
    width = shutil.get_terminal_size((_WIDTH_OF_A_PIPE, 0)).columns
    shown = [(headings[:-1], headings[-1:]), *rows[:_MOST_ROWS]]
    cells = [list(map(_one_line, row)) for row, _ in shown]
    sizes = [max(map(len, column)) + _GAP for column in zip(*cells, strict=True)]
    room = width - sum(sizes[1:]) - _LEAST_FOR_DETAILS
    if sizes[0] > room:
        fitting = (len(name) + _GAP for name, *_ in cells if len(name) + _GAP <= room)
        sizes[0] = max(fitting, default=_GAP)
    for number, (row, (_, phrases)) in enumerate(zip(cells, shown, strict=True)):
        style = "" if number else "bold"
        if len(row[0]) + _GAP > sizes[0]:
            say(row[0], style)
            row[0] = ""
        start = "".join(map(str.ljust, row, sizes))
        for line in _wrapped(phrases, max(width - len(start), _LEAST_FOR_DETAILS)):
            say((start + line).rstrip(), style)
            start = " " * len(start)
    if len(rows) > _MOST_ROWS:
        say(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists")


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _wrapped(phrases: Sequence[str], width: int) -> list[str]:
    whole = [p.replace(" ", _JOINT) if len(p) < width else p for p in map(_one_line, phrases)]
    lines = textwrap.wrap(", ".join(whole), width, break_long_words=False, break_on_hyphens=False)
    return [line.replace(_JOINT, " ") for line in lines] or [""]
