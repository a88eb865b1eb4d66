"""Each store's habits, through its real client library."""

import datetime
import gzip
import json
import threading
import types
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from torch.utils.data import DataLoader

from tests.support.helpers import ids_of
from tests.support.stores import only, records
from tf2torch import CorruptRecordError, Fixed, TFRecordDataset, from_tfds
from tf2torch.storage.paths import cache_name, public_name

ID = {"id": Fixed(int)}
OLD, NEW = list(range(200, 220)), list(range(300, 320))
LISTABLE = only("s3", "gs", "abfs", "hf")


@LISTABLE
def test_files_folders_and_patterns_are_listed_and_read(store):
    store.put("data/a-0", records(OLD))
    store.put("data/a-1", records(NEW))
    store.put("data/_SUCCESS", b"")
    for name in ["data", "data/", "data/a-*", "**/a-*"]:
        dataset = store.dataset(name)
        assert (ids_of(dataset), f"'{store.root}/data/a-0'" in repr(dataset)) == (OLD + NEW, True)
    assert ids_of(store.dataset("data/a-1")) == NEW
    with pytest.raises(FileNotFoundError, match=f"{store.root}/absent"):
        store.dataset("absent")


@only("http")
def test_the_links_of_a_listing_page_are_read(store):
    store.put("data/a b", records(OLD))
    page = b'<a href="a%20b">a b</a> <a href="sub/">sub</a>', [("Content-Type", "text/html")]
    store.fault = lambda request: (200, *page) if request.path.endswith("/") else None
    assert ids_of(store.dataset("data/")) == OLD


def test_a_store_is_read_here_and_then_in_forked_workers(store):
    store.put("a", records(OLD))
    dataset = store.dataset("a")
    forked = DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert (ids_of(dataset), ids_of(forked)) == (OLD, OLD)


@pytest.mark.parametrize("replacement", [NEW, NEW[:1], []], ids=["same size", "shorter", "empty"])
def test_a_file_replaced_in_a_run_is_an_error_and_the_advice_works(store, replacement):
    store.put("a", records(OLD))
    dataset = store.dataset("a")
    assert ids_of(dataset) == ids_of(store.dataset("a", cache_mb=10)) == OLD
    store.put("a", records(replacement))
    with pytest.raises(CorruptRecordError, match=r"replaced.*Create the dataset again"):
        list(dataset)
    assert ids_of(store.dataset("a", cache_mb=10)) == replacement


@only("http")
@pytest.mark.parametrize("stamp", ["ETag", "Last-Modified"])
def test_either_http_stamp_shows_a_replaced_file_and_a_missing_one_is_no_alarm(store, stamp):
    store.put("a", records(OLD))
    store.stamps = [stamp]
    dataset = store.dataset("a")
    for store.stamps in [[], ["ETag"], ["Last-Modified"], ["ETag", "Last-Modified"]]:
        assert ids_of(dataset) == OLD
    store.put("a", records(NEW))
    with pytest.raises(CorruptRecordError, match="replaced"):
        list(dataset)


@only("http")
def test_a_file_without_a_stamp_is_never_served_from_the_cache(store):
    store.stamps = []
    for ids in (OLD, NEW):
        store.put("a", records(ids))
        with pytest.warns(UserWarning, match=f"cache_mb keeps nothing from {store.url}, "):
            assert ids_of(store.dataset("a", cache_mb=10)) == ids


