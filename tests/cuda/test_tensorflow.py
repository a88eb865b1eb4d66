"""Real TensorFlow on the stand-in driver, beside real CUDA torch on the stand-in runtime."""

import importlib.util
import json
import sys

import pytest

from tests.cuda.support import needs_cuda, needs_stand_in
from tests.support.helpers import ROOT, numbered, run, script

pytestmark = [
    *needs_cuda,
    needs_stand_in,
    pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="it needs TensorFlow"),
]


@pytest.fixture(scope="module")
def on_two_gpus(tmp_path_factory):
    """Runs a script, and returns the JSON on its last line of output, and its error output."""
    folder = tmp_path_factory.mktemp("driver")
    run("sh", ROOT / "tests/fake_cuda/build_driver.sh", folder)
    env = {"LD_LIBRARY_PATH": str(folder), "FAKE_CUDA_DEVICES": "2", "TF_CPP_MIN_LOG_LEVEL": "0"}

    def results(code, *arguments):
        done = run(sys.executable, script(folder, code), *arguments, env=env)
        return json.loads(done.stdout.splitlines()[-1]), done.stderr

    return results


@pytest.fixture(scope="module")
def exchanged(on_two_gpus):
    code = """
        import json, numpy as np, tensorflow as tf, torch, tf2torch
        from tf2torch import to_tensorflow, to_torch

        tf2torch.configure_tensorflow(gpu=True)

        def filled(value, gpu):
            with tf.device(f"GPU:{gpu}"):
                return tf.identity(np.full(1000, value, np.float32))

        def after_reuse(convert, gpu=0):
            tensor = convert(filled(3, gpu))
            others = [filled(9, gpu) for _ in range(4)]
            return str(tensor.device), tensor[0].item()

        def bare_to_torch(tensor):
            return torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))

        def bare_to_tensorflow(tensor):
            return tf.experimental.dlpack.from_dlpack(tensor.__dlpack__())

        def waits_before_freeing(convert):
            converted, other = convert(torch.zeros(64).cuda()), torch.zeros(64).cuda()
            with torch.cuda.stream(foreign := torch.cuda.Stream()):  # stands for TensorFlow's
                other.clone()
            assert not foreign.query()
            del converted
            return foreign.query()

        def refuses(convert, tensor):
            try:
                convert(tensor)
            except BufferError:
                return True

        second = torch.arange(64.0).to("cuda:1")
        shared, source = to_tensorflow(second), filled(5, 1)
        results = {
            "copied": after_reuse(lambda t: to_torch(t, copy=True)),
            "copied on the second": after_reuse(lambda t: to_torch(t, copy=True), 1),
            "cloned by the user": after_reuse(lambda t: to_torch(t).clone()),
            "cloned bare": after_reuse(lambda t: bare_to_torch(t).clone()),
            "waits": waits_before_freeing(to_tensorflow),
            "waits bare": waits_before_freeing(bare_to_tensorflow),
            "second": shared.device[-5:],
            "second bare refuses": refuses(bare_to_tensorflow, second),
            "unaligned": to_torch(to_tensorflow(second[1:])).tolist(),
            "shares": [
                to_torch(shared).data_ptr() == second.data_ptr(),
                to_torch(source).data_ptr() == bare_to_torch(source).data_ptr(),
            ],
            "current": torch.cuda.current_device(),
        }
        print(json.dumps(results))
    """
    return on_two_gpus(code)[0]


def test_tensorflow_cannot_reuse_memory_that_torch_has_yet_to_read(exchanged):
    assert exchanged["copied"] == exchanged["cloned by the user"] == ["cuda:0", 3]
    assert exchanged["copied on the second"] == ["cuda:1", 3]
    assert exchanged["cloned bare"] == ["cuda:0", 9]  # the control


def test_torch_cannot_reuse_memory_that_another_stream_has_yet_to_read(exchanged):
    assert (exchanged["waits"], exchanged["waits bare"]) == (True, False)


def test_a_tensor_off_the_current_device_is_shared_where_it_is(exchanged):
    assert (exchanged["second"], exchanged["current"]) == ("GPU:1", 0)
    assert (exchanged["shares"], exchanged["unaligned"]) == ([True, True], list(range(1, 64)))
    assert exchanged["second bare refuses"]  # the control


def test_a_gpu_that_the_two_number_differently_is_crossed_through_the_host(on_two_gpus):
    code = """
        import json, numpy as np, tensorflow as tf, torch, tf2torch

        tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[1], "GPU")
        tf2torch.configure_tensorflow(gpu=True)
        with tf.device("GPU:0"):  # torch's cuda:1
            source = tf.identity(np.arange(3, dtype=np.float32))
        ours = tf2torch.to_torch(source)
        bare = torch.from_dlpack(tf.experimental.dlpack.to_dlpack(source))
        back = tf2torch.to_tensorflow(ours.to("cuda:0"))
        print(json.dumps([str(ours.device), back.numpy().tolist(), str(bare.device)]))
    """
    assert on_two_gpus(code)[0] == ["cpu", [0, 1, 2], "cuda:0"]


@pytest.mark.parametrize("ours", [True, False], ids=["ours", "control"])
def test_1_tensorflow_reads_records_in_a_worker_forked_after_cuda(on_two_gpus, tmp_path, ours):
    code = f"""
        import ctypes, sys, tensorflow as tf, torch, tf2torch

        class Records(torch.utils.data.IterableDataset):
            def __iter__(self):
                return (1 for _ in tf.data.TFRecordDataset(sys.argv[1]))

        torch.ones(1).cuda()
        ctypes.CDLL("libcuda.so.1").cuInit(0)  # as the real runtime would have
        loader = torch.utils.data.DataLoader(Records(), num_workers=1)
        print(sum(b.item() for b in ({"tf2torch.Loader(loader)" if ours else "loader"})))
    """
    count, errors = on_two_gpus(code, numbered(tmp_path, [5]) / "part-00000")
    assert (count, "failed call to cuInit" in errors) == (5, not ours)
    assert ("CUDA_ERROR_NOT_INITIALIZED" in errors) == (not ours)
