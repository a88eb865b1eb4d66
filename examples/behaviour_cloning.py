"""Learns a controller from windows of RLDS episodes, in a folder laid out as TFDS does it."""

import json
import tempfile
from pathlib import Path

import torch
from torch import nn

import tf2torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPISODES = 200
HISTORY = 2  # the steps that the policy sees


def inputs_and_action(batch):
    """From windows of [B, HISTORY, 2]: all of the positions, and the last step's action."""
    return batch["steps/observation/position"].flatten(1), batch["steps/action"][:, -1]


def loader_of(folder, split):
    episodes = tf2torch.from_tfds(folder, split, batch_size=64, shuffle=True)
    windows = episodes.windows(HISTORY)
    return tf2torch.Loader(windows, device=DEVICE, transform=inputs_and_action)


def main(folder):
    torch.manual_seed(0)
    write_episodes(folder)
    train = loader_of(folder, "train[:90%]")
    test = loader_of(folder, "train[90%:]")

    policy = nn.Linear(2 * HISTORY, 2).to(DEVICE)
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
    for _ in range(5):
        for observed, action in train:
            loss = nn.functional.mse_loss(policy(observed), action)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    error = total = 0
    with torch.no_grad():
        for observed, action in test:
            error += (policy(observed) - action).square().sum()
            total += action.square().sum()
    print(f"Variance of the actions explained: {1 - error / total:.1%}")


# The rest makes the sample data.


def write_episodes(folder):
    """A mass steered to the origin. Its speed is not observed, so the policy needs two steps."""
    with tf2torch.TFRecordWriter(folder / "reach-train.tfrecord-00000-of-00001") as writer:
        for length in torch.randint(5, 30, (EPISODES,)):
            position, velocity = torch.randn(2), torch.zeros(2)
            positions, actions = torch.zeros(length, 2), torch.zeros(length, 2)
            for step in range(length):
                positions[step] = position
                actions[step] = -0.3 * position - 0.5 * velocity
                velocity = velocity + actions[step] + 0.2 * torch.randn(2)
                position = position + velocity
            writer.write({"steps/observation/position": positions, "steps/action": actions})
    write_tfds_metadata(folder)


def write_tfds_metadata(folder):
    pair = feature("tensor_feature.Tensor", "tensor", shape={"dimensions": ["2"]}, dtype="float32")
    step = features_dict(action=pair, observation=features_dict(position=pair))
    steps = feature("dataset_feature.Dataset", "sequence", feature=step, length="-1")
    info = {"name": "reach", "splits": [{"name": "train", "shardLengths": [str(EPISODES)]}]}
    (folder / "features.json").write_text(json.dumps(features_dict(steps=steps)))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def feature(kind, field, **options):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", field: options}


def features_dict(**features):
    return feature("features_dict.FeaturesDict", "featuresDict", features=features)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
