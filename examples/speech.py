"""Tells low voices from high ones, in FLAC recordings that are batched by their length.

The buckets are planned from the files' headers, so nothing is decoded before training starts.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

import tf2torch

RATE, MAX_SAMPLES = 16_000, 80_000


def utterances(path):
    features = {"audio": tf2torch.Audio(RATE), "label": tf2torch.Fixed(torch.int64)}
    return tf2torch.TFRecordDataset(path, features, shuffle=True).bucket("audio", MAX_SAMPLES)


def main(folder):
    torch.manual_seed(0)
    write_utterances(folder / "speech")
    loader, model = tf2torch.Loader(utterances(folder / "speech"), device="cpu"), nn.Linear(65, 2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(2):
        right = []
        for batch in loader:
            audio = batch["audio"]
            spectra = torch.stft(
                audio.to_padded(), 128, window=torch.hann_window(128), return_complex=True
            )
            scores = model(32 * spectra.abs().sum(2) / audio.lengths[:, None])
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, batch["label"]).backward()
            optimizer.step()
            right += (scores.argmax(1) == batch["label"]).tolist()
    print(f"Voices told apart: {np.mean(right):.1%}")


# The rest makes the sample data.


def write_utterances(path, count=60):
    rng = np.random.default_rng(0)
    with tf2torch.TFRecordWriter(path) as writer:
        for number in range(count):
            rate, label = rng.choice([16_000, 22_050]), number % 2
            times = np.arange(int(rate * rng.uniform(0.2, 1))) / rate
            samples = 0.5 * np.sin(2 * np.pi * rng.uniform(200, 400) * (1 + 2 * label) * times)
            soundfile.write(flac := io.BytesIO(), samples, rate, format="FLAC")
            writer.write({"audio": flac.getvalue(), "label": label})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
