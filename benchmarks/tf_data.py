"""tf.data on each workload, into torch tensors, with the best of several tunings."""

import tensorflow as tf
import torch

from benchmarks.measure import median_rate, peak_memory_mb, rate_of, spell
from benchmarks.workloads import (
    ACTIONS,
    BUCKETS,
    CATEGORIES,
    DENSE,
    EPISODE_STEPS,
    NUMBERS,
    STRINGS,
    WINDOW,
    WORKLOADS,
    files_of,
)

AUTOTUNE = tf.data.AUTOTUNE
Fixed, Ragged = tf.io.FixedLenFeature, tf.io.RaggedFeature

KEPT = []  # iterators, which are slow to destroy
TUNINGS = [
    {"buffer": 1 << 20, "reads": None, "calls": AUTOTUNE},
    {"buffer": 256 << 10, "reads": None, "calls": 2},
    {"buffer": 1 << 20, "reads": 2, "calls": AUTOTUNE},
    {"buffer": 1 << 20, "reads": "batches", "calls": AUTOTUNE},
]


def table(dense=None, category=None):
    features = {key: Fixed([], tf.float32, dense) for key in DENSE}
    return features | {key: Fixed([], tf.int64, category) for key in CATEGORIES}


FEATURES = {
    "tabular": table(),
    "gzip": table(),
    "irregular": table(0.0, -1),
    "tokens": {"tokens": Fixed([1024], tf.int64)},
    "padded": {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)},
    "vectors": {"vector": Fixed([1024], tf.float32)},
    "int_lists": {f"ids_{i}": Ragged(tf.int64, row_splits_dtype=tf.int64) for i in range(4)},
    "string_lists": {f"words_{i}": Ragged(tf.string) for i in range(2)},
}


def parse_sequences(records):
    lists = {
        "frame": tf.io.FixedLenSequenceFeature([16], tf.float32),
        "token": tf.io.FixedLenSequenceFeature([], tf.int64),
    }
    context, steps, lengths = tf.io.parse_sequence_example(
        records, {"label": Fixed([], tf.int64)}, lists
    )
    return {**context, **steps, "steps": lengths["token"]}


def parse_clicks(records):
    features = dict.fromkeys(NUMBERS, Fixed([], tf.float32))
    parsed = tf.io.parse_example(records, features | dict.fromkeys(STRINGS, Fixed([], tf.string)))
    return parsed | {key: tf.strings.to_hash_bucket_fast(parsed[key], BUCKETS) for key in STRINGS}


def random_box(shape):
    return tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )[:2]


def parse_image(record, crop, antialias):
    parsed = tf.io.parse_single_example(
        record, {"image": Fixed([], tf.string), "label": Fixed([], tf.int64)}
    )
    if crop:  # the ImageNet recipe, which decodes only the crop
        begin, size = random_box(tf.image.extract_jpeg_shape(parsed["image"]))
        pixels = tf.io.decode_and_crop_jpeg(parsed["image"], tf.concat([begin[:2], size[:2]], 0), 3)
    else:
        pixels = tf.io.decode_jpeg(parsed["image"], 3)
    resized = tf.image.resize(pixels, [224, 224], antialias=antialias)
    return {"image": tf.cast(resized, tf.uint8), "label": parsed["label"]}


def episode_windows(record, frames, actions):
    features = {"steps/image": Ragged(tf.string), "steps/action": Ragged(tf.float32)}
    parsed = tf.io.parse_single_example(record, features)
    images, moves = parsed["steps/image"], tf.reshape(parsed["steps/action"], [-1, 7])
    starts = tf.range(tf.size(images) - actions + 1)[:, None]
    return {
        "steps/image": tf.gather(images, starts + tf.range(frames)),
        "steps/action": tf.gather(moves, starts + tf.range(actions)),
    }


def decode_window(window, frames):
    decoded = [tf.io.decode_jpeg(window["steps/image"][i], 3) for i in range(frames)]
    return {**window, "steps/image": tf.stack(decoded)}


def pipeline(case, buffer, reads, calls, antialias=False, batch=None, shuffle=0):
    name = case.removesuffix("_crop")
    workload, files = WORKLOADS[name], files_of(name)

    def read(paths, parallel=None):
        return tf.data.TFRecordDataset(
            paths, "GZIP" if workload.compressed else "", buffer, parallel
        )

    def batched(records, buffer_size):
        return (records.shuffle(buffer_size) if shuffle else records).batch(batch or workload.batch)

    if name in ("jpeg", "episodes", "robot"):
        records = read(files, 2 if reads else None)
        if name == "jpeg":
            records = records.shuffle(shuffle) if shuffle else records
            items = records.map(lambda r: parse_image(r, case != name, antialias), calls)
        else:
            # Frames are shuffled encoded, and as many windows as our default buffer mixes.
            frames, actions, episodes = (
                (1, ACTIONS, 87) if name == "robot" else (WINDOW, WINDOW, 250)
            )
            windows = records.map(lambda r: episode_windows(r, frames, actions), calls).unbatch()
            windows = windows.shuffle(episodes * (EPISODE_STEPS - actions + 1))
            items = windows.map(lambda window: decode_window(window, frames), calls)
        return items.batch(workload.batch).prefetch(AUTOTUNE)
    if reads == "batches":  # two files at once, handed over a batch rather than a record at a time
        batches = tf.data.Dataset.from_tensor_slices(files).interleave(
            lambda path: batched(read(path), shuffle // 2),
            2,
            num_parallel_calls=2,
            deterministic=False,
        )
    else:
        batches = batched(read(files, reads), shuffle)
    special = {"sequences": parse_sequences, "clicks": parse_clicks}
    parse = special.get(name, lambda records: tf.io.parse_example(records, FEATURES[name]))
    return batches.map(parse, calls).prefetch(AUTOTUNE)


def to_torch(value):
    if isinstance(value, tf.RaggedTensor):
        return Rows(to_torch(value.row_splits), to_torch(value.values))
    if value.dtype == tf.string:
        return value.numpy()
    return torch.from_dlpack(tf.experimental.dlpack.to_dlpack(value))


class Rows:
    def __init__(self, splits, values):
        self.splits, self.values = splits, values

    def __len__(self):
        return len(self.splits) - 1


def spell_of(dataset):
    return spell({key: to_torch(v) for key, v in batch.items()} for batch in dataset.repeat())


def run(case, tuning=None, options=None):
    """Without a `tuning`, tries each and returns the best one's number."""
    if tuning is None:
        rates = []
        for settings in TUNINGS:
            KEPT.append(spell_of(pipeline(case, **settings, **options or {})))
            KEPT[-1]()
            rates.append(max(rate_of(KEPT[-1]) for _ in range(3)))
        return rates.index(max(rates))
    KEPT.append(spell_of(pipeline(case, **TUNINGS[tuning], **options or {})))
    return {"rate": median_rate(KEPT[-1]), "memory_mb": peak_memory_mb()}