def test_a_file_replaced_in_memory_is_an_error(tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(url, records(OLD))
    datasets = [TFRecordDataset(path, ID) for path in (url, f"{url}*")]
    assert list(map(ids_of, datasets)) == [OLD, OLD]
    fsspec.filesystem("memory").pipe(url, records(NEW))
    for dataset in datasets:
        with pytest.raises(CorruptRecordError, match="replaced"):
            list(dataset)


@pytest.fixture
def blocking(tmp_path):
    """A file system like sftp's: one connection, and files that read ahead."""
    state = types.SimpleNamespace(data=records(OLD, 20_000), version=1, connection=0, sent=0)
    state.url, state.field = f"{tmp_path.name.replace('_', '')}://host/a", "mtime"

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            state.sent += len(state.data[start:end])
            return state.data[start:end]

    class Blocking(AbstractFileSystem):
        protocol = state.url.partition(":")[0]

        def __init__(self):
            super().__init__()
            self.connection = state.connection

        def describe(self, stamp):
            if self.connection != state.connection:
                raise EOFError("the connection is closed")
            return {"name": "host/a", "type": "file", "size": len(state.data), state.field: stamp}

        def ls(self, path, detail=True):
            return [self.describe(f"day {state.version}")]

        def info(self, path):
            if self._strip_protocol(path) == "host":
                return {"name": "host", "type": "directory", "size": 0}
            if self._strip_protocol(path) != "host/a":
                raise FileNotFoundError(path)
            return self.describe(datetime.datetime(2020, 1, state.version))

        def _open(self, path, mode, **options):
            return File(self, path, mode, **options)

    fsspec.register_implementation(Blocking.protocol, Blocking)
    return state


@pytest.mark.parametrize("ending", ["", "*"])
def test_any_file_system_is_read_once_and_reconnected_and_shows_a_replaced_file(blocking, ending):
    dataset = TFRecordDataset(blocking.url + ending, ID, index=False, retry_seconds=0)
    assert (ids_of(dataset), blocking.sent) == (OLD, len(blocking.data))
    blocking.connection += 1
    assert ids_of(dataset) == OLD
    blocking.data, blocking.version = records(NEW, 20_000), 2
    with pytest.raises(CorruptRecordError, match="replaced"):
        list(dataset)


def test_a_time_of_creation_is_no_stamp_for_the_cache(blocking):
    blocking.field = "created"
    for ids in (OLD, NEW):
        blocking.data = records(ids)
        with pytest.warns(UserWarning, match="cache_mb keeps nothing"):
            assert ids_of(TFRecordDataset(blocking.url, ID, cache_mb=10)) == ids


def test_an_epoch_downloads_each_byte_once(store):
    store.put("a", data := records(range(50), 100_000))
    dataset = store.dataset("a")
    len(dataset)
    store.sent, store.asked = 0, []
    assert (ids_of(dataset), store.sent) == (list(range(50)), len(data))
    assert len(store.asked) == 3


@only("http", "s3", "gs", "abfs")
def test_objects_stored_with_content_encoding_gzip_are_read(store):
    kinds = "tensorflow_datasets.core.features."
    leaf = {"type": kinds + "tensor_feature.Tensor", "content": {"shape": [], "dtype": "int64"}}
    tree = {"type": kinds + "features_dict.FeaturesDict", "content": {"id": leaf}}
    info = {"name": "x", "splits": [{"name": "train", "shardLengths": [20]}]}
    store.put("x/features.json", json.dumps(tree).encode(), gzipped=True)
    store.put("x/dataset_info.json", json.dumps(info).encode(), gzipped=True)
    store.put(shard := "x/x-train.tfrecord-00000-of-00001", records(OLD), gzipped=True)
    assert ids_of(from_tfds(f"{store.root}/x", "train", storage_options=store.options)) == OLD
    assert ids_of(store.dataset(shard)) == OLD


@only("http")
def test_gzipped_metadata_that_is_damaged_or_inflates_too_far_is_refused(store, monkeypatch):
    monkeypatch.setattr("tf2torch.tfds.folder.LARGEST_METADATA", 100)
    for data in [gzip.compress(b" " * 101), gzip.compress(b"{}")[:-1], b"\x1f\x8bnonsense"]:
        store.put("x/dataset_info.json", data)
        with pytest.raises(ValueError, match=r"dataset_info\.json is (damaged|too large)"):
            from_tfds(f"{store.root}/x", "train")


@only("s3", "gs", "abfs")
@pytest.mark.parametrize("marker", ["train", "train/"])
def test_an_empty_marker_does_not_hide_its_folder_but_an_empty_shard_is_a_file(store, marker):
    store.put(marker, b"")
    store.put("train/a", records(OLD))
    store.put("empty", b"")
    for name in ["train", "train/", "train/*", "tr*", "train/**"]:
        dataset = store.dataset(name)
        assert (ids_of(dataset), " more" in repr(dataset)) == (OLD, False), name
    assert len(store.dataset("empty")) == len(store.dataset("emp*")) == 0


@only("s3", "gs", "abfs")
def test_a_refusal_gives_the_options_for_a_public_bucket(store):
    store.put("a", records(OLD))
    store.fault = lambda request: (403,) if "Authorization" in request.headers else None
    if store.scheme == "gs":
        from google.oauth2.credentials import Credentials

        store.options["token"] = Credentials("token")
    with pytest.raises(PermissionError, match="for public data pass storage_options=") as caught:
        store.dataset("a")
    store.options.update(eval(str(caught.value).partition("storage_options=")[2].rstrip(".")))
    if store.scheme == "abfs":  # here the key comes with the address
        store.options["connection_string"] = f"BlobEndpoint={store.url}/account"
    assert ids_of(store.dataset("a")) == OLD


def test_messages_keep_an_azure_container_but_no_password():
    url = "abfs://container@account.dfs.core.windows.net/a"
    assert (public_name(url), public_name("sftp://me:pw@host/a")) == (url, "sftp://host/a")


@only("http")
@pytest.mark.parametrize("redirected", [False, True])
@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("day%3D1/%7Ea?type=a%2Fb&Signature=a%2Bb%3d~+", None),
        ("a b/100%", "a%20b/100%25"),
    ],
)
def test_a_url_is_sent_as_signed_and_only_what_cannot_be_sent_is_quoted(
    store, redirected, written, sent
):
    def fault(request):
        if request.path == "/bucket/go":
            return 302, b"", [("Location", f"/bucket/{written}")]
        return None if request.path == f"/bucket/{sent or written}" else (403,)

    store.fault = fault
    for name in ["day=1/~a", "a b/100%"]:
        store.put(name, records(OLD))
    assert ids_of(store.dataset("go" if redirected else written)) == OLD


