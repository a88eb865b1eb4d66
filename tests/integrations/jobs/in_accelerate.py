import functools
import itertools
import os

import accelerate
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import tf2torch
from tests.integrations.jobs.common import (
    ALL,
    PACKED,
    RANK,
    WORLD,
    barrier,
    buckets,
    dataset,
    epochs,
    of_all_ranks,
    packs,
    warnings_with,
)
from tests.support.helpers import flat, ids_of, plain, steps_of, stop_workers
from tf2torch import Loader, ResidentLoader

prepare = tf2torch.integrations.accelerate.prepare


def new_accelerator(**options):
    return accelerate.Accelerator(cpu=True, **options)


def case_its_own_prepare_leaves_our_loaders_sharded_once():
    accelerator = new_accelerator()
    for wrap in (lambda loader: loader, Loader.as_dataloader):
        loader = accelerator.prepare(wrap(Loader(dataset(shuffle=True))))
        assert steps_of(loader) + steps_of(loader) == epochs(2)


def case_each_record_is_gathered_once_whatever_the_batch_sizes():
    accelerator = new_accelerator()
    for loader in [
        Loader(dataset()),
        Loader(dataset(1)),  # one rank repeats a record
        ResidentLoader(dataset(), 1),
        Loader(ResidentLoader(dataset(), 1)),
        Loader(buckets(shuffle=True)),
        Loader(dataset(None).bucket("input_ids", 4)),  # single records, which cannot be split
    ]:
        batches = [accelerator.gather_for_metrics(b["id"]) for b in prepare(accelerator, loader)]
        assert sorted(torch.cat(batches).tolist()) == ALL
    for batch in prepare(accelerator, Loader(dataset())):
        names = list(map(str, batch["id"].tolist()))
        found, (x, texts) = plain(accelerator.gather_for_metrics((batch, (batch["x"], names))))
        assert found["some"] == [[i] * (1 + i % 3) for i in found["id"]]
        assert (x, texts) == (found["x"], list(map(str, found["id"])))
        assert accelerator.gather_for_metrics(names, use_gather_object=True) == texts
        assert accelerator.gather_for_metrics(torch.tensor(1.0)).sum() == WORLD
    after_the_loop = torch.tensor(ids_of(prepare(accelerator, Loader(dataset()))))
    assert accelerator.gather_for_metrics(after_the_loop).tolist() == ALL
    theirs = accelerator.prepare(DataLoader(ALL, 8))
    assert flat(accelerator.gather_for_metrics(ids).tolist() for ids in theirs) == ALL


def stock_loaders():
    """On two ranks, the second's last batch ends in a repeated record, if it needs one."""
    records = dataset().records
    sampler = DistributedSampler(records, WORLD, RANK)
    for source, size, options in [
        (dataset(None), 16, {}),
        (dataset(None), 17, {}),
        (dataset(None), 25, {}),  # it is alone
        (dataset(1), None, {}),
        (records, 16, {"sampler": sampler}),
    ]:
        yield Loader(DataLoader(source, size, collate_fn=size and tf2torch.collate, **options))


def case_a_record_that_a_wrapped_dataloader_repeats_is_left_out_in_the_loop_or_after_it():
    accelerator = new_accelerator()
    for loader in [*stock_loaders(), Loader(dataset(1))]:
        loader, gather = prepare(accelerator, loader), accelerator.gather_for_metrics
        own, found = [], []
        for batch in loader:
            ids = batch["id"].tolist()
            own += ids
            names = gather(list(map(str, ids)))
            ids, some = plain(gather((batch["id"], batch["some"])))
            assert (some, names) == ([[i] * (1 + i % 3) for i in ids], list(map(str, ids)))
            found += ids
        assert sorted(found) == sorted(gather(torch.tensor(own)).tolist()) == ALL


def case_a_repeat_that_is_no_row_of_its_own_is_warned_of_and_the_advice_works():
    accelerator = new_accelerator()
    records = dataset(features=["id"]).records
    padded = DataLoader(records, 16, sampler=DistributedSampler(records, WORLD, RANK, False))
    for loader, repeats in [(Loader(padded), WORLD - 1), (Loader(dataset(16)), 0)]:
        with warnings_with("give the tf2torch dataset itself a batch_size") as warned:
            batches = prepare(accelerator, loader)
            total = sum(accelerator.gather_for_metrics(b["id"].sum()).sum() for b in batches)
        assert (len(of_all_ranks(warned)), total) == (repeats, sum(ALL))


