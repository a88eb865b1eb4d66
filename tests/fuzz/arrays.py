"""libFuzzer target, through atheris: the native functions that plan, fill and copy arrays.

An input gives their arguments, sound or not. Each must raise, or agree with plain Python.
"""

import sys

import atheris
import numpy as np

from tests.fuzz.instrumented import load

_core, _pixels = load("_core"), load("_pixels")

REFUSED = ValueError, IndexError
EXTREMES = [-(2**63), 2**63 - 1, 2**32, -2]


def numbers(data, count, most):
    """Mostly from -1 to `most`."""
    drawn = [data.ConsumeIntInRange(-1, most + len(EXTREMES)) for _ in range(count)]
    return np.array([EXTREMES[n - most - 1] if n > most else n for n in drawn], np.int64)


def first_fit(lengths, capacity):
    used, rows = [], []
    for length in lengths:
        row = next((row for row, n in enumerate(used) if n + length <= capacity), len(used))
        used += [0] * (row == len(used))
        used[row] += length
        rows.append(row)
    return rows, np.count_nonzero(used)


def fit(data):
    capacity = data.ConsumeUInt(data.PickValueInList([1, 2, 4]))
    count = data.ConsumeIntInRange(0, 40)
    lengths = np.array([data.ConsumeIntInRange(0, capacity + 1) for _ in range(count)])
    lengths, rows = lengths.astype(np.uint32), np.empty(count + data.ConsumeBool(), np.int64)
    used = _core.first_fit(lengths, capacity, rows)
    assert (rows.tolist(), used) == first_fit(lengths.tolist(), capacity)
    edges = numbers(data, 3, count)
    counts = _core.count_fits(lengths, edges, capacity)
    groups = [lengths[edges[n] : edges[n + 1]].tolist() for n in range(2)]
    assert counts == [first_fit(sorted(group)[::-1], capacity)[1] for group in groups]


def fit_together(data):
    lengths = numbers(data, 24, 9).reshape(-1, 2).astype(np.uint32)
    capacities, rooms = numbers(data, 2, 12).astype(np.uint32), []
    used = _core.first_fit_together(lengths, capacities, rows := np.empty(len(lengths), np.int64))
    for own, row in zip(lengths, rows, strict=True):
        rooms.append(capacities.copy())
        assert row == next(n for n, room in enumerate(rooms) if (own <= room).all())
        rooms[row] -= own
    assert used == rows.max() + 1


def layout(data):
    """The segments, edges and rows, and the length of a row."""
    segments = np.stack([numbers(data, 4, most) for most in (2, 8, 8)])
    return segments, numbers(data, 4, 4), numbers(data, 2, 3), data.ConsumeIntInRange(0, 16)


def segments_of(segments, edges, row):
    return segments[:, edges[row] : max(edges[row], edges[row + 1])].T.tolist()


def fill(data):
    segments, edges, rows, length = layout(data)
    shapes = [(data.ConsumeIntInRange(0, 12), data.ConsumeIntInRange(1, 2)) for _ in range(2)]
    sources = [np.arange(1, 1 + n * item, dtype=np.uint8).reshape(n, item) for n, item in shapes]
    out = np.full((data.ConsumeIntInRange(1, 2), length, data.ConsumeIntInRange(1, 2)), 99, "u1")
    positions, ids = (np.full((len(out), length), -1) for _ in range(2))
    run = segments, edges, rows, [sources]
    _core.PackRows(_core.Pool(0), length, [run], [out], [positions, ids]).wait()
    for row, filled in zip(rows, out, strict=True):
        expected, at, item = np.zeros_like(filled), 0, out.shape[2]
        for source, start, count in segments_of(segments, edges, row):
            if source >= 0:
                expected[at : at + count] = (
                    sources[source].reshape(-1)[start * item :][: count * item].reshape(-1, item)
                )
            at += count
        assert np.array_equal(filled, expected)
    for row, got in zip(rows, np.stack([positions, ids], -1), strict=True):
        expected, real = [], 0
        for source, _, count in segments_of(segments, edges, row):
            real += source >= 0
            expected += [[n, real] if source >= 0 else [0, 0] for n in range(count)]
        assert got.tolist() == expected + [[0, 0]] * (length - len(expected))


def pad(data):
    offsets, width, size = (
        numbers(data, 3, 6),
        data.ConsumeIntInRange(0, 5),
        data.ConsumeIntInRange(0, 4),
    )
    items, value = np.arange(6 * size, dtype=np.uint8).reshape(6, size), data.ConsumeBytes(2)
    _core.pad(items, offsets, value, out := np.empty((2, width, size), np.uint8))
    for start, stop, row in zip(offsets, offsets[1:], out, strict=False):
        own = items[start:stop].tobytes()
        assert row.tobytes() == own + value * ((width * size - len(own)) // len(value))


def permute(data):
    size, block, rotation = data.ConsumeIntInRange(-1, 9000), *numbers(data, 2, 9).tolist()
    salts = [data.ConsumeUInt(8) for _ in range(data.PickValueInList([1, 4]))]
    order, out = _core.Permutation(size, salts), np.empty(size, np.int64)
    order.take(np.arange(size), out)
    assert np.array_equal(np.sort(out), np.arange(size))
    blocks, mixed, taken = (
        _core.ShuffledBlocks(size + 5, block, rotation, salts),
        out.copy(),
        out.copy(),
    )
    blocks.mix(start := data.ConsumeIntInRange(0, 6), order, int(data.ConsumeBool()), mixed)
    blocks.take(start + out, taken)
    assert np.array_equal(mixed, taken)


def copy(data):
    source = np.frombuffer(data.ConsumeBytes(data.ConsumeIntInRange(0, 8)), np.uint8)
    target = np.empty(data.ConsumeIntInRange(0, 8), data.PickValueInList(["u1", "u2", "f4"]))
    _pixels.copy([(source, target)])
    assert source.tobytes() == target.tobytes()


def one_input(content):
    data = atheris.FuzzedDataProvider(content)
    try:
        data.PickValueInList([fit, fit_together, fill, pad, permute, copy])(data)
    except REFUSED as error:
        # Only the native function may refuse; an error in the comparison is a finding.
        assert str(error).startswith(("the arrays", "vector")), error


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
