"""Arguments and output that the commands share."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from tf2torch.files.find import absolute, find_files, normalize
from tf2torch.files.location import DataFile
from tf2torch.files.paths import is_url
from tf2torch.files.storage import Storage
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.runtime.workers import thread_budget
from tf2torch.tfds.folder import Folder, find_version

DAMAGED, MISTAKE = 1, 2

PathsArgument = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, globs, folders, URLs or name@N shard sets."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StorageOption = Annotated[
    str | None, typer.Option(metavar="JSON", help="Options for fsspec, such as '{\"anon\": true}'.")
]


@dataclass(frozen=True)
class Data:
    files: list[DataFile]
    storage: Storage
    options: dict[str, Any] | None
    tfds: Folder | None

    @property
    def threads(self) -> int:
        return REMOTE_THREADS // 4 if self.files[0].remote else thread_budget()


def open_data(paths: list[str], storage_options: str | None) -> Data:
    try:
        options = None if storage_options is None else dict(json.loads(storage_options))
    except (TypeError, ValueError):
        raise ValueError("--storage-options must be a JSON object") from None
    storage = Storage(options)
    first = absolute(normalize(paths[0]))
    may_be_folder = len(paths) == 1 and not (is_url(first) and "*" in first)
    folder = Folder(first, storage) if may_be_folder and find_version(first, storage) else None
    if folder:
        paths = [path for split in folder.splits.values() for path in split.paths] or [folder.path]
    return Data(find_files(paths, storage), storage, options, folder)


def printable(text: str) -> str:
    """With control characters, and any that the terminal cannot encode, as escapes."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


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


@contextlib.contextmanager
def progress_bar(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Shown only on a terminal. Yields a function that advances it."""
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