def case_each_packed_token_is_gathered_once():
    accelerator = new_accelerator()
    for loader in [Loader(packs(shuffle=True)), Loader(packs(1)), ResidentLoader(packs(), 1)]:
        rows = [accelerator.gather_for_metrics(b["id"]) for b in prepare(accelerator, loader)]
        assert sorted(torch.cat(rows).flatten().tolist()) == sorted(PACKED)


def case_what_cannot_be_gathered_raises_on_every_rank_and_the_advice_works():
    if WORLD == 1:
        return
    accelerator = new_accelerator()
    with pytest.raises(ValueError, match="Leave even=True"):
        for batch in prepare(accelerator, Loader(dataset(even=False))):
            accelerator.gather_for_metrics(batch["id"])
    for _ in itertools.islice(prepare(accelerator, Loader(dataset())), 1):
        rows = torch.ones(3 - RANK, 2 + RANK)
        with pytest.raises(ValueError, match="pad_across_processes"):
            accelerator.gather_for_metrics(rows)
        padded = accelerator.pad_across_processes(rows, dim=1)
        assert accelerator.gather_for_metrics(padded).sum(1).tolist() == [2, 2, 2, 3, 3]
        turned = torch.ones(1, 2 + RANK, 3 - RANK)
        for unlike in (turned, torch.ones(1, dtype=[torch.int32, torch.float32][RANK])):
            with pytest.raises(ValueError, match="cannot be joined"):
                accelerator.gather_for_metrics(unlike)
        for dim in (1, 2):
            turned = accelerator.pad_across_processes(turned, dim=dim)
        assert accelerator.gather_for_metrics(turned).sum((1, 2)).tolist() == [6, 6]


def train(accelerator, loader, count, save_at=None):
    """The batches, whether each synced the gradients, and the final weights."""
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    if save_at == "load":
        accelerator.load_state("accelerate")
    seen, synced = [], []
    while loader.epoch < count:
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["x"]).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            seen.append(batch["id"].tolist())
            synced.append(accelerator.sync_gradients)
            if len(seen) == save_at:
                accelerator.save_state("accelerate")
    barrier()
    return seen, synced, plain(list(model.parameters()))


