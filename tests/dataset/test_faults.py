import os
import signal

import pytest
from torch.utils.data import DataLoader

from tests.support.helpers import ids_of, numbered, run_script, write
from tf2torch import CorruptRecordError, Loader, TFRecordDataset, WorkerSafetyError


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(path.with_name("part-00000").read_bytes())


def replace(path):
    write(path, [{"id": -1, "pad": b""}])


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fault", [truncate, overwrite, replace, os.unlink])
def test_a_file_that_changes_mid_epoch_gives_its_old_data_or_an_error(
    tmp_path, fault, victim, compression
):
    numbered(tmp_path, [200, 200], compression, padding=50_000, start=200)
    batches = iter(
        TFRecordDataset(
            tmp_path, ["id"], batch_size=10, threads=1, shuffle_buffer_mb=1, on_error="skip"
        )
    )
    ids = ids_of([next(batches)])
    fault(tmp_path / f"part-{victim:05}")
    try:
        for batch in batches:
            ids += batch["id"].tolist()
    except (CorruptRecordError, FileNotFoundError) as error:
        assert f"part-{victim:05}" in str(error)
    else:
        assert (len(ids), victim) == (400, 0)  # an open file outlives its name
    assert ids == list(range(200, 200 + len(ids)))


def test_a_killed_worker_is_a_prompt_error(tmp_path):
    def die(batch):
        return os.kill(os.getpid(), signal.SIGKILL) if batch["id"][0] == 8 else batch

    dataset = TFRecordDataset(numbered(tmp_path, [50]), batch_size=4, transform=die)
    with pytest.raises(WorkerSafetyError, match=r"Worker 0 .* was killed"):
        list(Loader(dataset, num_workers=2, multiprocessing_context="fork"))


def test_workers_need_no_shared_memory(tmp_path, monkeypatch):
    path = write(tmp_path / "data", [{"id": i, "big": [0.5] * 100_000} for i in range(6)])
    monkeypatch.setattr("tf2torch.engine.transit.shared_memory_free", lambda: 1 << 20)
    dataset = TFRecordDataset(path, batch_size=2)
    for loader in [
        DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork"),
        Loader(dataset, num_workers=2),
    ]:
        assert [(batch["big"].is_shared(), batch["big"].sum()) for batch in loader] == [
            (False, 100_000)
        ] * 3


def test_ten_thousand_files_under_a_limit_of_256_descriptors(tmp_path):
    code = """
        import json, resource, sys, tf2torch
        from tests.support.helpers import COMPRESS, example, frames, ids_of, ints

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for i in range(10_000):
            with open(f"{sys.argv[1]}/data-{i:05}", "wb") as file:
                file.write(
                    COMPRESS["gzip" if i >= 9000 else None](frames([example(id=ints(i))] * 2))
                )
        found = [
            sorted(
                ids_of(
                    tf2torch.Loader(
                        tf2torch.TFRecordDataset(
                            sys.argv[1] + pattern, batch_size=500, shuffle=True
                        )
                    )
                )
            )
            for pattern in ("/data-0[0-8]*", "/data-*")
        ]
        print(
            json.dumps([ids == sorted(2 * list(range(n))) for ids, n in zip(found, (9000, 10_000))])
        )
    """
    assert run_script(tmp_path, code, tmp_path) == [True, True]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_fork_while_our_threads_run_harms_neither_side(tmp_path, compression):
    code = """
        import json, os, sys, tf2torch
        from tests.support.helpers import ids_of

        dataset = tf2torch.TFRecordDataset(
            sys.argv[1], batch_size=50, shuffle=True, shuffle_buffer_mb=2, transform=dict
        )
        ids, codes = [], []
        for step, batch in enumerate(tf2torch.Loader(dataset)):
            ids += batch["id"].tolist()
            if step % 20 == 0:
                if not (child := os.fork()):
                    sys.exit(
                        sorted(ids_of(dataset)) != list(range(4000))
                    )  # also frees the inherited iterator
                codes.append(os.waitpid(child, 0)[1])
        print(json.dumps([sorted(ids) == list(range(4000)), codes]))
    """
    assert run_script(
        tmp_path, code, numbered(tmp_path / "data", [2000] * 2, compression, padding=5000)
    ) == [True, [0] * 4]


def test_200_epochs_leave_no_descriptor_thread_or_object_behind(tmp_path):
    code = """
        import gc, json, sys, time, psutil, tf2torch

        loaders = [
            tf2torch.Loader(
                tf2torch.TFRecordDataset(path, batch_size=16, shuffle=True, transform=transform)
            )
            for path in sys.argv[1:]
            for transform in (None, dict)
        ]

        def after(epochs):
            for epoch in range(epochs):
                for loader in loaders:
                    list(loader) if epoch % 2 else next(iter(loader))
            gc.collect()
            sys._clear_type_cache()  # it holds on to the names that were looked up
            time.sleep(0.1)
            return (
                psutil.Process().num_fds(),
                psutil.Process().num_threads(),
                sys.getallocatedblocks(),
            )

        before = after(20)
        print(json.dumps([now - then for now, then in zip(after(200), before)]))
    """
    descriptors, threads, blocks = run_script(
        tmp_path,
        code,
        numbered(tmp_path / "a", [40, 40]),
        numbered(tmp_path / "b", [40, 40], "gzip"),
    )
    assert (descriptors, threads) == (0, 0)
    assert blocks < 400
