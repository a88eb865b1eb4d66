"""Learns a controller from windows of RLDS episodes, in a folder laid out as TFDS does it."""

import json
import tempfile
from pathlib import Path

import torch
from torch import nn

import tf2torch

EPISODES, HISTORY = 200, 2


def feature(kind, field, **options):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", field: options}


def features_dict(**features):
    return feature("features_dict.FeaturesDict", "featuresDict", features=features)


def write_episodes(folder):
    """A mass steered to the origin. Its speed is not observed, so the policy needs two steps."""
    with tf2torch.TFRecordWriter(folder / "reach-train.tfrecord-00000-of-00001") as writer:
        for length in torch.randint(5, 30, (EPISODES,)):
            position, velocity, steps = torch.randn(2), torch.zeros(2), []
            for _ in range(length):
                steps.append((position, -0.3 * position - 0.5 * velocity))
                velocity = velocity + steps[-1][1] + 0.2 * torch.randn(2)
                position = position + velocity
            positions, actions = map(torch.stack, zip(*steps, strict=True))
            writer.write({"steps/observation/position": positions, "steps/action": actions})
    pair = feature("tensor_feature.Tensor", "tensor", shape={"dimensions": ["2"]}, dtype="float32")
    step = features_dict(action=pair, observation=features_dict(position=pair))
    steps = feature("dataset_feature.Dataset", "sequence", feature=step, length="-1")
    info = {"name": "reach", "splits": [{"name": "train", "shardLengths": [str(EPISODES)]}]}
    (folder / "features.json").write_text(json.dumps(features_dict(steps=steps)))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def loader_of(folder, split):
    episodes = tf2torch.from_tfds(folder, split, batch_size=64, shuffle=True)
    return tf2torch.Loader(
        episodes.windows(HISTORY),
        transform=lambda b: (b["steps/observation/position"].flatten(1), b["steps/action"][:, -1]),
    )


def main(folder):
    torch.manual_seed(0)
    write_episodes(folder)
    train, test = loader_of(folder, "train[:90%]"), loader_of(folder, "train[90%:]")
    policy = nn.Linear(2 * HISTORY, 2).to(next(iter(train))[0].device)
    optimizer = torch.optim.Adam(policy.parameters(), 0.02)
    for _ in range(5):
        for observed, action in train:
            optimizer.zero_grad()
            nn.functional.mse_loss(policy(observed), action).backward()
            optimizer.step()
    error, total = map(
        sum,
        zip(*(((policy(o) - a).square().sum(), a.square().sum()) for o, a in test), strict=True),
    )
    print(f"Variance of the actions explained: {1 - error / total:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
