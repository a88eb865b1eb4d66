"""`to_arrow` gives a dataset's values to pandas and `datasets`."""

import numpy as np
import pytest
import torch

from tests.support.helpers import plain, write
from tests.support.images import encoded, picture
from tf2torch import FeatureList, Fixed, Image, Raw, TFRecordDataset, VarLen

FEATURES = {
    "n": Fixed(torch.int32),
    "flag": Fixed(torch.bool),
    "matrix": Fixed(torch.bfloat16, (2, 1)),
    "name": Fixed(str),
    "words": VarLen(str),
    "tokens": VarLen(int),
    "padded": VarLen(int, pad=-1),
    "wide": Raw(torch.uint8, (2, -1)),
    "photo": Image(),
    "steps": FeatureList(VarLen(float)),
}


@pytest.fixture
def path(tmp_path):
    def record(n):
        values = {"n": n, "flag": n % 2, "matrix": [0.5, n], "name": f"é{n}", "wide": bytes(2 * n)}
        values |= {"words": ["a"] * (n // 2), "tokens": np.arange(n), "padded": np.arange(n)}
        return values | {"photo": encoded(picture(2, 2 + n // 3))}, {"steps": [[0.5] * n, []]}

    return write(tmp_path / "a", map(record, range(5)))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_every_kind_of_value_keeps_one_type_from_batch_to_batch(path, batch_size):
    dataset = TFRecordDataset(path, FEATURES, batch_size=batch_size)
    batches = plain(list(dataset.with_options(batch_size=batch_size or 9)))
    table, unpadded = dataset.to_arrow().read_all(), [list(range(n)) for n in range(5)]
    expected = {k: [row for b in batches for row in b[k]] for k in FEATURES}
    assert table.to_pydict() == expected | ({} if batch_size else {"padded": unpadded})
    assert str(table.schema.field("n").type) == "int32"


def test_numbers_are_not_copied(path):
    kept = []
    dataset = TFRecordDataset(
        path, ["n", "tokens"], batch_size=5, transform=lambda b: kept.append(b) or b
    )
    (batch,) = dataset.to_arrow()
    assert batch["n"].buffers()[1].address == kept[0]["n"].data_ptr()
    assert batch["tokens"].values.buffers()[1].address == kept[0]["tokens"].values.data_ptr()


def test_pandas_and_datasets_take_it(path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    dataset = TFRecordDataset(path, FEATURES, rank=1, world_size=2, even=False)
    frame = dataset.to_arrow().read_pandas()
    assert (frame["n"].tolist(), frame["tokens"][1].tolist()) == ([3, 4], [0, 1, 2, 3])
    theirs = datasets.Dataset(dataset.to_arrow().read_all())
    assert (theirs[1]["name"], theirs[0]["steps"]) == ("é4", [[0.5] * 3, []])


def test_records_nested_dicts_and_what_arrow_lacks(path):
    assert len(TFRecordDataset(path, bytes).to_arrow().read_all()["record"]) == 5
    nested = TFRecordDataset(path, ["n"], transform=lambda record: {"a": {"b": record["n"] + 1}})
    assert nested.to_arrow().read_all()["a"][4].as_py() == {"b": 5}
    with pytest.raises(TypeError, match="Arrow cannot hold 'z'"):
        nested.with_options(transform=lambda record: {"z": 1j * record["n"]}).to_arrow()
