import contextlib
import functools

import pytest

from tests.files.stores import HANDLERS, Store
from tf2torch.files.remote import retry


@pytest.fixture(scope="module")
def started():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda scheme: stack.enter_context(Store(scheme)))


@pytest.fixture(params=HANDLERS)
def store(request, started, monkeypatch):
    """A stand-in for each store, or for those that `pytest.mark.parametrize` names indirectly."""
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(retry, "_warned_at", {})
    if request.param == "abfs":
        pytest.importorskip("adlfs")
    if request.param == "gs":
        import gcsfs

        # As users have it. The default class's gRPC client would ignore endpoint_url.
        monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
        if gcsfs.GCSFileSystem is not gcsfs.core.GCSFileSystem:
            monkeypatch.setattr(gcsfs.GCSFileSystem, "__init__", refuse_grpc)
    yield started(request.param)
    started(request.param).reset()


def refuse_grpc(*_, **__):
    raise TypeError("this class leaves loopback, and hangs in a forked worker")
