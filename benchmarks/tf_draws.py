"""tf.data doing what `details.drawing` does, with the better of two numbers of parallel calls."""

import tensorflow as tf

from benchmarks.measure import median_rate
from benchmarks.tf_data import AUTOTUNE, KEPT, Fixed, Ragged, decode_window, random_box, spell_of
from benchmarks.workloads import ACTIONS, EPISODE_STEPS, files_of


def best_rate(pipeline):
    KEPT.extend(spell_of(pipeline(calls).prefetch(AUTOTUNE)) for calls in (AUTOTUNE, 2))
    return max(median_rate(spell, 4) for spell in KEPT[-2:])


def rate_of_clips():
    def clip(record):
        features = {"frames": Ragged(tf.string), "label": Fixed([], tf.int64)}
        parsed = tf.io.parse_single_example(record, features)
        start = tf.random.uniform([], 0, tf.size(parsed["frames"]) - 30, tf.int32)
        jpegs = tf.gather(parsed["frames"], start + tf.range(0, 32, 2))
        begin, size = random_box(tf.image.extract_jpeg_shape(jpegs[0]))
        box = tf.concat([begin[:2], size[:2]], 0)
        crops = tf.stack([tf.io.decode_and_crop_jpeg(jpegs[n], box, 3) for n in range(16)])
        return {**parsed, "frames": tf.cast(tf.image.resize(crops, [224, 224]), tf.uint8)}

    records = tf.data.TFRecordDataset(files_of("frames"), buffer_size=1 << 20).repeat().shuffle(24)
    return best_rate(lambda calls: records.map(clip, calls).batch(8))


def rate_of_goals():
    def windows(record):
        features = {"steps/image": Ragged(tf.string), "steps/action": Ragged(tf.float32)}
        parsed = tf.io.parse_single_example(record, features)
        length = tf.size(parsed["steps/image"])
        anchors = tf.range(length)
        goals = anchors + tf.random.uniform([length], 0, 2**31 - 1, tf.int32) % (length - anchors)
        frames = tf.stack([tf.maximum(anchors - 1, 0), anchors, goals], 1)
        ahead = anchors[:, None] + tf.range(ACTIONS)
        actions = tf.reshape(parsed["steps/action"], [-1, 7])
        return {
            "steps/image": tf.gather(parsed["steps/image"], frames),
            "steps/action": tf.gather(actions, tf.minimum(ahead, length - 1)),
            "mask": ahead < length,
        }

    def pipeline(calls):
        halves = files_of("robot")[:4], files_of("robot")[4:]
        episodes = [tf.data.TFRecordDataset(x, buffer_size=1 << 20).repeat() for x in halves]
        robots = [each.map(windows, calls).unbatch() for each in episodes]
        mixed = tf.data.Dataset.sample_from_datasets(robots, [0.75, 0.25])
        shuffled = mixed.shuffle(87 * EPISODE_STEPS)  # as many as our default buffer mixes
        return shuffled.map(lambda window: decode_window(window, 3), calls).batch(64)

    return best_rate(pipeline)
