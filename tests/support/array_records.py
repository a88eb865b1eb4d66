"""Writes ArrayRecord files with the format's own package."""

import numpy as np
import pytest

from tests.support.documents import tokens_of
from tests.support.helpers import example, ints


def write_array_record(path, payloads, options="group_size:1"):
    module = pytest.importorskip("array_record.python.array_record_module")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = module.ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return path


def write_array_documents(folder, lengths, files=1, options="group_size:1"):
    """The records of `write_documents`, in files whose names do not give the format away."""
    records = [example(n=ints(n), tokens=ints(*tokens_of(n, x))) for n, x in enumerate(lengths)]
    for file, numbers in enumerate(np.array_split(range(len(records)), files)):
        write_array_record(folder / f"part-{file:05}", [records[n] for n in numbers], options)
    return folder
