"""What one rank of a large job costs, at a tenth of each size and in full.

A large dataset is made of hard links to one file, and each case runs in a fresh process with an
empty cache. Memory is the peak MB over `import torch`. Remote data comes from a server on loopback.
"""

import gzip
import itertools
import json
import os
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np
import torch

import tf2torch
from benchmarks.measure import in_process, peak_memory_mb
from tests.support.machines import cold_killed_and_restarted
from tests.support.server import Server

ID, TOKENS = {"id": tf2torch.Fixed(torch.int64)}, {"t": tf2torch.VarLen(torch.int64)}
ONE_OF_MANY = {"batch_size": 256, "shuffle": True, "rank": 5, "world_size": 1024}


def stored(records):
    with tempfile.TemporaryDirectory() as folder:
        with tf2torch.TFRecordWriter(f"{folder}/data") as writer:
            for record in records:
                writer.write(record)
        return Path(folder, "data").read_bytes()


def clones(folder, data, count):
    (paths := [Path(folder, f"part-{n:05}") for n in range(count)])[0].write_bytes(data)
    for path in paths[1:]:
        os.link(paths[0], path)
    return list(map(str, paths))


def index_clones(paths):
    """As `tf2torch index` would, except that all files share one copy of their sizes."""
    from tf2torch.formats.tfrecord.index import index_format
    from tf2torch.formats.tfrecord.index.scan import scan_file
    from tf2torch.native import _core
    from tf2torch.storage.access import Storage

    one = index_format.encode({"": scan_file(Storage().stat(paths[0]), Storage(), False)})
    end = 24 + int.from_bytes(one[16:24], "little")
    entry = json.loads(one[24:end])[""]
    table = json.dumps({Path(path).name: entry for path in paths}).encode()
    sizes = _core.crc32c(table).to_bytes(4, "little") + len(table).to_bytes(8, "little")
    Path(paths[0]).with_name(index_format.NAME).write_bytes(one[:12] + sizes + table + one[end:])


def clips():
    """25 MB: short transcripts, each beside 100 kB of audio."""
    return stored({"t": [7] * (20 + n % 61), "audio": bytes(100_000)} for n in range(250))


