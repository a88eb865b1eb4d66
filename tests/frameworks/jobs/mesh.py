"""Four ranks, as two data-parallel pairs of tensor-parallel partners."""

import os
import re
from pathlib import Path

import torch
import torch.distributed.tensor.parallel  # once, rather than in each rank

from tests.frameworks.jobs.common import ALL, dataset, of_all_ranks, recipes, warnings_with
from tests.helpers import flat, ids_of
from tf2torch import Loader


def one_rank(rank):
    meeting = f"file://{os.getcwd()}/meeting"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=4)
    with warnings_with("process group") as warned:
        assert of_all_ranks(ids_of(Loader(dataset()))) == ALL
        exec(recipes()["Tensor parallelism and launchers"], recipe := {})
    assert not warned
    first, partner, second, its_partner = of_all_ranks([ids_of(recipe["loader"])])
    assert (first, second, sorted(first + second)) == (partner, its_partner, ALL)

    guessing = Loader(dataset())
    with warnings_with("process group of 2") as warned:
        list(guessing), list(guessing)
    (message,) = warned
    by_mesh, by_world = re.findall(r"pass (rank=.*?\(\))(?: for|\.$)", message)
    with warnings_with("process group") as warned:
        for arguments, copies in [(by_mesh, 2), (by_world, 1)]:
            options = eval(f"dict({arguments})", {"mesh": recipe["mesh"], "torch": torch})
            assert sorted(of_all_ranks(ids_of(dataset(**options)))) == sorted(flat([ALL] * copies))
    assert not warned
    Path(f"done-{rank}").touch()
    torch.distributed.barrier()


if __name__ == "__main__":
    exec(recipes()["Trainers and the stock DataLoader"], {})
    torch.multiprocessing.start_processes(one_rank, nprocs=4, start_method="fork")
