"""The ranks of a job divide each scan, and none depends on another's taking part."""

import itertools
import json
import runpy
import sys

import numpy as np
import pytest

from tests.support.documents import write_documents
from tests.support.helpers import ROOT, flip, numbered, run, run_script, torchrun, write
from tests.support.machines import cold_killed_and_restarted
from tests.support.server import Server
from tf2torch import Loader

LENGTHS = [100 + n % 50 for n in range(6000)]

# Three forked ranks, each with a cache of its own, run every case in turn.
JOB = """
import contextlib, json, os, sys, time, urllib.request, torch, torch.distributed as dist
from tf2torch import Fixed, TFRecordDataset, VarLen
from tf2torch.ranks import divide

url, folder = sys.argv[1:]
paths = [f"{url}/part-{n:05}" for n in range(12)]
specs = {"n": Fixed(int), "tokens": VarLen(torch.int64)}
divide.PATIENCE = 1.0

def mark(name):
    dist.barrier()
    with contextlib.suppress(OSError):
        urllib.request.urlopen(f"{url}/{name}")
    dist.barrier()

def is_long(batch):
    return batch["tokens"].lengths >= 140

def numbers(dataset):
    return [int(record["n"]) for record in dataset.records]

def rank_of(rank):
    os.environ["TF2TORCH_CACHE"] = f"{folder}/cache-{rank}"
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=3)
    dataset, found = TFRecordDataset(paths, specs, batch_size=4), {}
    mark("start")
    len(dataset)
    mark("index")
    long = dataset.filter(is_long, keys="tokens")
    mark("filter")
    halved = dataset.derive(lambda r: {"half": r["tokens"][::2]}, keys="tokens")
    mark("derive")
    found["rows"] = len(halved.pack("half", 64).records)
    mark("lengths")
    half = halved.statistics("half")["half"]
    found["statistics"] = [half.count, half.mean.item(), half.std.item(), half.q99.item()]
    mark("statistics")
    found["long"] = numbers(long)

    local = TFRecordDataset(f"{folder}/data", specs)
    if rank == 1:
        found["alone"] = numbers(local.filter(is_long, keys="tokens"))
    dist.barrier()

    twins = [TFRecordDataset(f"{folder}/{name}/a", specs) for name in ("clean", "noisy")]
    found["twins"] = [twin.statistics("n")["n"].max.item() for twin in twins]

    seen = set()
    def is_new(batch):
        return [n not in seen and not seen.add(n) for n in batch["tokens"].lengths.tolist()]
    found["first of each length"] = numbers(local.filter(is_new, keys="tokens"))

    own = lambda batch: batch["tokens"].lengths % 3 == dist.get_rank()
    whole = TFRecordDataset(f"{folder}/data", specs, rank=0, world_size=1)
    found["own"] = len(whole.filter(own, keys="tokens"))
    for turn in range(3):
        try:
            if turn == rank:
                local.filter(own, keys="tokens")
        except ValueError as error:
            found["refused"] = str(error)
        dist.barrier()

    def dying(batch):
        if dist.get_rank() == 2 and len(batch["tokens"]) > 100:
            open(f"{folder}/died", "w").close()
            os._exit(0)
        return is_long(batch)
    json.dump(found, open(f"{folder}/found-{rank}", "w"))
    while rank < 2 and not os.path.exists(f"{folder}/died"):
        time.sleep(0.01)
    found["survived"] = len(local.filter(dying, keys="tokens").records)
    json.dump(found, open(f"{folder}/found-{rank}", "w"))
    os._exit(0)

torch.multiprocessing.start_processes(rank_of, nprocs=3, start_method="fork")
print(json.dumps([json.load(open(f"{folder}/found-{rank}")) for rank in range(3)]))
"""


def test_three_machines_read_the_data_about_once_for_each_scan(tmp_path):
    data = write_documents(tmp_path / "data", LENGTHS, files=12)
    size = sum(path.stat().st_size for path in data.iterdir())
    for name, odd in [("clean", 1), ("noisy", 2)]:  # of one size, and with the same end
        write(tmp_path / name / "a", [{"n": odd if n == 77 else 1} for n in range(999)])
    with Server(data) as server:
        ranks = run_script(tmp_path, JOB, server.url, tmp_path)
    marks = ["start", "index", "filter", "derive", "lengths", "statistics"]
    for before, after in itertools.pairwise(marks):
        share = (server.sent_before[f"/{after}"] - server.sent_before[f"/{before}"]) / size
        assert share < 0.1 if after == "derive" else 1 <= share < 1.3, (after, share)

    long = [n for n, length in enumerate(LENGTHS) if length >= 140]
    halves = np.concatenate([1000 * (n + 1) + np.arange(0, x, 2) for n, x in enumerate(LENGTHS)])
    expected = [len(halves), halves.mean(), halves.std(), np.quantile(halves, 0.99)]
    for rank, found in enumerate(ranks):
        assert found["long"] == long and found["rows"] == -(-len(halves) // 64)
        assert found["statistics"] == ranks[0]["statistics"] == pytest.approx(expected)
        assert found["first of each length"] == list(range(50)) and found["twins"] == [1, 2]
        assert found["own"] == sum(length % 3 == rank for length in LENGTHS)
        assert ("must depend on its record alone" in found.get("refused", "")) == (rank > 0)
    assert ranks[1]["alone"] == long
    assert [found.get("survived") for found in ranks] == [len(long), len(long), None]


def test_the_command_divides_its_files_under_torchrun(tmp_path):
    data = numbered(tmp_path / "data", [50] * 8, padding=20_000)
    size = sum(path.stat().st_size for path in data.iterdir())
    flip(data / "part-00005", 100)
    with Server(data) as server:
        command = ROOT / "tf2torch/__main__.py", "verify", f"{server.url}/part-{{00000..00007}}"
        done = torchrun(2, *command, "--json", check=False)
    report = json.loads(done.stdout)
    assert done.returncode and size <= server.sent < 1.3 * size
    assert (report["good_records"], len(report["damage"])) == (399, 1)

    flip(data / "part-00005", 100)
    done = torchrun(2, ROOT / "tf2torch/__main__.py", "index", data, "--lengths=id", "--json")
    together = {path: path.read_bytes() for path in data.glob("tf2torch.index")}
    assert json.loads(done.stdout)["records"] == 400 and len(list(data.glob("*.index"))) == 2
    run(sys.executable, "-m", "tf2torch", "index", data)
    assert {path: path.read_bytes() for path in together} == together


def test_two_machines_scan_once_and_start_again_from_their_caches(tmp_path):
    _, shares, steps = cold_killed_and_restarted(tmp_path, 800, 8, 16, ranks=1)
    assert 2.5 < shares["cold"] < 4 and shares["again"] < 0.7
    mixture = runpy.run_path(str(ROOT / "examples/robot_mixture.py"))["mixture"]
    with Server(tmp_path / "data") as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", "0"), patch.setenv("WORLD_SIZE", "2")
        batches = itertools.islice(Loader(mixture(server.url)), 20)
        assert steps == [int(batch["frames"].sum()) for batch in batches]
