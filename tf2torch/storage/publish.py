"""Files that are written under hidden names, and then take their own together."""

import contextlib
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from tf2torch.runtime.ahead import map_ahead


def hidden_name(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    # A character has up to 4 bytes, and a name up to 255.
    return os.path.join(folder, f".{name[:50]}.{secrets.token_hex(6)}.{suffix}")


def create(name: str, mode: int | None, like: str) -> BinaryIO:
    """Without a `mode`, it has the mode and group of the file `like`, if that exists."""
    group = None
    if mode is None and os.path.exists(like):
        mode, group = stat.S_IMODE((older := os.stat(like)).st_mode), older.st_gid
    descriptor = os.open(
        name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600
    )
    # Mounted buckets have no modes. If the group cannot be kept, ours gets none of its rights.
    with contextlib.suppress(OSError):
        if group is not None and group != os.fstat(descriptor).st_gid:
            os.fchown(descriptor, -1, group)
        if mode is not None:
            os.fchmod(descriptor, mode)
    return open(descriptor, "wb")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: int | None = None) -> Iterator[BinaryIO]:
    """A hidden file that takes the name `path` only if the block succeeds.

    Without a `mode`, it keeps that of the file that it replaces, and a link is followed.
    """
    target = os.path.realpath(path) if mode is None else os.path.abspath(path)
    hidden, owner = hidden_name(target, "tmp"), os.getpid()
    try:
        with create(hidden, mode, target) as file:
            yield file
        os.replace(hidden, target)
    except BaseException:
        if os.getpid() == owner:
            with contextlib.suppress(OSError):
                os.unlink(hidden)
        raise


Move = tuple[str, str]  # from one name to another


def publish(
    hidden: Sequence[Move],
    older: Sequence[str],
    last: Sequence[Move] = (),
    move: Callable[[str, str], None] = os.replace,
    remove: Callable[[str], None] = os.unlink,
    threads: int = 0,
) -> None:
    """Gives the `hidden` files their names in place of the `older` ones, or changes nothing.

    The older ones leave first, so even a kill between two moves cannot mix old and new. They are
    removed only after the `last` moves, which put in place the files that describe the new ones.
    """
    aside = [(path, hidden_name(path, "old")) for path in older]
    done: list[Move] = []

    def make(one: Move) -> None:
        move(*one)
        done.append(one)

    def remove_older(one: Move) -> None:
        with contextlib.suppress(OSError):
            remove(one[1])

    try:
        list(map_ahead(make, aside, threads))
        list(map_ahead(make, hidden, threads))
        for one in last:
            move(*one)
    except BaseException:
        # If a new file cannot be taken back, no older one may return to stand beside it.
        with contextlib.suppress(OSError):
            for before, after in reversed(done):
                move(after, before)
        raise
    list(map_ahead(remove_older, aside, threads))
