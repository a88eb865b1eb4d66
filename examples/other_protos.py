"""Filters records that are no Examples, and adds noise that follows the seed and the epoch.

Protobuf's own Struct stands for your message, such as Waymo's Scenario.
"""

import tempfile
from pathlib import Path

import torch
from google.protobuf.struct_pb2 import Struct

import tf2torch


def unpack(record):
    scenario = Struct.FromString(record["scenario"])
    return {"city": scenario["city"], "track": torch.tensor(list(scenario["track"]))}


def jitter(record):
    generator = torch.Generator().manual_seed(int(record["seed"]))
    return {"noisy": record["track"] + torch.randn(len(record["track"]), generator=generator)}


def scenarios(path):
    features = {"scenario": tf2torch.Payload(), "seed": tf2torch.Seed()}
    dataset = tf2torch.TFRecordDataset(path, features, batch_size=8, shuffle=True)
    dataset = dataset.derive(unpack, keys="scenario", version=1)
    dataset = dataset.filter(lambda b: [c == "Phoenix" for c in b["city"]], keys="city", version=1)
    return dataset.derive(jitter, keys=["track", "seed"])


def main(folder):
    write_scenarios(folder / "scenarios")
    for batch in tf2torch.Loader(scenarios(folder / "scenarios")):
        print(set(batch["city"]), batch["noisy"].lengths.tolist())


# The rest makes the sample data.


def write_scenarios(path, count=40):
    with tf2torch.TFRecordWriter(path) as writer:
        for number in range(count):
            city = "Austin" if number % 3 else "Phoenix"
            (scenario := Struct()).update({"city": city, "track": [number] * (1 + number % 5)})
            writer.write(scenario.SerializeToString())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
