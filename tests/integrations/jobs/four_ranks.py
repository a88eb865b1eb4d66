"""What ranks make of meshes and groups, and which differences between them are refused."""

import gc
import itertools
import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed.tensor.parallel  # once, rather than in each rank
from rich.progress import track
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, Subset

from tests.integrations.jobs.common import ALL, barrier, dataset, of_all_ranks, recipes
from tests.support.helpers import drain, flat, ids_of
from tf2torch import Loader, ResidentLoader, TFRecordDataset, mix

FILES = ["records/a", "records/b", "records/c"]
READERS = [
    Loader,
    lambda data: data,
    lambda data: DataLoader(data, None, num_workers=1),
    lambda data: ResidentLoader(data, 5),
]


def refusals(source):
    """Of all ranks. Whichever comes first has nothing to compare with."""
    next(iter(source), None)
    try:
        drain(source) if getattr(source, "num_workers", 0) else list(source)
    except ValueError as error:
        return of_all_ranks([str(error)])
    return of_all_ranks([])


def differences_are_refused_by_name(rank):
    odd = int(rank == 1)
    unlike = {
        "the seed is": lambda: dataset(5, shuffle=True, seed=7 + odd),
        "the drop_last is": lambda: dataset(5, drop_last=bool(odd)),
        "the count of records is": lambda: TFRecordDataset(FILES[odd], batch_size=5),
    }
    made = [(text, read(make())) for text, make in unlike.items() for read in READERS]
    turned = FILES[:: 1 - 2 * odd]
    made += [("fingerprint", TFRecordDataset(turned, index=index)) for index in (True, False)]
    made += [("the batch_size is", dataset(5 + odd))]
    made += [("the subset is", ResidentLoader(Subset(torch.arange(99), range(odd, 80 + odd)), 5))]
    made += [("the same seed", mix([dataset(5), dataset(5, seed=odd)], [1, 1], steps=3))]
    moved, behind = Loader(dataset(5, shuffle=True)), Loader(dataset(5))
    moved.set_epoch(odd)
    behind.load_state_dict({**behind.state_dict(), "history": [[4, 5, 1 + odd]]})
    for text, source in [*made, ("the epoch is", moved), ("the position is", behind)]:
        found = refusals(source)
        assert found and all(text in message for message in found), (text, found)


def a_rank_may_peek_evaluate_and_show_progress_alone(rank):
    loaders = {name: Loader(dataset(5, shuffle=True, seed=len(name))) for name in ("val", "train")}
    in_order, seen = Loader(dataset(5)), []
    for _ in range(3):
        if rank == 0:
            next(iter(loaders["train"])), list(in_order), list(dataset(7, rank=0, world_size=1))
        for name, loader in loaders.items():
            if name == "train" or rank == 0:
                found = ids_of(track(loader, disable=True) if rank == 0 else loader)
        seen += found
        assert of_all_ranks(ids_of(in_order)) == ALL
    assert sorted(of_all_ranks(seen)) == sorted(ALL * 3)
    own = TFRecordDataset(FILES[rank % 3], rank=0, world_size=1, shuffle=True, seed=rank)
    assert len(ids_of(own)) == len(own)


def shares():
    """Each rank's share, as the number of the first rank that has it."""
    found = of_all_ranks([ids_of(Loader(dataset(shuffle=True)))])
    assert sorted(flat(share for share, _ in itertools.groupby(sorted(found)))) == ALL
    return [found.index(share) for share in found]


def a_named_mesh_gives_the_rank():
    for shape, names, wanted in [
        ((4,), ("tp",), [0, 0, 0, 0]),
        ((4,), ("world",), [0, 1, 2, 3]),
        ((2, 2), ("replicate", "shard"), [0, 1, 2, 3]),
        ((2, 1, 2), ("pp", "dp_replicate", "dp_shard"), [0, 1, 0, 1]),
        ((2, 2), ("data_parallel", "tensor_parallel"), [0, 0, 2, 2]),
    ]:
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        assert shares() == wanted, names
        del mesh
        gc.collect()


def a_group_that_no_mesh_explains_is_refused_and_the_advice_works():
    mesh = {"dp": init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))["rows"]}
    guessing = Loader(dataset(5))
    next(iter(guessing))
    with pytest.raises(ValueError, match="there is a process group of") as refused:
        list(guessing)
    by_mesh, by_world = re.findall(r"pass (rank=.*?\(\))(?: for|\.$)", str(refused.value))
    for arguments, copies in [(by_mesh, 2), (by_world, 1)]:
        options = eval(f"dict({arguments})", {"mesh": mesh, "torch": torch})
        assert sorted(of_all_ranks(ids_of(dataset(**options)))) == sorted(ALL * copies)


def one_rank(rank):
    meeting = f"file://{os.getcwd()}/meeting"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=4)
    differences_are_refused_by_name(rank)
    a_rank_may_peek_evaluate_and_show_progress_alone(rank)
    a_named_mesh_gives_the_rank()
    a_group_that_no_mesh_explains_is_refused_and_the_advice_works()
    exec(recipes()["Tensor parallelism and launchers"], recipe := {})
    for loader in (recipe["loader"], DataLoader(dataset(), None, num_workers=1)):
        first, partner, second, its_partner = of_all_ranks([ids_of(loader)])
        assert (first, second, sorted(first + second)) == (partner, its_partner, ALL)
    Path(f"done-{rank}").touch()
    barrier()


if __name__ == "__main__":
    exec(recipes()["Trainers and the stock DataLoader"], {})
    torch.multiprocessing.start_processes(one_rank, nprocs=4, start_method="fork")
