"""Train your own model on fresh soundscapes, in a plain PyTorch loop.

python examples/pytorch_loop.py [--recipe demo] [--epochs 3] [--workers 2]
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

import synthkit as sk
from synthkit.datasets import events_from_frames
from synthkit.learn import SoundscapeDataset, make_loader
from synthkit.learn.batch_augment import BatchMixup, SpecAugment

SAMPLE_RATE, HOP_SAMPLES, BANDS = 16000, 512, 64
HOP = HOP_SAMPLES / SAMPLE_RATE


def log_spectrogram(audio):
    """(batch, channels, samples) to (batch, 1, bands, frames) in dB, with a frame for each target frame."""
    frames = functional.pad(audio.mean(1), (0, -audio.shape[2] % HOP_SAMPLES)).unflatten(1, (-1, HOP_SAMPLES))
    power = torch.fft.rfft(frames * torch.hann_window(HOP_SAMPLES, device=audio.device)).abs().square()
    return 10 * (functional.adaptive_avg_pool1d(power, BANDS) + 1e-8).log10().mT[:, None]


class Detector(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(BANDS, 64, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(64, classes, 9, padding=4),
        )

    def forward(self, features):
        above_background = features[:, 0] - features[:, 0].median(2, keepdim=True).values
        return self.layers(above_background / 10).mT


def frame_loss(logits, batch):
    """Padding, unreviewed spans and clips without timed labels are left out."""
    losses = functional.binary_cross_entropy_with_logits(logits, batch["targets"], reduction="none").mean(2)
    return (losses * batch["strong_known"]).sum() / batch["strong_known"].sum().clamp(min=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="demo")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    recipe = sk.load_recipe(arguments.recipe)
    train = SoundscapeDataset(recipe, "train", sample_rate=SAMPLE_RATE, hop=HOP)
    validate = SoundscapeDataset(recipe, "validate", sample_rate=SAMPLE_RATE, hop=HOP)
    train_loader = make_loader(train, batch_size=8, num_workers=arguments.workers)
    validate_loader = make_loader(validate, batch_size=8)

    torch.manual_seed(0)
    model = Detector(len(train.classes))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    augmentations = [BatchMixup(), SpecAugment()]
    for epoch in range(arguments.epochs):
        model.train()
        for batch in train_loader:  # every pass has new clips
            features = log_spectrogram(batch["audio"])
            for augment in augmentations:
                features, batch = augment(features, batch)
            optimiser.zero_grad()
            frame_loss(model(features), batch).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            losses = [frame_loss(model(log_spectrogram(batch["audio"])), batch) for batch in validate_loader]
        print(f"epoch {epoch}: validation loss {torch.stack(losses).mean():.4f}")

    with torch.no_grad():
        scores = model(log_spectrogram(validate[0]["audio"][None]))[0].sigmoid()
    print("placed:", validate.clip(0).events)
    print("found:", events_from_frames(scores, validate.classes, HOP))


if __name__ == "__main__":
    main()
