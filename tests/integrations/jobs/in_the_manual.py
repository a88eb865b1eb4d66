import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from tests.integrations.jobs.common import ALL, RANK, WORLD, barrier, of_all_ranks, recipes
from tests.support.helpers import flat


def case_the_recipes_run_and_do_what_they_say():
    code = recipes()
    sample = code.pop("Trainers and the stock DataLoader")
    del code["Tensor parallelism and launchers"]  # mesh.py has its four ranks
    if RANK == 0:
        exec(sample, {})
    barrier()
    found, compiles = {heading: {} for heading in code}, CompileCounter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "compile", functools.partial(torch.compile, backend=compiles))
        for heading, lines in code.items():
            exec(lines, found[heading])
            barrier()
    assert of_all_ranks(flat(ids.tolist() for ids, _ in found["Lightning"]["predictions"])) == ALL
    assert len(found["Accelerate"]["errors"]) == len(found["Transformers"]["logits"]) == 101
    assert len(of_all_ranks(found["Keras"]["predictions"].tolist())) == 101
    checkpoints = found["Distributed checkpoints"]
    assert sorted(of_all_ranks(checkpoints["seen"])) == ALL
    plain = found["A plain loop"]
    assert (plain["resumed"], plain["loader"].epoch) == (2 * len(plain["loader"]), 3)
    assert compiles.frame_count == 1
    assert len(found["The stock DataLoader"]["loader"]) == -(-101 // (8 * WORLD))
