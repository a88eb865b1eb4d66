"""Tells whether a video brightens or fades, from a random clip of it in each epoch.

The videos are stored twice: as mp4 files, and as feature lists of JPEG frames. Either way, only a
clip's own frames are decoded.
"""

import io
import tempfile
from pathlib import Path

import av
import numpy as np
import PIL.Image
import torch
from torch import nn

import tf2torch

CLIP = range(0, 8, 2)  # four frames, with one left out between each two
FROM_MP4 = tf2torch.Video(16, "center")
FROM_JPEGS = tf2torch.FeatureList(tf2torch.Image(16, "center"))


def clips(path, spec):
    features = {"video": spec, "label": tf2torch.Fixed(torch.int64)}
    features |= {"id": tf2torch.RecordId(), "start": tf2torch.StepId()}
    videos = tf2torch.TFRecordDataset(path, features, batch_size=8, shuffle=True)
    return videos.windows({"video": CLIP}, per_record=1)


def main(folder):
    torch.manual_seed(0)
    write_videos(folder)
    for name, spec in [("mp4", FROM_MP4), ("jpeg", FROM_JPEGS)]:
        loader, model = tf2torch.Loader(clips(folder / name, spec), device="cpu"), nn.Linear(3, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            right = []
            for batch in loader:
                scores = model(batch["video"].float().mean((2, 3, 4)).diff())
                optimizer.zero_grad()
                nn.functional.cross_entropy(scores, batch["label"]).backward()
                optimizer.step()
                right += (scores.argmax(1) == batch["label"]).tolist()
        print(f"Videos told apart, from {name}: {np.mean(right):.1%}")


# The rest makes the sample data.


def write_videos(folder, count=16):
    with (
        tf2torch.TFRecordWriter(folder / "mp4") as files,
        tf2torch.TFRecordWriter(folder / "jpeg") as lists,
    ):
        for number in range(count):
            shades = 120 + (np.arange(12 + number) - 10) * (4 if number % 2 else -4)
            frames = [PIL.Image.new("RGB", (16, 16), (shade,) * 3) for shade in shades]
            files.write({"video": as_mp4(frames), "label": number % 2})
            lists.write({"label": number % 2}, {"video": map(as_jpeg, frames)})


def as_mp4(frames):
    with av.open(encoded := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=25, width=16, height=16)
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            container.mux(stream.encode(frame))
    return encoded.getvalue()


def as_jpeg(frame):
    frame.save(encoded := io.BytesIO(), "JPEG")
    return encoded.getvalue()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
