"""DDP over files of 50, 31 and 20 records, with checkpoints that survive a change of world size.

torchrun --nproc-per-node 3 examples/distributed.py FOLDER [--gzip] [--crash-at STEP]

Run it again on the same FOLDER, with any number of ranks, to continue after a crash.
"""

import argparse
import gc
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist

# DDP imports this when it is first used. It would then hold the process group for good, and a
# gloo thread that is still running when Python ends can abort the process.
import torch.distributed.nn

import tf2torch

COUNTS = (50, 31, 20)


def write_data(folder, compression):
    next_id = 0
    for shard, count in enumerate(COUNTS):
        with tf2torch.TFRecordWriter(folder / f"part-{shard}", compression=compression) as writer:
            for _ in range(count):
                x = torch.randn(4)
                writer.write({"id": next_id, "x": x, "y": x.sum()})
                next_id += 1


def save(state, path):
    """A crash while saving leaves the older checkpoint whole."""
    torch.save(state, path.with_suffix(".tmp"))
    path.with_suffix(".tmp").replace(path)


def gather(value):
    """Every rank's value, as a list."""
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def train(arguments):
    data, checkpoint = arguments.folder / "data", arguments.folder / "checkpoint.pt"
    rank, world = dist.get_rank(), dist.get_world_size()
    if rank == 0 and not data.exists():
        write_data(data, "gzip" if arguments.gzip else None)
    dist.barrier()

    dataset = tf2torch.TFRecordDataset(data, batch_size=4, shuffle=True)
    loader = tf2torch.Loader(dataset, num_workers=2, device="cpu")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    seen = []  # the ids of this epoch's records, over all ranks
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        if len(saved["seen"]) < sum(COUNTS):  # otherwise a new epoch starts
            seen = saved["seen"]

    steps = 0
    for batch in loader:
        if steps == arguments.crash_at and rank == world - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        loss = torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps += 1
        for ids in gather(batch["id"].tolist()):
            seen += ids
        if rank == 0 and steps % 2 == 0:  # the loader's state is the same on every rank
            state = {"model": model.state_dict(), "loader": loader.state_dict(), "seen": seen}
            save(state, checkpoint)

    all_steps = gather(steps)
    if rank == 0:
        duplicates = len(seen) - len(set(seen))
        missing = sum(COUNTS) - len(set(seen))
        print(f"{duplicates} duplicates, {missing} missing, steps by rank: {all_steps}")
        checkpoint.unlink(missing_ok=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--crash-at", type=int, help="kill the last rank in this step")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(arguments)
    gc.collect()  # the model holds the group too
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