def case_gradients_sync_at_each_epochs_end_and_a_checkpoint_resumes_within_one():
    def job(make, save_at):
        accelerator = new_accelerator(gradient_accumulation_steps=2)
        loader = prepare(accelerator, Loader(make(shuffle=True)))
        assert (len(loader), loader.stats.batches) == (steps, 0)
        assert repr(loader).startswith("A prepared Loader(epoch=0")
        return train(accelerator, loader, 3, save_at)

    steps = len(epochs(1))
    for make in (dataset, buckets):
        seen, synced, weights = job(make, steps + 2)
        assert (seen, synced) == (epochs(3, make), ([False, True] * (steps // 2) + [True]) * 3)
        assert job(make, "load") == (seen[steps + 2 :], synced[steps + 2 :], weights)


def case_a_checkpoint_without_a_position_is_warned_of_and_nothing_needs_skipping():
    def make(kind):
        accelerator = new_accelerator()
        return accelerator, prepare(accelerator, Loader(kind(dataset(None, features=["id"]), 25)))

    for kind, warnings in [(DataLoader, 1), (StatefulDataLoader, 0)]:
        accelerator, loader = make(kind)
        with warnings_with("holds no position") as warned:
            for _ in itertools.islice(loader, 1):
                accelerator.save_state("position")
        assert len(warned) == warnings
        barrier()
        accelerator, loader = make(kind)
        accelerator.load_state("position")
        for each in (loader, loader.loader):
            with pytest.raises(TypeError, match=r"Leave it out.*itertools\.islice"):
                accelerator.skip_first_batches(each, 1)
        rest = itertools.islice(loader, 1, None) if warnings else loader
        assert ids_of(rest) == ids_of(dataset(None))[25:]
        barrier()


def case_a_prepared_loader_passes_on_writes_and_a_users_own_gather_is_still_replaced():
    accelerator, loader = new_accelerator(), Loader(dataset())
    accelerator.gather_for_metrics = functools.partial(accelerator.gather_for_metrics)
    prepared = prepare(accelerator, loader.as_dataloader())
    assert sorted(flat(accelerator.gather_for_metrics(b["id"]).tolist() for b in prepared)) == ALL
    prepared.device = torch.device("meta")
    assert next(iter(prepared))["id"].is_meta


def case_the_last_batch_is_found_without_a_length_and_state_counts_what_was_consumed():
    accelerator, whole = new_accelerator(), {"rank": 0, "world_size": 1}
    loader = prepare(accelerator, Loader(dataset(index=False, **whole)))
    found = [(accelerator.gradient_state.end_of_dataloader, loader.state_dict()) for _ in loader]
    assert [end for end, _ in found] == [False] * 4 + [True]
    assert [state["history"] for _, state in found] == [*([[1, 25, n]] for n in (1, 2, 3, 4)), []]
    assert not accelerator.gradient_state.in_dataloader


def case_a_loader_over_a_dataloader_that_it_has_prepared():
    class Stream(IterableDataset):
        def __iter__(self):
            return ({"id": i, "x": torch.ones(2)} for i in ALL)

    records = dataset(features=["id", "x"]).records
    for stock in [DataLoader(records, 8, shuffle=True, num_workers=1), DataLoader(Stream(), 8)]:
        accelerator = new_accelerator(gradient_accumulation_steps=4)
        loader = prepare(accelerator, Loader(accelerator.prepare(stock), prefetch=8))
        found = [accelerator.gather_for_metrics(batch["id"]).tolist() for batch in loader]
        assert (sorted(flat(found)), loader.epoch) == (ALL, 1)
        seen, synced, _ = train(accelerator, loader, 3)
        steps = len(found)
        assert synced == [step % 4 == 0 or step == steps for step in range(1, steps + 1)] * 2
        assert (seen[:steps] != seen[steps:]) == (stock.dataset is records)


def case_an_unsharded_dataloader_is_refused_after_a_peek_and_the_advice_works():
    loader = new_accelerator().prepare(Loader(DataLoader(ALL, 10, shuffle=True)))
    assert len(next(iter(loader))) == 10
    if WORLD > 1:
        with pytest.raises(
            ValueError, match=r"DistributedSampler\(dataset, num_replicas=1, rank=0"
        ):
            list(loader)
    whole = DistributedSampler(ALL, num_replicas=1, rank=0, shuffle=False)
    assert torch.cat(list(Loader(DataLoader(ALL, 10, sampler=whole)))).tolist() == ALL


class Wrapper(IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        for record in self.inner:
            yield {"id": record["id"]}


def case_sharding_twice_is_refused_through_wrappers_and_workers_and_the_advice_works():
    if WORLD == 1:
        return
    accelerator, single = new_accelerator(), {"batch_size": None, "features": ["id"]}
    worker = {"num_workers": 1, "persistent_workers": True}  # so that it can be stopped
    for dispatch, source, options in [
        (True, dataset(**single), {}),
        (False, dataset(**single), {}),
        (False, Wrapper(dataset(**single)), {}),
        (False, Wrapper(Loader(dataset(**single))), {}),
        (False, Wrapper(dataset(**single)), {**worker, "multiprocessing_context": "fork"}),
        (True, Wrapper(dataset(**single)), {**worker, "multiprocessing_context": "spawn"}),
    ]:
        accelerator.dataloader_config.dispatch_batches = dispatch
        loader = accelerator.prepare(DataLoader(source, 8, **options))
        with pytest.raises(ValueError, match="a second time"):
            list(loader)
        loader.end()
        stop_workers(loader.base_dataloader)
    accelerator.dataloader_config.dispatch_batches = True
    if RANK == 0:  # which alone reads when it dispatches
        loader = accelerator.prepare(DataLoader(Wrapper(dataset(**single)), 8))
        with pytest.raises(ValueError, match="a second time"):
            list(loader)
        loader.end()
    whole = accelerator.prepare(DataLoader(Wrapper(dataset(**single, rank=0, world_size=1)), 8))
    assert sorted(flat(accelerator.gather_for_metrics(b["id"]).tolist() for b in whole)) == ALL
    accelerator.dataloader_config.dispatch_batches = None
    ragged = DataLoader(dataset().records, 8, collate_fn=tf2torch.collate)
    whole = accelerator.prepare(ragged)
    assert sorted(flat(accelerator.gather_for_metrics(b["id"]).tolist() for b in whole)) == ALL


def case_a_spawned_worker_knows_the_rank_from_its_parents_group():
    if RANK == 1:
        options = {"num_workers": 1, "multiprocessing_context": "spawn"}
        with pytest.MonkeyPatch.context() as patch:
            patch.delitem(os.environ, "RANK")
            patch.delitem(os.environ, "WORLD_SIZE")
            assert steps_of(DataLoader(dataset(shuffle=True), None, **options)) == epochs(1)
    assert of_all_ranks([RANK]) == list(range(WORLD))


def case_prepare_says_what_to_give_it():
    with pytest.raises(TypeError, match=r"wrap it in tf2torch\.Loader"):
        prepare(new_accelerator(), dataset())
