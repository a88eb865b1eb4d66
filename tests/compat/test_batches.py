"""The drop-in parses alike records together, which must change nothing but the speed."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.utils.data import DataLoader, default_collate

from tests.support.helpers import example, flip, floats, ids_of, ints, plain, strings, write_raw
from tf2torch import CorruptRecordError
from tf2torch.compat.tfrecord import _extract, tfrecord_loader
from tf2torch.compat.tfrecord.torch import MultiTFRecordDataset, TFRecordDataset

ODD = {
    "none": {},
    "longer": {"x": floats(1, 2, 3)},
    "empty": {"x": floats()},
    "kindless": {"x": b""},
    "other kind": {"x": ints(1, 2)},
    "two strings": {"s": strings(b"a", b"b\0")},
    "extra": {"extra": ints(1)},
    "missing": {"x": None},
}


def table(path, count=20, at=0, odd="none"):
    def record(i):
        features = {"id": ints(i), "x": floats(i, -i), "s": strings(b"%d\0" % i)}
        features |= ODD[odd] if i == at else {}
        return example(**{key: value for key, value in features.items() if value is not None})

    return write_raw(path, map(record, range(count)))


def outcome(items):
    found = []
    try:
        for item in items:
            kinds = {key: (type(x), str(getattr(x, "dtype", ""))) for key, x in item.items()}
            found.append((type(item), plain(item), kinds))
    except (KeyError, TypeError, RuntimeError, AttributeError) as error:
        found.append(type(error))
    return found


@settings(max_examples=60)
@given(
    st.sampled_from(sorted(ODD)),
    st.sampled_from([0, 5, 19]),
    st.sampled_from([None, ["x", "s"], {"id": "int", "x": "float", "s": "byte"}]),
)
def test_records_and_batches_are_those_of_one_record_at_a_time(
    tmp_path_factory, odd, at, description
):
    path = table(tmp_path_factory.getbasetemp() / "odd", at=at, odd=odd)
    dataset = TFRecordDataset(path, None, description)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_extract, "parse_table", lambda *_: None)
        records = outcome(dataset)
        batches = outcome(DataLoader(dataset, 10, collate_fn=lambda rows: default_collate(rows)))
    assert (outcome(dataset), outcome(DataLoader(dataset, 10))) == (records, batches)


def test_alike_records_are_not_decoded_singly_and_each_owns_its_arrays(tmp_path, monkeypatch):
    path, decoded, decode = table(tmp_path / "a"), [], _extract.decode
    monkeypatch.setattr(_extract, "decode", lambda *one: decoded.append(one) or decode(*one))
    records = list(tfrecord_loader(path, None))
    assert all(record["x"].flags.owndata and record["x"].flags.writeable for record in records)
    assert (ids_of(DataLoader(TFRecordDataset(path, None), 10)), len(decoded)) == ([*range(20)], 3)


@pytest.mark.filterwarnings("ignore:There are fewer items")
@pytest.mark.parametrize("workers", [0, 2])
def test_shuffled_and_mixed_records_are_batched_in_their_order(tmp_path, workers):
    table(tmp_path / "a"), table(tmp_path / "b", 30)
    splits = {"a": 1, "b": 2}
    dataset = MultiTFRecordDataset(f"{tmp_path}/{{}}", None, splits, None, 8, infinite=False)
    runs = []
    for collate_fn in (None, lambda rows: default_collate(rows)):
        np.random.seed(0)
        generator = torch.Generator().manual_seed(0)
        options = {"num_workers": workers, "collate_fn": collate_fn, "generator": generator}
        runs.append(outcome(DataLoader(dataset, 9, **options)))
    assert runs[0] == runs[1]
    assert sum(len(batch["id"]) for _, batch, _ in runs[0]) == 50


def test_the_records_before_damage_still_come(tmp_path):
    path, seen = table(tmp_path / "a", 30), []
    flip(path, path.stat().st_size - 8)
    with pytest.raises(CorruptRecordError, match="record 29"):
        seen.extend(tfrecord_loader(path, None))
    assert ids_of(seen) == list(range(29))
