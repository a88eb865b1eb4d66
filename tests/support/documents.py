"""Records in which every token says whose it is, and where: 1000 * (record + 1) + place."""

import numpy as np
import torch

from tests.support.helpers import write
from tf2torch import Fixed, RecordId, VarLen

FEATURES = {"n": Fixed(int), "tokens": VarLen(torch.int64), "id": RecordId()}


def tokens_of(number, length):
    return list(range(1000 * (number + 1), 1000 * (number + 1) + length))


def write_documents(folder, lengths, files=1, compression=None):
    records = [
        {"n": n, "tokens": np.array(tokens_of(n, length), np.int64)}
        for n, length in enumerate(lengths)
    ]
    for file, numbers in enumerate(np.array_split(range(len(records)), files)):
        write(folder / f"part-{file:05}", [records[n] for n in numbers], compression)
    return folder


def small_groups(monkeypatch):
    """So that a few records make many groups."""
    monkeypatch.setattr("tf2torch.order.packing._ROWS_A_GROUP", 3)
    monkeypatch.setattr("tf2torch.order.packing._FEWEST_TOKENS", 1)
    monkeypatch.setattr("tf2torch.order.packing._GROUPS_AT_ONCE", 2)
    monkeypatch.setattr("tf2torch.order.bucketing._FEWEST_BATCHES", 3)
    monkeypatch.setattr("tf2torch.order.bucketing._MOST_BATCHES", 3)
    monkeypatch.setattr("tf2torch.order.groups._CHUNK", 7)
