"""Stand-ins for the stores' APIs, as far as their real client libraries need them to list and read.

Each serves the same objects on loopback, so that one test can hold a promise for all of them.
"""

import contextlib
import email.utils
import gzip
import hashlib
import itertools
import json
import re
import socket
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest

from tests.support import server
from tests.support.helpers import write
from tf2torch import Fixed, TFRecordDataset


class Stored(NamedTuple):
    data: bytes
    version: int
    is_gzipped: bool  # stored with Content-Encoding: gzip

    @property
    def etag(self):
        return f'"v{self.version}"'

    @property
    def date(self):
        return email.utils.formatdate(1e9 + self.version, usegmt=True)


class Handler(server.Handler):
    """A plain web server. A subclass routes a store's API, and describes objects as it does."""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.server.asked.append(self.path)
        if answer := self.server.fault(self):
            return self.reply(*answer)
        return self.route(unquote(url.path))

    do_HEAD = do_POST = do_PUT = do_GET

    def route(self, path):
        self.send(path.removeprefix("/bucket/"))

    def described(self, stored):
        headers = {"ETag": stored.etag, "Last-Modified": stored.date}
        return [(name, headers[name]) for name in self.server.stamps]

    def send(self, name, inflates=True):
        stored = self.server.objects.get(name)
        if stored is None:
            return self.reply(404)
        data, headers, status = stored.data, self.described(stored), 200
        asked = self.headers.get("Range") or self.headers.get("x-ms-range")
        if stored.is_gzipped and inflates and "gzip" not in self.headers["Accept-Encoding"]:
            return self.send_inflated(data)
        if stored.is_gzipped:
            headers.append(("Content-Encoding", "gzip"))
        if asked:
            start, last = map(int, re.findall(r"\d+", asked))
            if start >= len(data):
                return self.reply(416)
            status, data = 206, data[start : last + 1]
            span = f"bytes {start}-{start + len(data) - 1}/{len(stored.data)}"
            headers.append(("Content-Range", span))
        self.send_response(status)
        for header in [("Content-Length", str(len(data))), *headers]:
            self.send_header(*header)
        self.end_headers()
        for at in range(0, len(data) if self.command == "GET" else 0, self.server.piece):
            piece = data[at : at + self.server.piece]
            self.server.before_piece(self, at)
            with self.server.lock:
                self.server.sent += len(piece)
            self.wfile.write(piece)
        return None

    def send_inflated(self, data):
        """As GCS does for a client that does not accept gzip: whole, and of no stated length."""
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(gzip.decompress(data))

    def reply(self, status, body=b"", headers=()):
        super().reply(status, b"" if self.command == "HEAD" else body, headers)

    def reply_json(self, value):
        self.reply(200, json.dumps(value).encode(), [("Content-Type", "application/json")])

    def reply_xml(self, text):
        self.reply(200, text.encode(), [("Content-Type", "application/xml")])

    def listed(self, prefix, delimiter):
        """The objects directly under a prefix, and the prefixes of the others."""
        objects, folders = {}, set()
        for name, stored in sorted(self.server.objects.items()):
            if name.startswith(prefix):
                folder, slash, _ = name.removeprefix(prefix).partition("/")
                if delimiter and slash:
                    folders.add(f"{prefix}{folder}/")
                else:
                    objects[name] = stored
        return objects, sorted(folders)


class S3(Handler):
    def route(self, path):
        if path == "/":
            return self.reply_xml("<ListAllMyBucketsResult><Buckets/></ListAllMyBucketsResult>")
        if path != "/bucket":
            return self.send(path.removeprefix("/bucket/"), inflates=False)
        objects, folders = self.listed(self.query.get("prefix", ""), self.query.get("delimiter"))
        rows = [
            f"<Contents><Key>{name}</Key><Size>{len(x.data)}</Size><ETag>{x.etag}</ETag></Contents>"
            for name, x in objects.items()
        ] + [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in folders]
        return self.reply_xml(f"<ListBucketResult>{''.join(rows)}</ListBucketResult>")


class GCS(Handler):
    def described(self, stored):
        return [("x-goog-generation", str(stored.version)), ("ETag", "not the listing's")]

    def route(self, path):
        download, name = re.fullmatch(r"(/download)?/storage/v1/b/bucket/o/?(.*)", path).groups()
        if download:
            return self.send(name)
        if name:
            stored = self.server.objects.get(name)
            return self.reply_json(self.item(name, stored)) if stored else self.reply(404)
        objects, folders = self.listed(self.query.get("prefix", ""), self.query.get("delimiter"))
        items = list(itertools.starmap(self.item, objects.items()))
        return self.reply_json({"kind": "storage#objects", "items": items, "prefixes": folders})

    def item(self, name, stored):
        versions = {"generation": str(stored.version), "etag": stored.etag}
        return {"name": name, "bucket": "bucket", "size": str(len(stored.data)), **versions}


