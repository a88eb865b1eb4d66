"""`tf2torch index --lengths`."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from tf2torch.cli.inputs import Data
from tf2torch.engine.parser import Parsed, Parser
from tf2torch.formats import lengths_file
from tf2torch.formats.sample import sample_records
from tf2torch.formats.tfrecord.index.indexer import is_same_file
from tf2torch.order.permutation import Ids
from tf2torch.runtime.meter import is_first_rank
from tf2torch.schema.batch.rows import lengths_of
from tf2torch.schema.inference.infer import resolve_features
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList, Spec, VarLen, innermost
from tf2torch.shaping.lengths import BYTES_PREFIX, stored_name
from tf2torch.shaping.measure import measure
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage.paths import base_name, sibling


def write_lengths(data: Data, keys: Sequence[str]) -> list[str]:
    """Adds to what earlier runs stored, and returns the paths written."""
    sample = functools.partial(sample_records, data.files, data.storage, False)
    specs = {key: _of_any_length(spec) for key, spec in resolve_features(keys, sample).items()}
    store = data.store()
    units, parser = RecordUnits(store, None), Parser(data.files, store, Schema(specs), False, 0)

    # One that is stored as bytes may be read as `Raw`, whose length follows from their number.
    sized = [key for key, spec in specs.items() if spec == VarLen(bytes)]
    names = [*itertools.starmap(stored_name, specs.items()), *(BYTES_PREFIX + key for key in sized)]

    def of(parsed: Parsed) -> Ids:
        sizes = [[sum(map(len, row)) for row in parsed.batch[key]] for key in sized]
        return np.stack([*(lengths_of(parsed.batch[key]) for key in specs), *sizes], axis=1)

    # No purpose is given, so the cache is passed over: this command also repairs what is stale.
    measured = measure(units, parser, None, np.dtype(("<u4", (len(names),))), of)
    if not is_first_rank():
        return []
    paths = dict.fromkeys(sibling(file.path, lengths_file.NAME) for file in data.files)
    folders = {path: lengths_file.read(path, data.storage) for path in paths}
    for file, own in zip(data.files, np.split(measured, units.piece_edges[1:-1]), strict=True):
        entries, name = folders[sibling(file.path, lengths_file.NAME)], base_name(file.path)
        earlier = entries.get(name)
        is_same = earlier and is_same_file(file, data.storage, *earlier[:3], store.mark_of)
        by_key = earlier.by_key if earlier and is_same else {}
        by_key |= dict(zip(names, own.T, strict=True))
        entries[name] = lengths_file.FileLengths(
            file.size, file.stamp, store.mark_of(file, data.storage), by_key
        )
    for path, entries in folders.items():
        data.storage.write(path, lengths_file.encode(entries))
    return list(folders)


def _of_any_length(inferred: Spec) -> Spec:
    values = VarLen(getattr(innermost(inferred), "dtype", None))
    return FeatureList(values, True) if isinstance(inferred, FeatureList) else values
