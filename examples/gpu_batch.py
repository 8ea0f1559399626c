"""Augment each batch on the GPU, as waveforms and then as features. Without a GPU it runs on the CPU.

python examples/gpu_batch.py [--epochs 3] [--device cuda]
"""

import argparse

import torch
from existing_dataset import SAMPLE_RATE, Beeps, spectrogram
from torch import nn
from torch.utils.data import DataLoader

from synthkit import augment
from synthkit.learn import WaveformAugment
from synthkit.learn.batch_augment import SpecAugment


class Detector(nn.Module):
    """The augmentations are parts of the model, so `eval()` turns them off."""

    def __init__(self):
        super().__init__()
        steps = [
            augment.Speed(factor=(0.9, 1.1), p=0.5),
            augment.Shift(seconds=(-1, 1)),
            augment.Reverb(rt60=(0.1, 0.3), p=0.3),
            augment.Noise(snr=(10, 30), colour=["white", "pink"], p=0.5),
            augment.Mixup(p=0.5),
        ]
        # These steps erase no beep, so the audio need not go back to the CPU to be checked.
        self.waveform_augment = WaveformAugment(steps, SAMPLE_RATE, drop_erased=False)
        self.spec_augment, self.head = SpecAugment(p=0.5), nn.Linear(32, 2)

    def forward(self, audio, targets):
        """The loss, for audio shaped (batch, samples)."""
        audio, targets = self.waveform_augment(audio[:, None], targets)
        features = self.spec_augment(spectrogram(audio[:, 0]).mT)
        return nn.functional.binary_cross_entropy_with_logits(
            self.head(features.mT), targets.to(audio.device)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    loader = DataLoader(Beeps(range(128)), batch_size=16, shuffle=True)
    held_out, wanted = next(iter(DataLoader(Beeps(range(128, 144)), batch_size=16)))
    model = Detector().to(arguments.device)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for epoch in range(arguments.epochs):
        model.train()
        for audio, targets in loader:
            optimiser.zero_grad()
            # The targets are moved on the CPU, so they stay there until the loss needs them.
            model(audio.to(arguments.device), targets).backward()
            optimiser.step()
        model.eval()
        print(f"epoch {epoch}: validation loss {model(held_out.to(arguments.device), wanted).item():.4f}")


if __name__ == "__main__":
    main()
