"""Trains one policy on two robots' RLDS datasets, whose keys and image sizes differ.

Episodes without an instruction are dropped, the gripper is made binary from its history, and
actions are scaled by each dataset's own quantiles. A sample is two frames and eight actions.
With a `version` on each function, the scans are made once, and later runs start from the cache.
"""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from torch import nn

import tf2torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIDE = 16
# Each robot's keys for its camera, its action and its instruction.
ARM = "steps/observation/image_0", "steps/action", "steps/language_instruction"
HAND = "steps/observation/rgb", "steps/command", "steps/observation/task"


def with_binary_gripper(action):
    """Between open and shut, the gripper counts as it last was. It starts open."""
    is_open = True
    for step, gripper in enumerate(action[:, -1].tolist()):
        if gripper < 0.05 or gripper > 0.95:
            is_open = gripper > 0.5
        action[step, -1] = is_open
    return action


def robot(folder, camera, action, instruction):
    def has_instruction(batch):
        return [any(texts) for texts in batch[instruction]]

    def binarise(episode):
        return {action: with_binary_gripper(episode[action])}

    def scale(batch):  # runs last, when `stats` is known
        scaled = 2 * (batch[action] - stats.q01) / (stats.q99 - stats.q01).clamp(min=1e-8) - 1
        real = batch[f"mask/{action}"]
        return {"frames": batch[camera], "actions": scaled.clamp(-1, 1).float(), "real": real}

    options = {"features": {camera: tf2torch.Image(SIDE)}, "batch_size": 32, "transform": scale}
    episodes = tf2torch.from_tfds(folder, "train", select=[camera, action, instruction], **options)
    episodes = episodes.filter(has_instruction, keys=[instruction], version=1)
    episodes = episodes.derive(binarise, keys=[action], version=1)
    stats = episodes.statistics([action])[action]
    return episodes.windows({camera: [-1, 0], action: range(8)}, pad="edge")


def mixture(folder):
    robots = [robot(f"{folder}/arm", *ARM), robot(f"{folder}/hand", *HAND)]
    return tf2torch.mix(robots, [0.75, 0.25], steps=150)


def main(folder):
    torch.manual_seed(0)
    write_rlds(folder / "arm", ARM, 32, list(make_episodes(0, reach=0.02)))
    write_rlds(folder / "hand", HAND, 24, list(make_episodes(1, reach=5.0)))

    policy = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 8 * 7)).to(DEVICE)
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
    for batch in tf2torch.Loader(mixture(folder), device=DEVICE):
        brightness = batch["frames"].float().mean((2, 3, 4)) / 64 - 2  # [B, 2]
        predicted = policy(brightness).view(-1, 8, 7)
        real = batch["real"]  # False for the steps past an episode's end
        actions = batch["actions"][real]
        loss = nn.functional.mse_loss(predicted[real], actions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Variance of the actions explained: {1 - loss / actions.var():.1%}")


# The rest makes the sample data.


def make_episodes(seed, reach, count=30):
    """Each is (shades, actions, instruction). The arm moves by how bright its camera's view is."""
    rng = np.random.default_rng(seed)
    for number, length in enumerate(rng.integers(4, 14, count)):
        shade = rng.integers(20, 220)
        moves = reach * (shade / 120 - 1) * np.ones((length, 6))
        gripper = rng.choice([float(shade > 120), 0.5], (length, 1), p=[0.8, 0.2])
        actions = np.hstack([moves, gripper]).astype(np.float32)
        yield shade + np.arange(length), actions, "reach" if number % 5 else ""


def write_rlds(folder, keys, side, episodes, shards=2):
    camera, action, instruction = keys
    parts = np.array_split(np.arange(len(episodes)), shards)
    for shard, part in enumerate(parts):
        name = f"robot-train.tfrecord-{shard:05}-of-{shards:05}"
        with tf2torch.TFRecordWriter(folder / name) as writer:
            for shades, actions, text in (episodes[number] for number in part):
                frames = [grey_png(shade, side) for shade in shades]
                writer.write({camera: frames, action: actions, instruction: [text] * len(actions)})
    write_tfds_metadata(folder, keys, side, list(map(len, parts)))


def grey_png(shade, side):
    encoded = io.BytesIO()
    PIL.Image.new("RGB", (side, side), (shade, shade, shade)).save(encoded, "PNG")
    return encoded.getvalue()


def write_tfds_metadata(folder, keys, side, counts):
    camera, action, instruction = [key.removeprefix("steps/") for key in keys]
    leaves = {
        camera: feature("Image", "image", shape={"dimensions": [side, side, 3]}, dtype="uint8"),
        action: feature("Tensor", "tensor", shape={"dimensions": [7]}, dtype="float32"),
        instruction: feature("Text", "text"),
    }
    step = feature("FeaturesDict", "featuresDict", features=leaves)
    steps = feature("Dataset", "sequence", feature=step, length=-1)
    features = feature("FeaturesDict", "featuresDict", features={"steps": steps})
    info = {"name": "robot", "splits": [{"name": "train", "shardLengths": counts}]}
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def feature(kind, field, **options):
    return {"pythonClassName": kind, field: options}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
