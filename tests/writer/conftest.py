import fsspec
import pytest


@pytest.fixture(scope="package")
def s3():
    """The storage options of a server on loopback."""
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    options = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    for bucket in ("written", "bucket"):
        fsspec.filesystem("s3", **options).mkdir(bucket)
    yield options
    server.stop()
