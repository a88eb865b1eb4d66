"""Where a measurement is kept, so that it is made once: the cache, beside the data, or the job.

How far it may travel depends on the user's functions that it is made through. If each has a
version, or there is none, it lasts. Otherwise only the job's ranks and their workers share it.
"""

import dataclasses
import hashlib
import warnings
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tf2torch.engine.parser import Parser
from tf2torch.errors import Place
from tf2torch.formats import measured_file
from tf2torch.formats.store import Store
from tf2torch.order.permutation import digest_of
from tf2torch.ranks.meeting import job_store
from tf2torch.runtime.callables import Label, Portable
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.computed import Computed
from tf2torch.schema.specs import innermost
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage.cache import cache_path
from tf2torch.storage.paths import public_name

SECTION = "measured-2"  # of the cache folder

# What this process has measured of each store, by the path to save it at.
_measured: weakref.WeakKeyDictionary[Store, dict[str, Callable[[], bytes]]]
_measured = weakref.WeakKeyDictionary()
_lacking_versions: weakref.WeakSet[Store] = weakref.WeakSet()


class Keeping:
    """`purpose` holds all that the result depends on, but for the parser and a last `function`.

    If it is None, as for a repair, nothing that was measured before this job is used.
    """

    def __init__(
        self, units: RecordUnits, parser: Parser, purpose: object, function: Portable | None = None
    ) -> None:
        self._units, self._store, self._skip = units, units.store, parser.skip
        derivations, specs = parser.schema.derivations, parser.schema.given or {}
        functions = [*(each.function for each in derivations), *filter(None, [function])]
        self._labels = [each.label for each in functions if each.label]
        self._is_fresh, self.has_functions = purpose is None, bool(functions)
        self.lasts = not self._is_fresh and all(each.version is not None for each in self._labels)
        self._is_for_workers = not (
            self._is_fresh or function
        )  # a filter is over before they start
        if not (self.lasts or self._is_fresh):
            _lacking_versions.add(self._store)
        leaves = list(map(innermost, specs.values()))
        # Ids, seeds and crops depend on where a record stands among the dataset's files.
        self._is_placed = any(isinstance(leaf, Computed) or leaf.is_random for leaf in leaves)
        through = [(list(each.inputs), list(each.outputs)) for each in derivations]
        seed = [parser.seed] if self._is_placed else []
        self._question = parser.skip, _spelled_out(parser.schema.given), purpose, *through, *seed

    def _asked_of(self, name_of: Callable[[Label], str | None]) -> tuple[Any, ...] | None:
        """The question, with each function's version or else that name. None if one has neither."""
        names = [
            name_of(each) if each.version is None else (each.version,) for each in self._labels
        ]
        return None if None in names else (*self._question, *names)

    @lazy
    def _subset(self) -> str | None:
        return None if self._units.chosen is None else digest_of(self._units.chosen)

    @lazy
    def _data(self) -> tuple[str, str | None]:
        """The records, as any machine would name them."""
        return self._store.fingerprint(), self._subset

    def cache_path(self, piece: int | None = None) -> Path | None:
        """For the measurement of one piece, or of all."""
        store = self._store
        files = store.files if piece is None else [self._units.file_of(piece)]
        if not (
            all(file.stamp for file in files if file.size) if self.lasts else self._is_for_workers
        ):
            return None
        if piece is None:
            records: tuple[Any, ...] = [file.version for file in files], self._data
        else:
            number, *extent = store.pieces[piece].tolist()
            within = self._units.chosen_in(piece)
            subset = None if within is None or len(within) == extent[1] else digest_of(within)
            place = [number, int(self._units.store_edges[piece])] if self._is_placed else []
            records = *files[0].version, extent, subset, *place
        path = cache_path(SECTION, *records, *self._asked_of(lambda label: label.scratch) or ())
        # A stock DataLoader's workers come and go, so they leave it for the next, and their parent.
        return path if self.lasts else Path(self._labels[-1].scratch, SECTION, path.name)

    @lazy
    def is_shared(self) -> bool:
        """Whether the ranks of a job would divide it."""
        return self._asked_of(lambda label: label.in_job) is not None and job_store() is not None

    def identity_in_job(self, piece: int) -> object:
        if not self.is_shared:
            return None
        file = self._units.file_of(piece)
        return self._asked_of(lambda label: label.in_job), self._data, piece, file.version_in_job

    @lazy
    def _saved_path(self) -> str:
        key = hashlib.sha256(
            ascii((self._asked_of(lambda label: None), self._data)).encode()
        ).hexdigest()
        return measured_file.path_beside(self._store.files[0], key[:24])

    def saved(self) -> bytes | None:
        """What `save_measurements` has left beside the data."""
        # A scan leaves out damage that came later, so all ranks must scan, or none.
        where = self._store.files, self._store.storage
        return measured_file.read(self._saved_path, *where, self._skip) if self.lasts else None

    def offer_for_saving(self, encode: Callable[[], bytes]) -> None:
        if self.lasts:
            _measured.setdefault(self._store, {})[self._saved_path] = encode

    def refusal(self, place: Place) -> ValueError:
        """For when the record there does not give what was measured elsewhere, or earlier."""
        versions = [each.version for each in self._labels if each.version is not None]
        if not self.lasts:
            return ValueError(
                f"{place}: this rank's function gives that record another result than another "
                "rank's did. Ranks divide the records that filter and derive see, so a function "
                "must depend on its record alone. If it does, but the ranks make different "
                "datasets on one line, give each a version=. To choose otherwise, use subset()."
            )
        if versions:
            return ValueError(
                f"{place}: what was measured under version {' and '.join(map(repr, versions))} "
                "is not what that record gives now. Give a new version to a function that has "
                "changed, and a version of its own to each function."
            )
        return ValueError(
            f"{place}: that record is not what was measured of a file with this size and time. "
            "Give the files that have changed a new modification time, as `touch` does."
        )


def save_measurements(stores: list[Store]) -> list[str]:
    """Returns the paths written."""
    written = []
    for store in dict.fromkeys(stores):
        if store in _lacking_versions:
            warnings.warn(
                "What was measured through a function without a version is not saved. Pass "
                "version= to each filter and derive.",
                stacklevel=3,
            )
        for path, encode in _measured.get(store, {}).items():
            measured_file.write(path, store.files, store.storage, encode())
            written.append(public_name(path))
    return written


def _spelled_out(value: Any) -> Any:
    """Specs as plain values. Their repr leaves out some of what decides how they read."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, _spelled_out(fields)
    if isinstance(value, Mapping):
        return [(key, _spelled_out(inner)) for key, inner in value.items()]
    return list(map(_spelled_out, value)) if isinstance(value, (list, tuple)) else value