def at_both_sizes(data, count, case, *arguments, served=False, indexed=False, rate=None):
    found = []
    for files in (max(1, count // 10), count):
        with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
            paths, server.bytes_a_second = clones(folder, data, files), rate
            if indexed:
                index_clones(paths)
            if served:
                paths = [path.replace(folder, server.url) for path in paths]
            Path(folder, "paths").write_text(json.dumps(paths))
            result = in_process("details.cluster.run", case.__name__, folder, *arguments)
            if "/measured" in server.sent_before:
                share = (server.sent - server.sent_before["/measured"]) / (files * len(data))
                result += f", {share:.3f} of the data downloaded"
            found.append(result)
    return found


def run(case, folder, *arguments):
    os.environ["TF2TORCH_CACHE"] = f"{folder}/.cache"
    paths = json.loads(Path(folder, "paths").read_text())
    before, start = peak_memory_mb(), time.perf_counter()
    more = globals()[case](paths, *arguments)
    seconds, megabytes = time.perf_counter() - start, peak_memory_mb() - before
    return f"{megabytes:.0f} MB, {seconds:.1f} s{f', {more}' if more else ''}"


def count_from_here(paths):
    """Has the server note how much it has sent so far."""
    from tf2torch.storage.access import Storage

    Storage().file_at(f"{paths[0].rpartition('/')[0]}/measured")


def first_batch(paths, options):
    next(iter(tf2torch.Loader(tf2torch.TFRecordDataset(paths, ID, **options))))


def whole_epoch(paths, options):
    deque(tf2torch.Loader(tf2torch.TFRecordDataset(paths, ID, **options)), 0)


def billion():
    """One rank of 1,024 on 10,000 indexed files of 100,000 records: its first batch, its epoch."""
    data = stored([{"id": 1, "x": bytes(40)}]) * 100_000
    return [
        at_both_sizes(data, 10_000, case, ONE_OF_MANY | {"shuffle": shuffle}, indexed=True)
        for case, shuffle in [(first_batch, True), (whole_epoch, True), (first_batch, "global")]
    ]


def first_of_split(paths):
    train, _ = tf2torch.TFRecordDataset(paths, ID, **ONE_OF_MANY).random_split([0.9, 0.1])
    next(iter(tf2torch.Loader(train)))


def first_windows(paths):
    windows = tf2torch.TFRecordDataset(paths, TOKENS, **ONE_OF_MANY).windows(2, keys=["t"])
    next(iter(tf2torch.Loader(windows)))


def per_record():
    """To a rank's first batch: a `random_split` of 100 million records, windows over 50 million."""
    data = stored([{"id": 1, "t": [1, 2, 3]}]) * 100_000
    cases = [(1000, first_of_split), (500, first_windows)]
    return [at_both_sizes(data, files, case, indexed=True) for files, case in cases]


def shaped_epoch(paths, kind, world):
    options = {"shuffle": True, "rank": world // 2, "world_size": world}
    dataset = tf2torch.TFRecordDataset(
        paths, TOKENS, batch_size=8 if kind == "pack" else None, **options
    )
    shaped = dataset.pack("t", 512) if kind == "pack" else dataset.bucket("t", 4096)
    len(shaped)
    if world > 1:
        count_from_here(paths)
    deque(tf2torch.Loader(shaped), 0)


def heavy_records():
    """An epoch of buckets and of packs on 2.5 GB of gzip, with 100 kB beside 50 tokens."""
    data = gzip.compress(clips(), 1)
    return {kind: at_both_sizes(data, 100, shaped_epoch, kind, 1) for kind in ("bucket", "pack")}


def remote_buckets():
    """One rank of 16 on those buckets, whose share is 0.063: plain, and in gzip's framing."""
    return [
        at_both_sizes(data, 100, shaped_epoch, "bucket", 16, served=True, indexed=True)
        for data in (clips(), gzip.compress(clips(), 0))
    ]


def videos(paths):
    options = {"batch_size": 1, "shuffle": True, "shuffle_buffer_mb": 100, "threads": 2}
    features = {"video": tf2torch.Fixed(bytes)}
    deque(tf2torch.Loader(tf2torch.TFRecordDataset(paths[:1] * 8, features, **options)), 0)


def huge_records():
    """An epoch of 8 gzip files with 3 records of 10 MB, and of 100 MB, with a 100 MB buffer."""
    members = (gzip.compress(stored([{"video": bytes(size << 20)}]), 1) for size in (10, 100))
    return [at_both_sizes(member * 3, 1, videos)[0] for member in members]


def many_sources(paths):
    sources = [tf2torch.TFRecordDataset(path, ID, batch_size=256) for path in paths]
    mixed = tf2torch.Loader(tf2torch.mix(sources, [1] * len(paths), steps=1000))
    return f"{max(threading.active_count() for _ in mixed)} threads"


def classes_of(paths, classes):
    rows = tf2torch.TFRecordDataset(paths, ID, batch_size=100)
    members = [
        rows.filter(lambda b, y=y: b["id"] % classes == y, keys="id") for y in range(classes)
    ]
    count_from_here(paths)
    deque(tf2torch.Loader(tf2torch.mix(members, [1] * classes, steps=len(rows))), 0)


def remote_mixtures():
    """1,000 steps from 50 sources of 100 MB; a pass over 40 MB as 2 and 10 filtered classes."""
    data = stored({"id": n, "x": bytes(1000)} for n in range(1000)) * 100
    found = [at_both_sizes(data, 50, many_sources, served=True, indexed=True)]
    data = stored({"id": n, "x": bytes(4000)} for n in range(1000))
    return found + [at_both_sizes(data, 10, classes_of, n, served=True) for n in (2, 10)]


def many_copies():
    """An epoch that makes inflated copies of 5,000 small files."""
    data = gzip.compress(stored([{"id": 1}]))
    return at_both_sizes(data, 5000, whole_epoch, {"batch_size": 256, "cache_mb": 1000})


def slow_link():
    """The first batch of 1 GB of indexed records of 1 kB, over 0.5 MB/s: in order, and shuffled."""
    data = stored({"id": n, "x": bytes(1000)} for n in range(1000)) * 10
    options = [{"batch_size": 256, "shuffle": shuffle} for shuffle in (False, True)]
    link = {"served": True, "indexed": True, "rate": 500_000}
    return [at_both_sizes(data, 100, first_batch, each, **link) for each in options]


def sorted_classes():
    """How many of 100 classes a batch of 256 has, on 1 GB that is sorted by them, by default."""
    records = [stored([{"id": n, "x": bytes(2000)}]) * 625 for n in range(100)]
    found = {}
    for files, is_packed, served in [
        (1, 1, 0),
        (8, 1, 0),
        (64, 1, 0),
        (8, 0, 1),
        (64, 1, 1),
        (8, 1, 1),
    ]:
        with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
            os.environ["TF2TORCH_CACHE"] = f"{folder}/.cache"
            parts = [gzip.compress(x, 1) if is_packed else x for x in records]
            for number, owners in enumerate(np.array_split(np.arange(800) // 8, files)):
                with open(f"{folder}/{number}", "wb") as file:
                    file.writelines(parts[owner] for owner in owners)
            paths = [f"{server.url if served else folder}/{number}" for number in range(files)]
            batches = tf2torch.TFRecordDataset(paths, ID, batch_size=256, shuffle=True)
            counts = [len(batch["id"].unique()) for batch in itertools.islice(batches, 800)]
        name = f"{files} {'remote' if served else 'local'} {'gzip' if is_packed else 'plain'}"
        found[name] = round(np.mean(counts))
    return found


def two_machines():
    """The robot example on 2 machines of 2 ranks: bytes served before training, over the data's."""
    with tempfile.TemporaryDirectory() as folder:
        size, shares, _ = cold_killed_and_restarted(Path(folder), 4000, 32, 64, 2, also_saved=True)
    return {"MB": round(size / 1e6), **{start: round(share, 3) for start, share in shares.items()}}


MEASUREMENTS = [
    *(billion, per_record, heavy_records, remote_buckets, huge_records, remote_mixtures),
    *(many_copies, slow_link, sorted_classes, two_machines),
]
