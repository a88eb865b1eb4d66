"""An HTTP server on loopback that counts what it sends and can misbehave."""

import collections
import contextlib
import http.server
import re
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), cut=False):
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        self.close_connection = cut
        body = body[: len(body) // 2] if cut else body
        with contextlib.suppress(OSError):
            if not (rate := self.server.bytes_a_second):
                self.wfile.write(body)
            for at in range(0, len(body) if rate else 0, 8192):
                with self.server.link:  # which all responses share
                    time.sleep(len(part := body[at : at + 8192]) / rate)
                self.wfile.write(part)

    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests += 1
            server.sent_before[self.path] = server.sent
            wanted = self.path, self.headers.get("Range", "").partition("-")[2]
            server.attempts[wanted] += 1
            fault = server.fault(server.attempts[wanted])
        time.sleep(fault if isinstance(fault, float) else server.delay)
        if isinstance(fault, int):
            return self.reply(fault)
        path = Path(server.folder, unquote(urlsplit(self.path).path).lstrip("/"))
        if not path.is_file():
            return self.reply(404)
        size, tag = path.stat().st_size, ("ETag", f'"{path.stat().st_mtime_ns}"')
        span = (
            None
            if fault == "ignore range"
            else re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        )
        start, stop = (int(span[1]), min(int(span[2]) + 1, size)) if span else (0, size)
        if span and start >= size:
            return self.reply(416)
        with open(path, "rb") as file:
            file.seek(start)
            body = file.read(stop - start)
        cut = fault == "drop" and len(body) > 1
        with server.lock:
            server.sent += len(body) // 2 if cut else len(body)
        ranged = [("Content-Range", f"bytes {start}-{stop - 1}/{size}")] if span else []
        return self.reply(206 if span else 200, body, [tag, *ranged, *server.headers], cut)


class Server(http.server.ThreadingHTTPServer):
    """`fault(n)` gives a read's nth attempt a status, a pause, "drop" or "ignore range"."""

    request_queue_size = 256
    handler = Handler
    bytes_a_second, link = None, threading.Lock()

    def __init__(self, folder, delay=0.0):
        super().__init__(("127.0.0.1", 0), self.handler)
        self.folder, self.delay, self.headers = folder, delay, []
        self.lock, self.requests, self.sent = threading.Lock(), 0, 0
        self.attempts = collections.Counter()
        self.sent_before = {}  # the latest request for each path
        self.fault = lambda number: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):  # clients hang up on purpose
        pass

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
