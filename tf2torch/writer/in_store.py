"""A destination at a URL. Each file is written to the temporary folder, and then uploaded."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence

from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, child, is_http, public_name
from tf2torch.storage.publish import hidden_name, publish
from tf2torch.writer.destination import Destination, TakenError
from tf2torch.writer.hidden_file import HiddenFile

_MOVES_AT_ONCE = 16


class InStore(Destination):
    def __init__(self, url: str, is_sharded: bool, storage: Storage) -> None:
        super().__init__(url, is_sharded, storage)
        if is_http(url):
            raise ValueError(f"Cannot write to {public_name(url)}: HTTP is read-only")
        if "/" not in url.partition("://")[2].lstrip("/") and not url.startswith("memory:"):
            raise IsADirectoryError(f"{public_name(url)} is a bucket; name a file in it")
        self._found = self._present()
        self._refuse_other_form(self._found)
        # A mistake in the address or the rights must show now, and not after hours of work.
        storage.write(probe := hidden_name(url, "tmp"), b"")
        storage.remote.remove(probe, is_patient=False)

    def _present(self) -> dict[str, DataFile]:
        try:
            entries = self.storage.children(self.folder)
        except FileNotFoundError:
            return {}
        files = {base_name(each.path): each for each in entries if isinstance(each, DataFile)}
        paths = self._own_among(files)
        return {path: files[base_name(path)] for path in paths if base_name(path) in files}

    def open(self, compression: str | None) -> HiddenFile:
        return HiddenFile(os.path.join(tempfile.gettempdir(), "tf2torch"), compression, 0o600)

    def stage(self, file: HiddenFile) -> str:
        self.storage.remote.upload(file.name, hidden := hidden_name(self.path, "tmp"))
        file.discard()
        return hidden

    def move(self, hidden: str, other: str) -> None:
        self.storage.remote.move(hidden, other)

    def discard(self, hidden: Sequence[str]) -> None:
        with contextlib.suppress(OSError):
            for name in hidden:
                self.storage.remote.remove(name, is_patient=False)

    def publish(
        self, hidden: list[str], described: Mapping[str, bytes]
    ) -> tuple[list[DataFile], list[str]]:
        paths, present = self.names(len(hidden)), self._present()
        if any(file != self._found.get(path) for path, file in present.items()):
            raise TakenError(list(present))
        older, last = list(present) if self.is_sharded else [], []
        try:
            for name, data in described.items():
                path = child(self.folder, name)
                last.append((hidden_name(path, "tmp"), path))
                self.storage.write(last[-1][0], data)
            moves = list(zip(hidden, paths, strict=True))
            publish(moves, older, last, self.move, self.storage.remote.remove, _MOVES_AT_ONCE)
        except BaseException:
            self.discard([name for name, _ in last])
            raise
        written = self._present()
        return [written[path] for path in paths], older
