import shutil
import subprocess
import sys
import time
import traceback
import urllib.request
import warnings

import pytest
from torch.utils.data import DataLoader

from tests.support.helpers import free_port, ids_of, numbered, run
from tests.support.server import Server
from tf2torch import CorruptRecordError, Fixed, Loader, TFRecordDataset
from tf2torch.storage.remote import retry

ID = {"id": Fixed(int)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
    with Server(tmp_path) as running:
        yield running


def urls(server, count, query=""):
    return [f"{server.url}/part-{i:05}{query}" for i in range(count)]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("fault", ["drop", 503, 429, "ignore range"])
def test_a_flaky_server_still_gives_the_right_data(tmp_path, server, fault, compression):
    numbered(tmp_path, [300, 0, 200], compression, padding=3000)
    server.fault = lambda number: fault if number % 3 else None
    assert sorted(ids_of(TFRecordDataset(urls(server, 3), batch_size=64, shuffle=True))) == list(
        range(500)
    )


def test_a_retry_continues_from_the_byte_reached(tmp_path, server):
    size = (numbered(tmp_path, [300], padding=3000) / "part-00000").stat().st_size
    dataset = TFRecordDataset(urls(server, 1), ID)
    len(dataset)
    server.sent, server.fault = 0, lambda number: "drop" if number % 4 else None
    assert ids_of(dataset) == list(range(300))
    assert server.sent < 1.2 * size


def test_a_request_that_hangs_times_out_and_is_retried(tmp_path, server, monkeypatch):
    numbered(tmp_path, [5])
    monkeypatch.setattr(retry, "TIMEOUT", 0.5)
    server.fault = lambda number: 30.0 if number == 1 else None
    assert ids_of(TFRecordDataset(urls(server, 1))) == list(range(5))


@pytest.mark.parametrize(
    ("status", "error", "requests"),
    [(503, OSError, 6), (403, PermissionError, 1), (404, FileNotFoundError, 1)],
)
def test_a_failure_is_bounded_clear_and_keeps_secrets(server, status, error, requests):
    server.fault = lambda number: status
    url = (
        server.url.replace("//", "//user:" + "hunter" + "2@")
        + "/data?X-Amz-Signature="
        + "s3"
        + "cr3t"
    )
    with pytest.raises(error, match=f"{server.url}/data.*HTTP {status}") as caught:
        TFRecordDataset(url)
    text = "".join(traceback.format_exception(caught.value))
    assert (server.requests, "hunter2" in text, "s3cr3t" in text) == (requests, False, False)


def test_a_far_read_from_a_server_that_ignores_range_is_a_clear_error(
    tmp_path, server, monkeypatch
):
    numbered(tmp_path, [300], padding=3000)
    monkeypatch.setattr("tf2torch.storage.remote.download._MOST_DISCARDED", 1000)
    server.fault = lambda number: "ignore range"
    with pytest.raises(OSError, match="ignores Range"):
        list(TFRecordDataset(urls(server, 1)))


def test_content_encoding_does_not_inflate_a_file_twice(tmp_path, server):
    numbered(tmp_path, [30], "gzip")
    server.headers = [("Content-Encoding", "gzip")]
    assert ids_of(TFRecordDataset(urls(server, 1, "?token=1"))) == list(range(30))


def test_a_remote_file_replaced_after_listing_is_an_error(tmp_path, server):
    dataset = TFRecordDataset(numbered(tmp_path, [5]) and urls(server, 1))
    len(dataset)
    numbered(tmp_path, [5], start=50)
    with pytest.raises(CorruptRecordError, match="replaced"):
        list(dataset)


@pytest.mark.parametrize(("compression", "files"), [(None, 3), ("gzip", 40)])
def test_ranks_and_workers_together_download_the_data_about_once(
    tmp_path, server, cache, compression, files
):
    numbered(tmp_path, [4800 // files] * files, compression, padding=2000)
    run(sys.executable, "-m", "tf2torch", "index", tmp_path)
    shutil.rmtree(cache)
    ids = []
    for rank in range(3):
        dataset = TFRecordDataset(
            urls(server, files),
            ID,
            batch_size=50,
            shuffle=True,
            shuffle_buffer_mb=2,
            rank=rank,
            world_size=3,
        )
        ids += ids_of(Loader(dataset, num_workers=2))
    assert sorted(ids) == list(range(4800))
    assert server.sent <= 1.2 * sum(path.stat().st_size for path in tmp_path.glob("part-*"))


def test_few_large_compressed_files_warn_and_the_cache_downloads_them_once(tmp_path, server):
    size = (numbered(tmp_path, [3000], "gzip", padding=2000) / "part-00000").stat().st_size
    with pytest.warns(UserWarning, match="cache_mb"):
        next(iter(TFRecordDataset(urls(server, 1), ID, rank=0, world_size=3)))
    server.sent = 0
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ranks = [
            ids_of(
                TFRecordDataset(
                    urls(server, 1), ID, batch_size=99, rank=r, world_size=3, cache_mb=50
                )
            )
            for r in range(3)
        ]
    assert sum(ranks, []) == list(range(3000))  # noqa: RUF017
    assert server.sent <= 1.01 * size


def test_the_cache_stays_within_its_size_and_survives_damage(tmp_path, server, cache):
    numbered(tmp_path, [4000], padding=2000)
    dataset = TFRecordDataset(urls(server, 1), ID, batch_size=99, cache_mb=3)
    assert ids_of(dataset) == list(range(4000))
    assert 0 < sum(path.stat().st_size for path in cache.glob("blocks-*/[!.]*")) <= 3 * 2**20
    for path in cache.glob("blocks-*/[!.]*"):
        path.write_bytes(path.read_bytes()[:-1])
    assert ids_of(dataset) == list(range(4000))


def test_index_false_streams_without_scanning(tmp_path, server):
    size = (numbered(tmp_path, [4000], padding=2000) / "part-00000").stat().st_size
    assert ids_of(TFRecordDataset(urls(server, 1), ID, batch_size=99, index=False)) == list(
        range(4000)
    )
    assert server.sent <= size + 1


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    import s3fs

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    options = {"endpoint_url": f"http://127.0.0.1:{port}"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                try:
                    urllib.request.urlopen(options["endpoint_url"]).close()
                    break
                except OSError:
                    time.sleep(0.1)
            fs = s3fs.S3FileSystem(**options)
            fs.mkdir("bucket")
            for name, compression in [("plain", None), ("gzip", "gzip")]:
                folder = numbered(
                    tmp_path_factory.mktemp(name), [50, 0, 31, 20], compression, padding=500
                )
                (folder / "_SUCCESS").touch()
                fs.put(f"{folder}/", f"bucket/{name}/", recursive=True)
            yield options
        finally:
            process.kill()


@pytest.mark.parametrize(
    "path", ["s3://bucket/plain", "s3://bucket/gzip/", "s3://bucket/plain/part-*"]
)
def test_s3_is_read_here_and_then_in_forked_workers(s3, path):
    dataset = TFRecordDataset(path, batch_size=8, shuffle=True, storage_options=s3)
    here = ids_of(dataset)
    assert sorted(here) == list(range(101))
    dataset = TFRecordDataset(path, batch_size=8, shuffle=True, storage_options=s3)
    assert (
        ids_of(DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork"))
        == here
    )


def test_a_bucket_indexed_once_is_never_scanned_again(s3, cache, monkeypatch):
    import json

    run(
        sys.executable,
        "-m",
        "tf2torch",
        "index",
        "s3://bucket/plain",
        "--storage-options",
        json.dumps(s3),
    )
    shutil.rmtree(cache)
    monkeypatch.delattr("tf2torch.formats.tfrecord.index.indexer.scan_file")
    assert ids_of(TFRecordDataset("s3://bucket/plain", storage_options=s3)) == list(range(101))


@pytest.mark.parametrize(
    "path", ["s3://bucket/absent", "s3://bucket/absent-*", "s3://no-bucket/data"]
)
def test_what_s3_does_not_have_is_not_found(s3, path):
    with pytest.raises(FileNotFoundError, match=path.rstrip("*")):
        TFRecordDataset(path, storage_options=s3)


@pytest.mark.parametrize("marker", ["", "/"])
def test_an_empty_marker_on_s3_does_not_hide_its_folder(s3, marker):
    import boto3

    client, folder = boto3.client("s3", **s3), f"marked{len(marker)}"
    client.put_object(Bucket="bucket", Key=folder + marker, Body=b"")
    client.copy_object(Bucket="bucket", Key=f"{folder}/a", CopySource="bucket/plain/part-00000")
    for ending in ["", "/", "/*", "*", "/**"]:
        dataset = TFRecordDataset(f"s3://bucket/{folder}{ending}", ID, storage_options=s3)
        assert ids_of(dataset) == list(range(50)), ending


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match=r"pip install 'tf2torch\[s3\]'"):
        TFRecordDataset("s3://bucket/data")
