"""`parse`: a batch from records that come from somewhere else than a file."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from tf2torch.engine.parser import Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records
from tf2torch.formats.sample import Sampled
from tf2torch.hosts.tensorflow import as_numpy
from tf2torch.native import FRAME_OVERHEAD, _core
from tf2torch.schema.computed import RecordId
from tf2torch.schema.inference.infer import Features, resolve_features
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import innermost
from tf2torch.storage.data_file import DataFile

_FILE = DataFile("<memory>", 0, "0")
_GLANCE = 16


def parse(records: Iterable[bytes], features: Features) -> dict[str, Any]:
    """One batch from `records`, serialized Examples or SequenceExamples, as a dataset makes it.

    `features` is as in `TFRecordDataset`. What it leaves open is inferred from these records
    alone, so give full specs if batches must agree. Random crops and `Seed`s come from torch's
    global generator.

    >>> batch = parse([message.value for message in messages], {"label": Fixed(torch.int64)})
    """
    payloads = _payloads(records)
    if features is bytes:
        raise ValueError("parse needs features to parse, not features=bytes")
    sizes = np.array([len(payload) + FRAME_OVERHEAD for payload in payloads])
    starts = sizes.cumsum() - sizes

    def sample(thorough: bool) -> list[Sampled]:
        selected = enumerate(payloads if thorough else payloads[:_GLANCE])
        return [Sampled(_FILE, row, int(starts[row]), payload) for row, payload in selected]

    specs = resolve_features(features, sample)
    if any(isinstance(spec, RecordId) for spec in specs.values()):
        raise ValueError("RecordId is a record's number in some files, and these are in none")
    is_random = any(innermost(spec).is_random for spec in specs.values())
    seed = int(torch.randint(2**62, (), device="cpu")) if is_random else 0
    schema, count = Schema(specs), len(payloads)
    parser = Parser([_FILE], None, schema, False, seed)
    framed = b"".join(map(_core.frame, payloads))
    located = Records.of(0, np.arange(count), starts, sizes, framed, starts)
    with contextlib.closing(Workbench(0)) as bench:
        batch: dict[str, Any] = next(parser.start(located, [0, count], bench).items(0, bench))
        return batch


def _payloads(records: Any) -> list[bytes]:
    records = as_numpy(records)
    if isinstance(records, (bytes, bytearray, memoryview, str)):
        raise TypeError("parse takes a list of records. For one, use parse([record], features).")
    if isinstance(records, np.ndarray) and records.dtype.kind == "S":
        raise TypeError("NumPy's string type drops a record's trailing zeros. Use dtype=object.")
    payloads = []
    for record in records:
        if not isinstance(record, (bytes, bytearray, memoryview)):
            raise TypeError(
                f"each record must be bytes, such as example.SerializeToString(), not "
                f"{type(record).__name__}"
            )
        payloads.append(bytes(record))
    if not payloads:
        raise ValueError("parse needs at least one record")
    return payloads
