"""Stores that ration requests, list by the page, throttle credentials or lie behind a proxy."""

import itertools
import json
import re
import time

from tests.support import stores
from tests.support.helpers import ids_of
from tests.support.stores import Store, only, records
from tf2torch import TFRecordDataset


def count(store, text):
    return sum(text in path for path in store.asked)


@only("hf")
def test_the_hub_lists_a_folder_once_and_resolves_each_file_once(store):
    for number in range(40):
        store.put(f"a-{number:05}-of-00040", records([number] * 3, 800_000 * (number < 2)))
    dataset = store.dataset("a@40")
    assert ids_of(dataset) == ids_of(dataset) == sorted(list(range(40)) * 3)
    assert count(store, "/tree/") == 1 and count(store, "/api/") < 10
    assert count(store, "/resolve/") == 40


@only("hf")
def test_an_expired_redirect_is_asked_for_again(store):
    store.put("a", records([7]))
    ids_of(dataset := store.dataset("a"))
    before = count(store, "/resolve/")
    store.fault = lambda r: "/cdn/" in r.path and count(store, "/resolve/") == before and (403,)
    assert ids_of(dataset) == [7] and count(store, "/resolve/") == before + 1


@only("hf", "http")
def test_a_look_up_waits_for_its_quota(store, monkeypatch):
    monkeypatch.setattr("tf2torch.storage.remote.retry.BRIEF", 0.1)
    store.put("a", records([7]))
    opens = time.monotonic() + 0.9
    store.fault = lambda _: (
        time.monotonic() < opens and (429, b"", [("RateLimit", '"api";r=0;t=1')])
    )
    assert ids_of(store.dataset("a")) == [7]


def one_page(request):
    """Has the stand-in answer a listing with one object and a token for the next."""
    query = request.query
    page = int(
        query.get("continuation-token") or query.get("pageToken") or query.get("marker") or 0
    )
    everything, send = stores.Handler.listed.__get__(request), stores.Handler.reply.__get__(request)

    def listed(*arguments):
        objects, folders = everything(*arguments)
        return dict(itertools.islice(objects.items(), page, page + 1)), folders

    def reply(status, body=b"", headers=()):
        if status == 200 and b"part-" in body and page < 7 and not body.startswith(b'{"name'):
            more = f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
            more += "<IsTruncated>true</IsTruncated>"
            text = body.decode().replace("<ListBucketResult>", f"<ListBucketResult>{more}")
            text = text.replace("<NextMarker/>", f"<NextMarker>{page + 1}</NextMarker>")
            body = re.sub("^{", f'{{"nextPageToken": "{page + 1}", ', text).encode()
        send(status, body, headers)

    request.listed, request.reply = listed, reply
    return page


@only("s3", "gs", "abfs")
def test_a_listing_asks_again_only_for_the_page_that_failed(store):
    for number in range(8):
        store.put(f"d/part-{number}", records([number]))
    pages = []

    def fault(request):
        if "prefix" in request.query:
            pages.append(page := one_page(request))
            return page == 5 and pages.count(5) == 1 and (503,)
        vars(request).pop("reply", None)
        return None

    store.fault = fault
    assert ids_of(store.dataset("d/part-*", index=False)) == list(range(8))
    assert pages[pages.index(5) :][:4] == [5, 5, 6, 7]


@only("s3")
def test_a_throttled_look_up_of_credentials_is_tried_again(store, monkeypatch):
    keys = {
        "AccessKeyId": "a",
        "SecretAccessKey": "b",
        "Token": "c",
        "Expiration": "2999-01-01T00:00:00Z",
    }
    with Store("http") as metadata:
        metadata.fault = lambda request: (
            (429,)
            if len(metadata.asked) < 5
            else (200, json.dumps(keys).encode() if request.path.endswith("role") else b"role")
        )
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        store.put("a", records([7]))
        store.options = {**store.options, "default_block_size": 6 << 20}  # for a client of its own
        assert ids_of(store.dataset("a")) == [7] and len(metadata.asked) > 5


@only("http", "gs")
def test_the_proxy_variables_are_followed_and_no_password_is_added(store, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password mine")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    store.fault = lambda request: "Authorization" in request.headers and (403,)
    store.put("a", records([7]))
    monkeypatch.setenv("http_proxy", store.url)
    monkeypatch.setenv("no_proxy", "")
    closed = "http://127.0.0.1:9"
    url = f"{store.root}/a".replace(store.url, closed)
    options = {name: value.replace(store.url, closed) for name, value in store.options.items()}
    assert ids_of(TFRecordDataset(url, storage_options=options)) == [7]
