"""Whole jobs in the real trainers. Each has a launch of its own, for all of its cases."""

import sys

import pytest

from tests.support.helpers import ROOT, free_port, run, torchrun, write

JOB = ROOT / "tests/integrations/jobs/main.py"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def record(i):
        tokens = [1 + (i * n) % 15 for n in range(1, 5)]
        return {"some": [i] * (1 + i % 3), "id": i, "x": [i / 100, 1.0], "input_ids": tokens}

    for name, ids in [("a", range(50)), ("b", range(50, 81)), ("c", range(81, 101))]:
        write(tmp_path / "records" / name, map(record, ids))
    monkeypatch.chdir(tmp_path)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path, "KERAS_HOME": tmp_path}
    for name, value in {**offline, "KERAS_BACKEND": "torch", "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["accelerate", "transformers", "keras", "lightning", "the_manual"])
def test_a_trainers_cases(folder, name, ranks):
    job = JOB, f"in_{name}", "case_"
    torchrun(ranks, *job) if ranks > 1 else run(sys.executable, *job)
    assert len(list(folder.glob("done-*"))) == ranks


def test_under_lightnings_own_launcher(folder):
    run(sys.executable, JOB, "in_lightning", "under_its_own", env={"MASTER_PORT": str(free_port())})
    assert len(list(folder.glob("done-*"))) == 2


def test_four_ranks_follow_their_mesh_and_refuse_to_differ(folder):
    run(sys.executable, JOB.with_name("four_ranks.py"))
    assert len(list(folder.glob("done-*"))) == 4
