"""Records in which every token says whose it is, and where: 1000 * (record + 1) + place."""

import functools

import numpy as np
import torch

from tests.support.helpers import write
from tests.support.media import sound, video
from tf2torch import Fixed, RecordId, VarLen

FEATURES = {"n": Fixed(int), "tokens": VarLen(torch.int64), "id": RecordId()}


def tokens_of(number, length):
    return list(range(1000 * (number + 1), 1000 * (number + 1) + length))


@functools.cache
def recordings_of(number, length):
    """A sample is a token over 2**17. A frame, of which there is one more, shows its step."""
    frames = np.arange(length + 1, dtype=np.uint8)[:, None, None, None] * np.ones((2, 2, 3), "u1")
    return {
        "audio": sound(np.array(tokens_of(number, length)) / 2**17, 8000, "WAV", "FLOAT"),
        "video": video(frames, "mov", "png", "rgb24"),
    }


def write_documents(folder, lengths, files=1, compression=None, media=False):
    records = [
        {"n": n, "tokens": np.array(tokens_of(n, length), np.int64)}
        | (recordings_of(n, length) if media else {})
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
