"""What native threads finish must equal what the specs and plain torch make of the same records."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.utils.data import DataLoader

from tests.support.helpers import flip, ids_of, numbered, plain, write
from tf2torch import (
    CorruptRecordError,
    FeatureList,
    Fixed,
    Ragged,
    Raw,
    SchemaError,
    TFRecordDataset,
    VarLen,
    mix,
)

INTEGERS = [
    torch.bool,
    torch.int8,
    torch.uint8,
    torch.int16,
    torch.uint16,
    torch.int32,
    torch.int64,
]


def described(dataset):
    return [{key: (x.dtype, x.shape, plain(x)) for key, x in batch.items()} for batch in dataset]


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=9),
    st.sampled_from([*INTEGERS, torch.float32]),
)
def test_each_form_equals_what_its_spec_builds(tmp_path, monkeypatch, lengths, dtype):
    rng, kind = np.random.default_rng(0), np.float32 if dtype.is_floating_point else np.int64
    rows = [
        rng.integers(2 if dtype == torch.bool else 100, size=(n, 2)).astype(kind) for n in lengths
    ]
    records = [
        ({"padded": x, "ragged": x, "one": kind(1), "raw": bytes([len(x)]) * 8}, {"steps": x})
        for x in rows
    ]
    features = {
        "padded": VarLen(Fixed(dtype, (2,)), pad=1),
        "ragged": VarLen(dtype),
        "one": Fixed(dtype),
        "raw": Raw(torch.bfloat16, (1, 2, 1, 1, 2)),
        "steps": FeatureList(Fixed(dtype, (2,)), allow_missing=True),
    }
    path = write(tmp_path / "a", records)
    native = described(TFRecordDataset(path, features, batch_size=4))
    with monkeypatch.context() as patch:
        patch.setattr(Fixed, "form", lambda _: None)
        patch.setattr(Raw, "form", lambda _: None)
        patch.setattr("tf2torch.schema.ragged.is_plain_memory", lambda _: False)
        assert native == described(TFRecordDataset(path, features, batch_size=4))


@pytest.mark.parametrize("dtype", [*INTEGERS[:-1], torch.uint32, torch.uint64], ids=str)
@pytest.mark.parametrize(
    "wrap", [Fixed, lambda dtype: VarLen(dtype, pad=0)], ids=["fixed", "padded"]
)
def test_a_type_takes_its_whole_range_and_no_more(tmp_path, dtype, wrap):
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    high = min(high, 2**63 - 1)
    for beyond in (low - 1, high + 1) if high < 2**63 - 1 else (-1,):
        path = write(tmp_path / str(beyond), [{"x": x} for x in (low, high, low, beyond)])
        batches = iter(TFRecordDataset(path, {"x": wrap(dtype)}, batch_size=2))
        assert next(batches)["x"].flatten().tolist() == [low, high]
        with pytest.raises(SchemaError, match=f"record 3 .* has the value {beyond}"):
            next(batches)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.half, torch.int32, torch.double, torch.cdouble]
)
def test_to_padded_fills_with_any_value_and_still_has_a_gradient(dtype):
    rows = [torch.ones(n, 3, dtype=dtype) for n in (2, 0, 5)]
    expected = torch.nn.utils.rnn.pad_sequence(rows, True, 7)
    assert torch.equal(Ragged.from_rows(rows).to_padded(7), expected)
    values = torch.ones(3, requires_grad=True)
    Ragged(values, torch.tensor([0, 1, 3])).to_padded().sum().backward()
    assert values.grad.tolist() == [1, 1, 1]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """So many bytes that a task has several jobs."""
    folder = tmp_path_factory.mktemp("wide")
    return [
        next(numbered(folder / str(n), [600], padding=10_000, start=600 * n).iterdir())
        for n in range(2)
    ]


@pytest.mark.parametrize("threads", [1, 7])
def test_damage_in_a_later_job_names_its_record_after_the_batches_before_it(
    wide, tmp_path, threads
):
    (path := tmp_path / "a").write_bytes(wide[0].read_bytes())
    flip(path, path.stat().st_size * 1001 // 1200)  # within record 500
    seen = []
    with pytest.raises(CorruptRecordError, match="record 500 "):
        for batch in TFRecordDataset(path, ["id"], batch_size=7, threads=threads):
            seen += batch["id"].tolist()
    assert seen == list(range(497))
    with pytest.warns(UserWarning, match="Skipped 1 .* record 500 "):
        kept = ids_of(TFRecordDataset(path, ["id"], batch_size=7, threads=threads, on_error="skip"))
    assert kept == [n for n in range(600) if n != 500]


@pytest.mark.parametrize(("size", "weights"), [(9, [1, 2]), (3, [1, 30]), (4100, [1, 1])])
def test_a_mixture_is_the_same_whether_it_is_blended_or_joined(wide, size, weights):
    def mixed(**options):
        members = [TFRecordDataset(path, ["id"], batch_size=size, **options) for path in wide]
        return ids_of(mix(members, weights, steps=2 if size > 100 else 150))

    assert mixed() == mixed(on_error="skip")  # which has each member make its own rows


def test_a_blended_mixture_names_the_members_record(wide, tmp_path):
    odd = write(tmp_path / "odd", [{"id": 1}] * 20 + [{"id": [1, 2]}])
    members = [TFRecordDataset(path, {"id": Fixed(int)}, batch_size=4) for path in (wide[0], odd)]
    with pytest.raises(SchemaError, match=r"odd, record 20 .* has 2 values"):
        list(mix(members, [1, 1], steps=50))


def test_look_ups_on_several_threads_give_the_records_that_were_asked_for(tmp_path):
    view = TFRecordDataset(numbered(tmp_path, [300, 0, 200]), threads=3).records
    ids = np.random.default_rng(0).integers(500, size=(4, 200)).tolist()
    assert [batch["id"].tolist() for batch in DataLoader(view, batch_sampler=ids)] == ids
