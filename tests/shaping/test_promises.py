"""Every kind of unit goes through the same checks."""

import itertools
import json
import pickle

import pytest
from hypothesis import example, given, settings, strategies as st
from torch.utils.data import DataLoader

from tests.support.documents import small_groups, write_documents
from tests.support.helpers import at_epoch, flat, plain
from tests.support.kinds import ALL, KINDS, LENGTHS, WITH_MEDIA, assert_once_each, rows_of, shaped
from tests.support.server import Server
from tf2torch import Loader, ResidentLoader, TFRecordDataset, collate, mix


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@example([3, 12, 0, 7, 1, 9, 9, 4, 11, 2, 5, 8, 6, 6, 10, 3], "gzip", True, 3, 2, 2)
@example([9, 1, 1, 2, 1], None, True, 3, 3, 2)
@given(
    lengths=st.lists(st.integers(0, 12), min_size=2, max_size=14),
    compression=st.sampled_from([None, "gzip"]),
    shuffle=st.sampled_from([False, True, "global", "block"]),
    batch=st.integers(2, 5),
    world=st.integers(1, 3),
    later_world=st.integers(1, 3),
)
def test_once_each_in_equal_steps_and_resumed_from_every_step(
    tmp_path_factory, monkeypatch, kind, lengths, compression, shuffle, batch, world, later_world
):
    small_groups(monkeypatch)
    folder = write_documents(
        tmp_path_factory.mktemp("data"), lengths, 2, compression, kind in WITH_MEDIA
    )
    options = {"shuffle": shuffle, "batch_size": None if "buckets" in kind else batch}

    def ranks(size):
        each = ({"rank": r, "world_size": size, "shuffle_buffer_mb": 0.002} for r in range(size))
        loaders = [Loader(shaped(kind, folder, **options, **own)) for own in each]
        for loader in loaders:
            loader.set_epoch(3)
        return loaders

    loaders, epochs, states = ranks(world), [], []
    for loader in loaders:
        states.append([loader.state_dict()])
        epochs.append([])
        for item in loader:
            epochs[-1].append(item)
            states[-1].append(json.loads(json.dumps(loader.state_dict())))
    steps = len(loaders[0])
    assert [len(epoch) for epoch in epochs] == [len(x) for x in loaders] == [steps] * world
    assert all(own == states[0] for own in states)
    rows = rows_of(kind, flat(epochs))
    if assert_once_each(kind, lengths, rows, world):
        assert len(rows) == steps * world
    resized = ranks(later_world)
    for step, state in enumerate(states[0][:-1]):
        loaders[-1].load_state_dict(state)
        assert plain(list(loaders[-1])) == plain(epochs[-1][step:])
        for loader in resized:
            loader.load_state_dict(state)
        rests = [list(loader) for loader in resized]
        assert len(set(map(len, rests))) == 1
        before = flat(epoch[:step] for epoch in epochs)
        assert_once_each(kind, lengths, rows_of(kind, before + flat(rests)), world + later_world)


@pytest.mark.parametrize("kind", KINDS)
def test_workers_and_threads_change_nothing(tmp_path, monkeypatch, kind):
    small_groups(monkeypatch)
    folder = write_documents(tmp_path, LENGTHS, 3, "gzip", kind in WITH_MEDIA)
    dataset = shaped(kind, folder, threads=1)
    alone = list(dataset)
    assert not assert_once_each(kind, LENGTHS, rows_of(kind, alone), 1)
    for other in [
        shaped(kind, folder, threads=3),
        pickle.loads(pickle.dumps(at_epoch(dataset))),
        Loader(dataset, num_workers=2, multiprocessing_context="fork"),
        DataLoader(shaped(kind, folder), batch_size=None, num_workers=2),
    ]:
        assert plain(list(other)) == plain(alone)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("kind", KINDS)
def test_remote_data_gives_every_unit_once(tmp_path, monkeypatch, kind, compression):
    small_groups(monkeypatch)
    write_documents(tmp_path, LENGTHS, 2, compression, kind in WITH_MEDIA)
    with Server(tmp_path) as server, pytest.warns() if compression else monkeypatch.context():
        urls = [f"{server.url}/part-{n:05}" for n in range(2)]
        ranks = [list(shaped(kind, urls, rank=rank, world_size=2)) for rank in range(2)]
    assert len(ranks[0]) == len(ranks[1])
    assert not assert_once_each(kind, LENGTHS, rows_of(kind, flat(ranks)), 2)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "buckets" not in kind])
def test_a_view_a_resident_loader_and_a_mix_have_the_same_units(tmp_path, monkeypatch, kind):
    small_groups(monkeypatch)
    folder = write_documents(tmp_path, LENGTHS, 2, "gzip", kind in WITH_MEDIA)
    dataset = shaped(kind, folder, batch_size=1)
    in_order = rows_of(kind, shaped(kind, folder, shuffle=False))
    assert rows_of(kind, (collate([row]) for row in dataset.records)) == in_order
    dataset.set_epoch(0)
    with pytest.warns(match="for each epoch"):
        assert rows_of(kind, ResidentLoader(dataset, 7, shuffle=False, device="cpu")) == in_order
    mixed = Loader(mix([dataset], [1], steps=len(dataset)))
    rounds = [rows_of(kind, mixed) for _ in range(2)]
    assert rounds[0] != rounds[1]
    assert not any(assert_once_each(kind, LENGTHS, rows, 1) for rows in rounds)


def test_no_kind_of_unit_takes_the_state_of_another(tmp_path):
    folder = write_documents(tmp_path, LENGTHS)
    base = TFRecordDataset(folder, ALL)
    datasets = [
        *(
            kind.shape(base)
            for name, kind in KINDS.items()
            if kind.features is ALL and name != "stated buckets"
        ),
        base,
        base.resample(lambda b: b["n"] % 2, keys="n"),
        base.windows({"tokens": [0]}, per_record=3),
        base.subset(range(30)),
        base.subset(range(1, 31)),
        base.windows({"tokens": [0, 1]}, pad="edge"),
        base.windows({"tokens": [0, 2]}, pad="edge"),
        base.pack("tokens", 14),
        base.pack("tokens", 14, whole=True),
        base.bucket("tokens", 21),
        *(
            base.derive(lambda r, t=t: {"k": r["tokens"] % 1000 == t}, keys="tokens")
            .filter(lambda b: b["k"].lengths > 1, keys="k")
            .windows(1, keys=["tokens"], where="k")
            for t in (0, 1)
        ),
    ]
    for one, other in itertools.permutations(datasets, 2):
        with pytest.raises(ValueError, match="does not fit"):
            one.load_state_dict(other.state_dict())
