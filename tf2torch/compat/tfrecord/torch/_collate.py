"""Lets `default_collate` parse a batch of records at once."""

from collections.abc import Sequence
from typing import Any

import torch

from tf2torch.compat.tfrecord._extract import Unparsed
from tf2torch.engine.stock.collating import Record
from tf2torch.engine.transit import Packed
from tf2torch.hosts.torch_data import COLLATORS, collate_by
from tf2torch.runtime.slots import in_worker


def _collate_unparsed(records: Sequence[Unparsed], *, collate_fn_map: Any = None) -> Any:
    extractor = records[0].extractor
    table = extractor.table([(record.payload, record.where) for record in records])
    if table is None:
        parsed = [Record(extractor.example(record.payload, record.where)) for record in records]
        return collate_by(parsed, collate_fn_map=collate_fn_map)
    batch = {key: x if isinstance(x, list) else torch.from_numpy(x) for key, x in table.items()}
    return Packed(batch) if in_worker() else batch


COLLATORS[Unparsed] = _collate_unparsed
