"""Writes the fuzzers' first inputs: python -m tests.fuzz.seeds FOLDER"""

import sys
from pathlib import Path

from tests.support.helpers import COMPRESS, entry, field, floats, frames, ints, strings
from tf2torch.discovery.find import find_files
from tf2torch.formats.tfrecord.index import index_format
from tf2torch.formats.tfrecord.index.scan import scan_file
from tf2torch.storage.access import Storage


def record(n):
    numbers = [(-1) ** (i == 77) * 3 ** (i * n % 39) for i in range(20 * n)]
    features = {
        "i": ints(7 ** (5 * n)),
        "f": floats(n),
        "one number with a name past one vector": ints(11 ** (4 * n)),
        "s": strings(b"s" * 40 * n),
        "two": ints(1, -n),
        "a name longer than sixteen bytes": ints(*numbers),
        "pairs": floats(*range(2 * n)),
        "words": strings(*[b"word"] * n),
        "word": strings(b"bc" * 20 * n or b"a"),
        "tags": strings(*[b"a", b"tag" * 9] * n),
        "other": b"",
    }
    lists = {
        "steps": ints(*(5 ** (i % 12) for i in range(30 * n))),
        "frames": floats(1, 2),
        "texts": strings(b"t"),
    }
    lists["ids"] = ints(9 ** (4 * n))
    context = b"".join(entry(*item) for item in features.items())
    return field(1, context) + field(
        2, b"".join(entry(name, field(1, step) * n) for name, step in lists.items())
    )


def reordered():
    """Single numbers in another order than parser.cc's table row, so that the order is given up."""
    features = {
        "one number with a name past one vector": ints(-1),
        "f": floats(1),
        "i": ints(2**62),
    }
    return field(1, b"".join(entry(*item) for item in features.items()))


def cut_short():
    """A one-byte varint and then an unfinished long one, which reads the last item of kGroups."""
    feature = field(3, field(1, b"\x01" + b"\x80" * 5))
    return record(4) + field(1, entry("a name longer than sixteen bytes", feature))


def padded(record, remainder):
    """Adds an unknown field to leave `remainder` of the size by 8, which picks parser.cc's jobs."""
    return record + field(3, bytes((remainder - len(record) - 2) % 8))


def main(folder):
    for name in ("parser", "index"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for n in range(5):
        (folder / "parser" / f"seed-{n}").write_bytes(record(n))
    (folder / "parser" / "seed-cut-short").write_bytes(cut_short())
    for remainder in (0, 4):
        for name, content in {"long": record(2), "reordered": reordered()}.items():
            (folder / "parser" / f"seed-{name}-{remainder}").write_bytes(padded(content, remainder))
    data = frames([b"a", b"bb", frames([b"inner"])])
    for name, content in {
        **{str(k): make(data) for k, make in COMPRESS.items()},
        "gap": data + b"junk" + data,
    }.items():
        (path := folder / "index" / f"seed-{name}").write_bytes(content)
        stored = index_format.encode(
            {name: scan_file(find_files(path, Storage())[0], Storage(), True)}
        )
        (folder / "index" / f"seed-{name}-index").write_bytes(stored)
        (folder / "index" / f"seed-{name}-table").write_bytes(
            stored[24:].replace(b"}}", b"}}\0", 1)
        )
    (folder / "index" / "seed-text").write_bytes(b"0 17\n17 18\n35 19\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
