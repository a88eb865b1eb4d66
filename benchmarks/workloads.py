"""The data that the benchmarks read, generated once into a folder."""

import gzip
import io
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tf2torch

SHARDS = 8
DENSE = [f"dense_{i}" for i in range(13)]
CATEGORIES = [f"cat_{i}" for i in range(27)]
NUMBERS = [f"number_{i}" for i in range(11)]
STRINGS = [f"string_{i}" for i in range(23)]
BUCKETS = 100_000
EPISODE_STEPS = 40
CLIP_FRAMES = 150
CLASS_SHARES = 1 / np.arange(1, 101) / (1 / np.arange(1, 101)).sum()
WINDOW = 4
ACTIONS = 8
WORDS = [b"w%x" % (i * 2654435761 % 16 ** (2 + i % 7)) for i in range(5000)]


def tabular(rng):
    record = dict(zip(DENSE, rng.lognormal(size=13).tolist(), strict=True))
    # Vocabularies of 100 to 10 million, as in click logs.
    ids = rng.integers(10 ** (2 + np.arange(27) % 6)).tolist()
    return ({**record, **dict(zip(CATEGORIES, ids, strict=True))},)


def irregular(rng):
    items = list(tabular(rng)[0].items())
    return (dict(items[i] for i in rng.permutation(40)[rng.random(40) >= 0.1]),)


def tokens(rng):
    return ({"tokens": rng.integers(50_000, size=1024)},)


def padded(rng):
    return ({"tokens": rng.integers(50_000, size=rng.integers(300, 1201))},)


def clicks(rng):
    record = dict(zip(NUMBERS, rng.lognormal(size=11).tolist(), strict=True))
    ids = rng.integers(10 ** (2 + np.arange(23) % 6)).tolist()
    words = (b"%08x" % (i * 2654435761 % 2**32) for i in ids)  # as Criteo stores them
    return ({**record, **dict(zip(STRINGS, words, strict=True))},)


def vectors(rng):
    return ({"vector": rng.random(1024, np.float32)},)


def sequences(rng):
    steps = rng.integers(10, 50)
    lists = {
        "frame": rng.random((steps, 16), np.float32),
        "token": rng.integers(50_000, size=steps),
    }
    return {"label": int(rng.integers(10))}, lists


def int_lists(rng):
    return ({f"ids_{i}": rng.integers(10**6, size=rng.integers(1, 60)) for i in range(4)},)


def string_lists(rng):
    picks = [rng.integers(len(WORDS), size=rng.integers(1, 30)) for _ in range(2)]
    return ({f"words_{i}": [WORDS[w] for w in pick] for i, pick in enumerate(picks)},)


def photo(rng, height, width, noise):
    """Smooth shapes under grain, which compresses about as a photograph does."""
    import PIL.Image

    coarse = rng.integers(256, size=(height // 24, width // 24, 3), dtype=np.uint8)
    smooth = np.asarray(PIL.Image.fromarray(coarse).resize((width, height), PIL.Image.BICUBIC))
    pixels = (smooth + rng.normal(0, noise, (height, width, 1))).clip(0, 255).astype(np.uint8)
    encoded = io.BytesIO()
    PIL.Image.fromarray(pixels).save(encoded, "JPEG", quality=80)
    return encoded.getvalue()


def jpeg(rng):
    return ({"image": photo(rng, 375, 500, 7), "label": int(rng.integers(1000))},)


def episodes(rng):
    frames = [photo(rng, 128, 128, 7) for _ in range(EPISODE_STEPS)]
    return ({"steps/image": frames, "steps/action": rng.random((EPISODE_STEPS, 7), np.float32)},)


def robot(rng):
    frames = [photo(rng, 224, 224, 7) for _ in range(EPISODE_STEPS)]
    return ({"steps/image": frames, "steps/action": rng.random((EPISODE_STEPS, 7), np.float32)},)


def frames(rng):
    return ({"frames": [photo(rng, 256, 340, 7) for _ in range(CLIP_FRAMES)], "label": 0},)


def mp4(rng):
    """A photograph that is panned across, in H.264 with a keyframe each second."""
    import av
    import PIL.Image

    scene = np.asarray(PIL.Image.open(io.BytesIO(photo(rng, 256, 340 + CLIP_FRAMES, 7))))
    with av.open(encoded := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, {"g": "30"}, height=256, width=340)
        for at in range(CLIP_FRAMES):
            frame = av.VideoFrame.from_ndarray(scene[:, at : at + 340].copy(), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return ({"video": encoded.getvalue()},)


def labelled(rng):
    """100 classes, of which the largest is 100 times the smallest."""
    return ({**tabular(rng)[0], "label": int(rng.choice(100, p=CLASS_SHARES))},)


def log_normal_lengths(rng, count):
    return np.clip(rng.lognormal(np.log(500), 1, count), 1, 4096).astype(np.uint32)


def documents(rng):
    return ({"tokens": rng.integers(50_000, size=log_normal_lengths(rng, 1))},)


@dataclass(frozen=True)
class Workload:
    make: Callable
    per_shard: int
    batch: int
    compressed: bool = False


WORKLOADS = {
    "tabular": Workload(tabular, 50_000, 1024),
    "irregular": Workload(irregular, 50_000, 1024),
    "gzip": Workload(tabular, 50_000, 1024, compressed=True),
    "tokens": Workload(tokens, 16_000, 256),
    "padded": Workload(padded, 16_000, 256),
    "clicks": Workload(clicks, 50_000, 1024),
    "vectors": Workload(vectors, 16_000, 256),
    "sequences": Workload(sequences, 12_000, 256),
    "int_lists": Workload(int_lists, 50_000, 1024),
    "string_lists": Workload(string_lists, 50_000, 1024),
    "jpeg": Workload(jpeg, 400, 64),
    "episodes": Workload(episodes, 100, 64),
    "robot": Workload(robot, 40, 64),
}
# Those that only `benchmarks.details` reads.
OTHERS = {
    "documents": Workload(documents, 12_500, 64),
    "frames": Workload(frames, 24, 8),
    "mp4": Workload(mp4, 16, 8),
    "labelled": Workload(labelled, 50_000, 1024),
}


def data_folder():
    return Path(
        os.environ.get("TF2TORCH_BENCH_DATA") or Path(tempfile.gettempdir(), "tf2torch-bench")
    )


def files_of(name):
    """The workload's shards. Each holds the same records in another order."""
    workload, folder = (WORKLOADS | OTHERS)[name], data_folder() / name
    paths = [str(folder / f"{name}-{i:05}-of-{SHARDS:05}") for i in range(SHARDS)]
    if (folder / "_SUCCESS").exists():
        return paths
    rng = np.random.default_rng(0)
    with tf2torch.TFRecordWriter(paths[0]) as writer:
        for _ in range(workload.per_shard):
            writer.write(*workload.make(rng))
    payloads = list(tf2torch.TFRecordDataset([paths[0]], bytes))
    for path in paths:
        with tf2torch.TFRecordWriter(path) as writer:
            for i in rng.permutation(len(payloads)):
                writer.write(payloads[i])
        if workload.compressed:  # by zlib at its default level, as TensorFlow would
            Path(path).write_bytes(gzip.compress(Path(path).read_bytes(), 6))
    (folder / "_SUCCESS").touch()
    return paths