@only("http")
def test_signing_again_keeps_the_index_and_the_cache(store):
    store.put("a", records(OLD, 1000))
    for day in "12":
        store.sent = 0
        query = f"X-Amz-Date={day}&X-Amz-Signature={day}"
        assert ids_of(store.dataset(f"a?{query}", cache_mb=10)) == OLD
    assert store.sent == 1  # to learn its size and stamp


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("X-Amz-Credential=k&versionId=3&X-Amz-Expires=1&X-Amz-Signature=s", "?versionId=3"),
        ("X-Goog-Date=1&X-Goog-Signature=s&generation=4", "?generation=4"),
        ("AWSAccessKeyId=k&Expires=1&Signature=s&x-amz-security-token=t", ""),
        ("Policy=p&Signature=s&Key-Pair-Id=k", ""),
        ("sv=1&sr=b&sp=r&st=1&se=2&snapshot=5&sig=s", "?snapshot=5"),
        ("id=7&policy=a&st=2&token=t", "?id=7&policy=a&st=2&token=t"),
    ],
)
def test_the_cache_forgets_a_signature_but_nothing_that_may_choose_the_file(query, kept):
    assert cache_name(f"https://host/a?{query}") == f"https://host/a{kept}"


@only("http")
def test_urls_signed_one_by_one_look_for_their_indexes_together(store):
    together = threading.Barrier(4, timeout=20)

    def fault(request):
        if urlsplit(request.path).path.endswith("tf2torch.index"):
            together.wait()

    store.fault = fault
    store.put("a", records(OLD))
    dataset = TFRecordDataset([f"{store.root}/a?Signature={n}" for n in range(4)], ID)
    assert (len(dataset), together.broken) == (80, False)
