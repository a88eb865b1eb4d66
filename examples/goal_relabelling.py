"""Octo's goal relabelling: each sample has two frames, four actions, and a later frame as its goal.

python examples/goal_relabelling.py FOLDER_OF_BRIDGE_DATASET
"""

import sys

import torch

import tf2torch

CAMERA, ACTION = "steps/observation/image_0", "steps/action"


def history_and_goal(anchor, length, seed):
    """The goal is any later step, or at the last step that one itself."""
    goal = anchor + 1 + seed % (length - anchor - 1).clamp(min=1)
    return torch.stack([anchor - 1, anchor, goal], 1)


def apart(batch):
    frames, real = batch[CAMERA], batch[f"mask/{ACTION}"]
    return {"frames": frames[:, :2], "goal": frames[:, 2], "actions": batch[ACTION], "real": real}


def samples(folder, **options):
    episodes = tf2torch.from_tfds(
        folder, "train", select=[CAMERA, ACTION], transform=apart, **options
    )
    return episodes.windows({CAMERA: history_and_goal, ACTION: range(4)}, pad="edge")


if __name__ == "__main__":
    batch = next(iter(tf2torch.Loader(samples(sys.argv[1], batch_size=32, shuffle=True))))
    print({key: tuple(value.shape) for key, value in batch.items()})
