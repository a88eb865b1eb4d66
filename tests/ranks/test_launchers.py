"""What is made of each launcher's environment: the rank, and the share of the cores."""

import os
import pickle
import re
import sys

import pytest
from torch.utils.data import DataLoader

from tests.support.helpers import drain, ids_of, numbered
from tf2torch import Loader, ResidentLoader, TFRecordDataset
from tf2torch.runtime import cores
from tf2torch.runtime.slots import thread_budget

SRUN = {"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4"}
TORCHRUN = {"LOCAL_WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "0"}


@pytest.fixture
def launch(monkeypatch):
    for name in list(os.environ):
        if re.match("SLURM|OMPI|PMI_|MPI_|PJRT|TORCHELASTIC|LOCAL_|NODE_RANK|RANK|WORLD_S", name):
            monkeypatch.delenv(name)
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", [8])


@pytest.mark.parametrize(
    ("variables", "own", "parents", "files", "threads"),
    [
        ({"SLURM_NTASKS_PER_NODE": "8", "SLURM_CPUS_PER_TASK": "12"}, 12, 96, {}, 12),
        ({"SLURM_NTASKS_PER_NODE": "8", "SLURM_CPUS_PER_TASK": "6"}, 48, 48, {}, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_CPUS_ON_NODE": "24"}, 24, 96, {}, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_CPUS_ON_NODE": "24"}, 6, 96, {}, 6),
        ({"SLURM_NTASKS_PER_NODE": "1", "SLURM_CPUS_PER_TASK": "32", **TORCHRUN}, 32, 32, {}, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 12, 96, {}, 12),  # bound to cores
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 48, 96, {}, 12),  # to a socket
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 96, 96, {}, 12),  # not at all
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8", "LOCAL_WORLD_SIZE": "8"}, 12, 96, {}, 12),
        ({"MPI_LOCALNRANKS": "8"}, 16, 16, {"cpuset.cpus.effective": "0-7,8,9-15\n"}, 2),
        (TORCHRUN, 16, 16, {}, 4),
        (TORCHRUN, 12, 48, {}, 12),  # --numa-binding
        ({}, 96, 96, {"cpu.max": "250000 100000\n"}, 3),
        ({}, 96, 96, {"cpu.max": "max 100000\n"}, 16),
        ({}, 96, 96, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({}, 8, 96, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        (TORCHRUN, 96, 96, {"cpu.max": "800000 100000\n"}, 2),
        (TORCHRUN, 2, 2, {}, 1),
    ],
)
def test_the_cores_are_divided_once(
    launch, monkeypatch, tmp_path, variables, own, parents, files, threads
):
    launch(variables)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(
        os, "sched_getaffinity", lambda pid: set(range(parents if pid else own)), raising=False
    )
    assert thread_budget() == threads


def refusal_of(source):
    """A peek is never refused."""
    next(iter(source))
    with pytest.raises(ValueError) as refused:
        drain(source) if getattr(source, "num_workers", 0) else list(source)
    return str(refused.value)


@pytest.mark.parametrize("variables", [SRUN, OPEN_MPI, {"PMI_RANK": "1", "PMI_SIZE": "4"}])
def test_ranks_with_no_group_are_refused_and_the_arguments_given_work(launch, data, variables):
    launch(variables)
    message = refusal_of(ResidentLoader(TFRecordDataset(data), 2))
    for wrap in (
        lambda d: d,
        Loader,
        lambda d: DataLoader(d, 2),
        lambda d: DataLoader(d, 2, collate_fn=list),
        lambda d: DataLoader(d, 2, num_workers=2),
        lambda d: Loader(DataLoader(d, 2)),
    ):
        assert refusal_of(wrap(TFRecordDataset(data))) == message
    divide, whole = re.search(r"or pass (.*)\. To read all of it, pass (.*)\.", message).groups()
    assert ids_of(TFRecordDataset(data, **eval(f"dict({divide})"))) == [2, 3]
    assert ids_of(TFRecordDataset(data, **eval(f"dict({whole})"))) == list(range(8))


def test_xlas_ranks_are_refused_too(launch, data):
    launch({"PJRT_LOCAL_PROCESS_COUNT": "4"})
    assert "rank=torch_xla.runtime.global_ordinal()" in refusal_of(TFRecordDataset(data))


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, 8),  # a batch script, which is one process
        ({**SRUN, "RANK": "1", "WORLD_SIZE": "2"}, 4),
        ({**OPEN_MPI, "OMPI_COMM_WORLD_SIZE": "1"}, 8),
    ],
)
def test_a_rank_that_is_known_is_used(launch, data, variables, count):
    launch(variables)
    assert len(ids_of(TFRecordDataset(data))) == count


def test_lightnings_variables_without_lightning_are_refused(launch, data, monkeypatch):
    launch({"WORLD_SIZE": "2", "LOCAL_RANK": "1", "NODE_RANK": "0"})
    for name in [name for name in sys.modules if "lightning" in name.partition(".")[0]]:
        monkeypatch.delitem(sys.modules, name)
    assert "WORLD_SIZE is 2" in refusal_of(TFRecordDataset(data))


def test_a_loader_that_has_been_peeked_at_can_be_sent_to_spawned_ranks(data):
    for loader in (Loader(TFRecordDataset(data)), ResidentLoader(TFRecordDataset(data), 2)):
        next(iter(loader))
        assert ids_of(pickle.loads(pickle.dumps(loader))) == list(range(8))
