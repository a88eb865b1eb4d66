"""Real TensorFlow against a stand-in CUDA driver that logs every call."""

import platform
import sys

import pytest

from tests.support.helpers import ROOT, numbered, run, run_script

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="only there is TensorFlow built for CUDA",
)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    run("sh", ROOT / "tests/fake_cuda/build_driver.sh", folder)
    return folder


@pytest.fixture
def watch(driver, tmp_path, monkeypatch):
    """Runs a script, and returns its result, the contexts made, and the MiB allocated."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def watched(code, *arguments):
        log = tmp_path / "log"
        result = run_script(
            tmp_path,
            code,
            *arguments,
            env={"LD_LIBRARY_PATH": str(driver), "FAKE_CUDA_LOG": str(log)},
        )
        calls = [line.split() for line in log.read_text().splitlines()]
        taken = sum(
            int(call[3].removeprefix("bytes="))
            for call in calls
            if call[1] in ("cuMemCreate", "cuMemAlloc_v2")
        )
        return result, sum(call[1] == "cuDevicePrimaryCtxRetain" for call in calls), taken >> 20

    return watched


def test_left_alone_tensorflow_takes_the_gpu_and_we_say_which_line_to_add(watch):
    code = """
        import json, warnings, tensorflow as tf, tf2torch

        ready = tf.data.Dataset.range(3)
        with warnings.catch_warnings(record=True) as warned:
            list(tf2torch.TFDataset(ready))
        try:
            tf2torch.configure_tensorflow()
        except tf2torch.WorkerSafetyError as error:
            print(
                json.dumps(
                    [str(error), *(str(w.message) for w in warned if "GPU" in str(w.message))]
                )
            )
    """
    messages, contexts, taken = watch(code)
    assert contexts and taken > 14_000
    assert [
        "configure_tensorflow() right after your imports" in message for message in messages
    ] == [True, True]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_with_us_no_process_makes_a_context_or_allocates(watch, tmp_path, method):
    code = """
        import ctypes, json, os, sys, tf2torch, torch
        from torch.utils.data import DataLoader

        def pipeline(shard):
            import tensorflow as tf

            return tf.data.Dataset.range(8).shard(shard.count, shard.index)

        def late_import(record):
            import tensorflow as tf

            return int(tf.constant(1) + 0), tf.config.threading.get_intra_op_parallelism_threads()

        class Anyones(torch.utils.data.Dataset):
            def __len__(self):
                return 1

            def __getitem__(self, index):
                return late_import(index)

        if __name__ == "__main__":
            options = {"multiprocessing_context": sys.argv[2], "num_workers": 1}
            late = list(
                DataLoader(
                    tf2torch.TFRecordDataset(sys.argv[1], transform=late_import), None, **options
                )
            )
            import tensorflow as tf

            gpus = len(tf.config.list_physical_devices("GPU"))  # which a forked worker inherits
            anyones = list(
                DataLoader(Anyones(), None, worker_init_fn=tf2torch.worker_init_fn, **options)
            )
            ids = [
                i.item()
                for i in tf2torch.Loader(
                    tf2torch.TFDataset(pipeline), **{**options, "num_workers": 2}
                )
            ]
            here = list(
                tf2torch.TFRecordDataset(sys.argv[1], tf_transform=lambda record: record["id"] + 1)
            )
            count = ctypes.c_int()
            ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count))
            torch_keeps_it = count.value == 1 and "CUDA_VISIBLE_DEVICES" not in os.environ
            print(
                json.dumps(
                    [
                        gpus,
                        late[0][0],
                        min(late[0][1], anyones[0][1]) > 0,
                        ids,
                        int(here[0]),
                        torch_keeps_it,
                    ]
                )
            )
    """
    assert watch(code, numbered(tmp_path / "data", [1]), method) == (
        [1, 1, True, list(range(8)), 1, True],
        0,
        0,
    )


@pytest.mark.parametrize(
    ("choice", "least", "most"),
    [
        ("tf2torch.configure_tensorflow(); tf2torch.configure_tensorflow(gpu=True)", 1, 10),
        ("tf2torch.configure_tensorflow(gpu=True, memory_limit_mb=500)", 400, 500),
        (
            "gpu = tf.config.list_physical_devices('GPU')[0]; "
            "tf.config.experimental.set_memory_growth(gpu, True)",
            1,
            10,
        ),
    ],
)
def test_a_choice_to_share_the_gpu_is_respected(watch, choice, least, most):
    code = f"""
        import tensorflow as tf, tf2torch
        {choice}
        list(tf2torch.TFDataset(lambda shard: tf.data.Dataset.range(3)))
        tf.constant(1.0)
        print(len(tf.config.list_logical_devices("GPU")))
    """
    gpus, _, taken = watch(code)
    assert (gpus, least <= taken <= most) == (1, True)


def test_hiding_the_gpu_starts_no_driver_so_workers_are_quiet_and_forked_ranks_work(
    watch, tmp_path, monkeypatch
):
    code = """
        import ctypes, json, os, sys, tensorflow as tf, tf2torch, torch

        def pipeline(shard):
            return tf.data.Dataset.range(3).map(lambda x: x + 1)

        def gpus_of_a_forked_rank():
            if not (child := os.fork()):
                driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
                driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count))
                os._exit(count.value)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        def complains(work):
            with open(os.path.join(sys.argv[1], "errors"), "w+") as errors:
                os.dup2(errors.fileno(), 2)
                assert len(list(work)) == 3
                errors.seek(0)
                return "failed call to cuInit" in errors.read()

        class ByHand(torch.utils.data.IterableDataset):
            def __iter__(self):
                os.environ["CUDA_VISIBLE_DEVICES"] = ""
                return map(int, pipeline(None))

        results = {
            "worker": complains(tf2torch.Loader(tf2torch.TFDataset(pipeline), num_workers=1)),
            "control worker": complains(torch.utils.data.DataLoader(ByHand(), num_workers=1)),
        }
        tf2torch.configure_tensorflow()
        list(tf2torch.TFDataset(pipeline))
        results["rank"] = gpus_of_a_forked_rank()
        try:  # the control: this has to look for GPUs
            tf2torch.configure_tensorflow(gpu=True)
        except tf2torch.WorkerSafetyError as error:
            results["too late"] = "has no GPU" in str(error)
        results["control rank"] = gpus_of_a_forked_rank()
        print(json.dumps(results))
    """
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    assert watch(code, tmp_path)[0] == {
        "worker": False,
        "control worker": True,
        "rank": 1,
        "control rank": 0,
        "too late": True,
    }
