"""ResidentLoader over subsets, and over datasets that were written for one index at a time."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split

from tests.support.helpers import flat, ids_of, numbered, plain
from tf2torch import Loader, ResidentLoader, TFRecordDataset

X = torch.arange(24.0).view(8, 3) ** 2


class Items(Dataset):
    def __init__(self, look_up):
        self.look_up = look_up

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.look_up(index)


def test_subsets_give_the_rows_that_a_dataloader_gives(tmp_path):
    records = TFRecordDataset(numbered(tmp_path, [5, 3])).records
    for whole in (TensorDataset(X, torch.arange(8)), X, X.numpy(), records):
        first, _ = random_split(whole, [6, 2])
        for subset in (first, Subset(first, torch.tensor([4, -1, 0])), Subset(whole, [-1, 2, 2])):
            loader = ResidentLoader(subset, 2)
            assert (len(loader), plain(list(loader))) == (
                len(DataLoader(subset, 2)),
                plain(list(DataLoader(subset, 2))),
            )
    subset = Subset(records, [7, 1, 4, 2])
    ranks = [ResidentLoader(subset, 1, shuffle=True, rank=r, world_size=2) for r in range(2)]
    assert sorted(flat(map(ids_of, ranks))) == [1, 2, 4, 7]
    assert list(ResidentLoader(Subset(records, []), 2)) == []
    with pytest.raises(IndexError, match="out of range for 8"):
        ResidentLoader(Subset(records, [8]), 2)


FOR_ONE_ITEM = {
    "random flip": lambda i: (X[i].flip(0) if random.random() < 0.3 else X[i], i),
    "centred, with noise": lambda i: X[i] - X[i].mean() + random.random(),
    "flips": lambda i: (X[i].flip(0), i),
    "normalises": lambda i: {"x": X[i] / X[i].sum()},
    "flattens": lambda i: X[i].flatten(),
    "adds a channel": lambda i: X[i][None],
    "reduces": lambda i: (X[i], X[i].max()),
    "crops at random": lambda i: X[i][random.randrange(2) :][:2],
    "is NumPy's": lambda i: X.numpy()[np.asarray(i)][::-1].copy(),
}


@pytest.mark.parametrize("name", FOR_ONE_ITEM)
def test_a_getitem_for_one_item_gives_the_right_rows_and_is_warned_of_once(name):
    dataset = Items(FOR_ONE_ITEM[name])
    loader = ResidentLoader(Subset(dataset, range(8)), 4)
    with pytest.warns(UserWarning, match=r"Loader\(DataLoader\(dataset") as warned:
        list(loader)
        random.seed(0), torch.manual_seed(0)
        batches = plain(list(loader))
    assert len(warned) == 1
    random.seed(0), torch.manual_seed(0)
    stock = DataLoader(dataset, batch_size=4, generator=torch.Generator())
    assert batches == plain(list(Loader(stock)))


OWN_GENERATOR = np.random.default_rng(0)
FOR_BATCHES = {
    "works for both": lambda i: (X[i].flip(-1).bfloat16() / 7, X[i] @ X[:3] / 3, "name"),
    "needs a batch": lambda i: X[i].sum(1),
    "keeps a dimension": lambda i: X[i].view(-1, 3),
    "adds noise": lambda i: X[i] + torch.randn_like(X[i]) + np.random.rand(),
    "flips at random": lambda i: X[i].flip(-1) if random.random() < 0.5 else X[i],
    "has its own generator": lambda i: X[i] + OWN_GENERATOR.random(),
    "shares a grid": lambda i: (X[i], torch.arange(4), torch.ones(2, 2)),
    "has no number": lambda i: X[i] * float("nan"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FOR_BATCHES)
def test_a_getitem_for_batches_is_not_warned_of_and_draws_what_it_would_have(name):
    def draws_after(batches):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return len(list(batches)), random.random(), np.random.rand(), torch.rand(1).item()

    by_hand = map(FOR_BATCHES[name], torch.arange(8).view(2, 4))
    assert draws_after(ResidentLoader(Items(FOR_BATCHES[name]), 4)) == draws_after(by_hand)


def test_a_map_style_dataset_is_indexed_once_a_batch():
    class Noting:
        def __len__(self):
            return 30

        def __getitem__(self, index):
            asked.append(index.tolist() if torch.is_tensor(index) else index)
            return index

    asked = []
    batches = [batch.tolist() for batch in ResidentLoader(Noting(), 10, device="cpu")]
    assert [index for index in asked if isinstance(index, list)] == batches and len(asked) < 20
