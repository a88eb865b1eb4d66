"""Makes test data without the code under test, and runs scripts."""

import gzip
import json
import os
import socket
import struct
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import tf2torch
from tf2torch import Loader

ROOT = Path(__file__).parents[2]
PUBLIC = Path(os.environ.get("TF2TORCH_TEST_DATA", "/nonexistent")).absolute()
needs_public_data = pytest.mark.skipif(
    not (PUBLIC / "corpus").is_dir(),
    reason="TF2TORCH_TEST_DATA names no folder of public test files",
)
COMPRESS = {
    None: lambda data: data,
    "gzip": lambda data: gzip.compress(data, 6, mtime=0),
    "zlib": zlib.compress,
}


def _crc_step(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_TABLE = [_crc_step(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + masked(struct.pack("<Q", length))


def frames(payloads):
    return b"".join(header(len(payload)) + payload + masked(payload) for payload in payloads)


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def ints(*values):
    return field(3, field(1, b"".join(map(varint, values))))


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))


def strings(*values):
    return field(1, b"".join(field(1, value) for value in values))


def entry(name, value):
    return field(1, field(1, name.encode()) + field(2, value))


def example(**features):
    return field(1, b"".join(entry(*item) for item in features.items()))


def write_raw(path, payloads, compression=None):
    Path(path).write_bytes(COMPRESS[compression](frames(payloads)))
    return path


def write(path, records, compression=None):
    with tf2torch.TFRecordWriter(path, compression=compression) as writer:
        for record in records:
            writer.write(*record) if isinstance(record, tuple) else writer.write(record)
    return path


def numbered(folder, counts, compression=None, padding=0, start=0):
    """Files whose records hold "id": start, start + 1, ... Returns the folder."""
    noise = np.random.default_rng(0)
    for number, count in enumerate(counts):
        records = ({"id": i, "pad": noise.bytes(padding)} for i in range(start, start + count))
        write(Path(folder, f"part-{number:05}"), records, compression)
        start += count
    return folder


def steps_of(source):
    """The ids in each item."""
    return [item["id"].reshape(-1).tolist() for item in source]


def ids_of(source):
    return flat(steps_of(source))


def at_epoch(dataset, epoch=0):
    """The dataset, set to run that epoch next, whatever has read it so far."""
    dataset.set_epoch(epoch)
    return dataset


def drain(loader):
    """Stops the workers after an error. The garbage collector would wait 5 s for each."""
    batches = iter(loader)
    try:
        list(batches)
    finally:
        batches._shutdown_workers()  # noqa: SLF001


def stop_workers(loader):
    """Likewise for a loader that keeps its iterator."""
    if (batches := loader._iterator) is not None:  # noqa: SLF001
        batches._shutdown_workers()  # noqa: SLF001


def flat(lists):
    return [item for inner in lists for item in inner]


def plain(value):
    """Any batch as lists and dicts, to compare with ==."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(inner) for inner in value]
    return (
        value.tolist()
        if isinstance(value, (torch.Tensor, tf2torch.Ragged, np.ndarray, np.generic))
        else value
    )


# All but the quantized ones, whose tensors are more than their bytes.
EVERY_DTYPE = sorted(
    {d for d in vars(torch).values() if isinstance(d, torch.dtype) and ".q" not in str(d)}, key=str
)


def noise(dtype, *shape):
    """Random bits, as a tensor of any dtype."""
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    return torch.randint(2 if dtype == torch.bool else 256, size, dtype=torch.uint8).view(dtype)


def raw_bytes(tensor):
    return tensor.cpu().contiguous().view(torch.uint8).numpy().tobytes()


def flip(path, offset, bit=1):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= bit
    Path(path).write_bytes(data)


def run(*command, env=None, check=True, cwd=None):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=240,
        cwd=cwd,
        env={**os.environ, **(env or {})},
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def script(folder, code):
    path = Path(folder, "script.py")
    path.write_text(textwrap.dedent(code))
    return path


def run_script(folder, code, *arguments, env=None):
    """The JSON on the script's last line of output."""
    done = run(sys.executable, script(folder, code), *arguments, env=env)
    return json.loads(done.stdout.splitlines()[-1])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *command, check=True):
    launcher = ["torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    address = f"--master-port={free_port()}"
    return run(
        sys.executable, "-m", *launcher, address, ROOT / "tests/rank.py", *command, check=check
    )


def rewrite(path, data):
    """In place, with the same size and modification time."""
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damaged(folder, count, records):
    path = numbered(folder, [count], start=1) / "part-00000"
    for record in records:
        flip(path, path.stat().st_size // count * record + 20)
    return path


def mode_of(source):
    return Loader(source).state_dict()["shuffles"][0]["mode"]
