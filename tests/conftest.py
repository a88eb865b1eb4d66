import gc
import importlib.util
import os
from pathlib import Path

import pytest

TESTS = Path(__file__).parent

pytest_plugins = ["tests.support.fixtures"]

# Nothing may leave this machine: several libraries look for cloud credentials unless told not to.
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    no_proxy="127.0.0.1,localhost",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    GLOO_SOCKET_IFNAME="lo" if os.path.exists("/sys/class/net/lo") else "lo0",
    TF_CPP_MIN_LOG_LEVEL="3",
    PYTHONPATH=os.pathsep.join(
        filter(None, [str(TESTS.parent), str(TESTS / "startup"), os.getenv("PYTHONPATH")])
    ),
)

# The CUDA tests also run where nothing but pytest is installed.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """With `-m cuda`, other tests are not even imported, since they need other packages."""
    elsewhere = collection_path.is_file() and collection_path.parent.name != "cuda"
    return True if config.option.markexpr == "cuda" and elsewhere else None


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """TensorFlow and the trainers leave millions of objects, which each collection would visit."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TF2TORCH_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    import tf2torch

    tf2torch.configure_tensorflow()
    return tensorflow


@pytest.fixture(params=["vector", "portable"])
def code_path(request):
    from tf2torch.native import _core

    _core.use_portable_code(request.param == "portable")
    yield
    _core.use_portable_code(False)
