"""Add augmentation to a Dataset that you already have. Its frame targets follow the audio.

python examples/existing_dataset.py [--epochs 3] [--workers 2]
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from synthkit import augment

SAMPLE_RATE, FRAMES, FRAME_SAMPLES = 16000, 50, 640


class Beeps(Dataset):
    """Stands for your own Dataset: two seconds of noise with a low or a high beep, and targets (frames, classes)."""

    def __init__(self, items, transform=None):
        self.items, self.transform = items, transform

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        audio, targets = self.load(self.items[index])
        if self.transform:
            # This line is all that changes. With no generator, each worker and each epoch has its own draws.
            audio, targets = self.transform(audio, sample_rate=SAMPLE_RATE, targets=targets)
        return audio, targets

    def load(self, item):
        label, onset = item % 2, 7 * item % (FRAMES - 10)
        targets = torch.zeros(FRAMES, 2)
        targets[onset : onset + 10, label] = 1
        times = torch.arange(FRAMES * FRAME_SAMPLES) / SAMPLE_RATE
        beep = torch.sin(2 * torch.pi * (500, 3000)[label] * times) * targets[:, label].repeat_interleave(
            FRAME_SAMPLES
        )
        return 0.1 * beep + 0.003 * torch.randn(
            len(times), generator=torch.Generator().manual_seed(item)
        ), targets


def spectrogram(audio):
    """(batch, samples) to (batch, frames, 32 bands), with a frame for each target frame."""
    spectra = torch.fft.rfft(audio.unflatten(-1, (-1, FRAME_SAMPLES))).abs()
    return nn.functional.adaptive_max_pool1d(spectra, 32).log1p()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    transform = augment.Compose(
        [
            augment.TimeStretch(factor=(0.8, 1.25), p=0.5),
            augment.PitchShift(semitones=(-2, 2), p=0.5),
            augment.Shift(seconds=(-1, 1)),
            augment.Noise(snr=(10, 30), p=0.5),
        ]
    )
    torch.manual_seed(0)  # the augmentations repeat with this seed too
    loader = DataLoader(
        Beeps(range(128), transform), batch_size=8, shuffle=True, num_workers=arguments.workers
    )
    held_out, wanted = next(iter(DataLoader(Beeps(range(128, 144)), batch_size=16)))
    model, loss = nn.Linear(32, 2), nn.BCEWithLogitsLoss()
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for epoch in range(arguments.epochs):
        for audio, targets in loader:
            optimiser.zero_grad()
            loss(model(spectrogram(audio)), targets).backward()
            optimiser.step()
        print(f"epoch {epoch}: validation loss {loss(model(spectrogram(held_out)), wanted).item():.4f}")


if __name__ == "__main__":
    main()
