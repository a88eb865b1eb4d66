import numpy as np
import pytest
import torch

from tests.support.helpers import at_epoch, flat, plain, write
from tests.support.images import encoded, picture
from tf2torch import Image, ResidentLoader, TFRecordDataset, mix


def test_ranks_get_each_row_once_in_equal_steps_and_a_new_order_each_epoch():
    data = {"id": torch.arange(101), "pair": (torch.arange(101) * 2, torch.ones(101, 3))}
    loaders = [ResidentLoader(data, 8, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    epochs = [[list(loader) for loader in loaders] for _ in range(2)]
    orders = [flat(batch["id"].tolist() for batch in flat(ranks)) for ranks in epochs]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(101)) != orders[0] != orders[1]
    assert {len(rank) for rank in epochs[0]} == {len(loaders[0])} == {5}
    assert all(torch.equal(batch["pair"][0], batch["id"] * 2) for batch in epochs[0][0])


def test_batches_are_copies_on_the_device():
    data = torch.arange(10)
    for batch in ResidentLoader(data, 4):
        batch.zero_()
    assert data.tolist() == list(range(10))
    assert (
        list(
            ResidentLoader(
                data, 4, device="meta", drop_last=True, transform=lambda b: (b.device.type, len(b))
            )
        )
        == [("meta", 4)] * 2
    )


def test_a_map_style_dataset_of_billions_gets_cpu_index_tensors():
    class Indices:
        def __len__(self):
            return 5_000_000_000

        def __getitem__(self, index):
            return index

    indices = next(iter(ResidentLoader(Indices(), 50_000, shuffle=True)))
    assert (indices.dtype, len(indices.unique())) == (torch.int64, 50_000)
    assert 4_990_000_000 < indices.max() < 5_000_000_000


@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_tfrecord_dataset_is_loaded_once_and_whole(tmp_path, batch_size):
    path = write(
        tmp_path / "data", [{"id": i, "some": [i] * (i % 3), "name": str(i)} for i in range(10)]
    )
    expected = plain(list(TFRecordDataset(path, batch_size=4)))
    loader = ResidentLoader(
        TFRecordDataset(
            path, batch_size=batch_size, shuffle=True, rank=1, world_size=2, transform=dict
        ),
        4,
        shuffle=False,
        world_size=1,
    )
    path.unlink()
    assert plain(list(loader)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "seed": 3},
        {"drop_last": True, "even": False},
        {"rank": 1, "world_size": 2},
    ],
)
def test_a_datasets_options_are_the_defaults(tmp_path, options):
    path = write(tmp_path / "data", [{"id": i} for i in range(11)])
    dataset = TFRecordDataset(path, batch_size=4, **options)
    assert plain(list(ResidentLoader(dataset, 4))) == plain(list(at_epoch(dataset)))


@pytest.mark.parametrize(
    "options",
    [
        {"features": {"x": Image(2, "random")}},
        {"features": {"x": Image()}, "transform": lambda r: {"x": r["x"] + torch.rand(())}},
    ],
)
def test_a_dataset_that_draws_at_random_draws_anew_in_each_epoch(tmp_path, options):
    dataset = TFRecordDataset(write(tmp_path / "a", [{"x": encoded(picture(40, 60))}]), **options)
    with pytest.warns(UserWarning, match="again for each epoch"):
        loader = ResidentLoader(dataset, 4)
    assert len({repr(plain(list(loader))) for _ in range(3)}) == 3


@pytest.mark.parametrize("data", [(torch.ones(2), torch.ones(3)), {"x": 3}, iter([1]), {}])
def test_data_without_rows_is_refused(data):
    with pytest.raises((TypeError, ValueError), match=r"rows|row for|cannot index"):
        ResidentLoader(data, 1)


def test_images_of_unequal_sizes_are_rows_and_arrays_keep_their_batch_dimension(tmp_path):
    path = write(tmp_path / "data", [{"x": encoded(picture(4 + i, 6))} for i in range(10)])
    batches = ResidentLoader(TFRecordDataset(path, {"x": Image()}).records, 4)
    assert [image.shape[1] for batch in batches for image in batch["x"]] == list(range(4, 14))
    assert [batch.shape for batch in ResidentLoader(np.zeros((5, 3)), 4)] == [(4, 3), (1, 3)]


def test_a_transforms_list_is_never_taken_for_rows(tmp_path):
    path = write(tmp_path / "data", [{"id": i} for i in range(4)])
    pair = [
        TFRecordDataset(path, batch_size=2, transform=lambda b: [b["id"], -b["id"]]) for _ in "ab"
    ]
    for attempt in [
        lambda: ResidentLoader(pair[0], 2),
        lambda: pair[0].records[0],
        lambda: list(mix(pair, [1, 1], steps=1)),
    ]:
        with pytest.raises(TypeError, match="in a dict or a tuple"):
            attempt()