class Azure(Handler):
    def described(self, stored):
        return [*super().described(stored), ("x-ms-blob-type", "BlockBlob")]

    def route(self, path):
        if self.query.get("comp") != "list":
            return self.send(path.removeprefix("/account/bucket/"), inflates=False)
        objects, folders = self.listed(self.query.get("prefix", ""), self.query.get("delimiter"))
        rows = [
            f"<Blob><Name>{name}</Name><Properties><Etag>{x.etag[1:-1]}</Etag>"
            f"<Content-Length>{len(x.data)}</Content-Length><BlobType>BlockBlob</BlobType>"
            "</Properties></Blob>"
            for name, x in objects.items()
        ] + [f"<BlobPrefix><Name>{name}</Name></BlobPrefix>" for name in folders]
        head = f'ServiceEndpoint="{self.server.url}/account" ContainerName="bucket"'
        head += f"><Prefix>{self.query.get('prefix', '')}</Prefix>"
        blobs = f"<Blobs>{''.join(rows)}</Blobs><NextMarker/>"
        return self.reply_xml(f"<EnumerationResults {head}{blobs}</EnumerationResults>")


class Hub(Handler):
    def route(self, path):
        objects = self.server.objects
        if path.startswith("/cdn/"):
            return self.send(path.removeprefix("/cdn/"))
        if name := path.partition("/resolve/main/")[2]:
            linked = f'"{hashlib.sha256(objects[name].data).hexdigest()}"'
            return self.reply(
                302, b"", [("Location", f"/cdn/{quote(name)}"), ("X-Linked-ETag", linked)]
            )
        if "/tree/main" in path:
            folder = path.partition("/tree/main")[2].strip("/")
            is_deep = self.query.get("recursive", "").lower() == "true"
            files, folders = self.listed(folder and f"{folder}/", not is_deep)
            names = [*files, *(name.rstrip("/") for name in folders)]
        elif "/paths-info/" in path:
            asked = [value for key, value in parse_qsl(self.body.decode()) if key == "paths"]
            names = [name for name in asked if name in objects or any(self.listed(f"{name}/", "/"))]
        else:
            return self.reply_json({"id": "owner/bucket", "sha": "0" * 40})
        return self.reply_json([self.item(name, objects.get(name)) for name in names])

    def item(self, name, stored):
        if stored is None:
            return {"type": "directory", "path": name, "oid": "0" * 40}
        size, digest = len(stored.data), hashlib.sha256(stored.data).hexdigest()
        large = {"oid": digest, "size": size, "pointerSize": 130}
        return {"type": "file", "path": name, "size": size, "oid": digest[:40], "lfs": large}


HANDLERS = {"http": Handler, "s3": S3, "gs": GCS, "abfs": Azure, "hf": Hub}


class Store(server.Server):
    """`fault(request)` may wait, or give the (status, body, headers) to answer with instead."""

    def __init__(self, scheme):
        self.handler = HANDLERS[scheme]
        super().__init__(None)
        self.scheme, self._versions, self._over = scheme, itertools.count(1), threading.Event()
        self.reset()

    def reset(self):
        """Tests share a store, as each new address costs its client library a new client."""
        self._over.set()
        self._over = threading.Event()
        self.objects, self.asked, self.sent, self.fault = {}, [], 0, lambda request: None
        self.stamps = ["ETag", "Last-Modified"]
        self.piece, self.before_piece = 1 << 20, lambda request, at: None
        azure = f"BlobEndpoint={self.url}/account;AccountName=account;AccountKey=dGVzdA=="
        self.root, self.options = {
            "http": (f"{self.url}/bucket", {}),
            "s3": ("s3://bucket", {"endpoint_url": self.url}),
            "gs": ("gs://bucket", {"endpoint_url": self.url, "token": "anon"}),
            "abfs": ("abfs://bucket@account.dfs.core.windows.net", {"connection_string": azure}),
            "hf": ("hf://datasets/owner/bucket", {"endpoint": self.url, "token": False}),
        }[self.scheme]

    def put(self, name, data, gzipped=False):
        data = gzip.compress(data) if gzipped else data
        self.objects[name] = Stored(data, next(self._versions), gzipped)

    def dataset(self, name, **options):
        options = {"batch_size": 10, "storage_options": self.options, **options}
        return TFRecordDataset(f"{self.root}/{name}", {"id": Fixed(int)}, **options)

    def stall(self, *_):
        self._over.wait()
        raise ConnectionError

    def __exit__(self, *_):
        self._over.set()
        super().__exit__()


def hang_up(request):
    with contextlib.suppress(OSError):
        request.connection.shutdown(socket.SHUT_RDWR)
    raise ConnectionError


def only(*schemes):
    return pytest.mark.parametrize("store", schemes, indirect=True)


def records(ids, padding=0):
    """A file's bytes. Ids of equally many bytes give files of one size."""
    with tempfile.TemporaryDirectory() as folder:
        rows = ({"id": i, "pad": bytes(padding)} for i in ids)
        return write(Path(folder, "file"), rows).read_bytes()
