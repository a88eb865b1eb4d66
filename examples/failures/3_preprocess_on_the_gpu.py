"""Calling .to("cuda") in __getitem__ gives "Cannot re-initialize CUDA in forked subprocess".

Workers stay on the CPU. Loader moves each batch, and preprocesses it in the main process.
"""

import torch
from torch.utils.data import DataLoader

import tf2torch


class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.sin(torch.arange(256.0) * index / 64)


def spectrum(clips):
    return torch.fft.rfft(clips).abs()


if __name__ == "__main__":
    loader = tf2torch.Loader(DataLoader(Clips(), batch_size=16, num_workers=2), transform=spectrum)
    for epoch in range(2):
        spectra = torch.cat(list(loader))
        print(f"Epoch {epoch}: spectra of shape {tuple(spectra.shape)} on {spectra.device}")
