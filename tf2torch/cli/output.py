"""What the commands print, and the codes that they exit with."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

DAMAGED, MISTAKE = 1, 2


def printable(text: str) -> str:
    """With control characters as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "", style: str = "") -> None:
    Console(soft_wrap=True).print(Text(printable(text), style))


def complain(kind: str, message: str) -> None:
    label = (f"{kind}: ", "bold red" if kind == "error" else "yellow")
    Console(stderr=True, soft_wrap=True).print(Text.assemble(label, printable(message)))


def print_json(value: Any, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell)).replace("\n", "\\n")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
