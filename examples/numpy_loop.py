"""Fresh clips and frame targets without PyTorch: logistic regression on each frame's spectrum.

python examples/numpy_loop.py [--recipe demo] [--epochs 3]
"""

import argparse

import numpy as np

import synthkit as sk
from synthkit.datasets import frame_targets

SAMPLE_RATE, HOP_SAMPLES, BANDS = 16000, 512, 64


def features_and_targets(clip, classes):
    targets = frame_targets(clip.events, classes, clip.duration, HOP_SAMPLES / SAMPLE_RATE)
    frames = np.pad(clip.audio.mean(0), (0, -clip.samples % HOP_SAMPLES)).reshape(-1, HOP_SAMPLES)
    power = np.abs(np.fft.rfft(frames * np.hanning(HOP_SAMPLES))[:, 1:]) ** 2
    levels = np.log10(power.reshape(len(frames), BANDS, -1).mean(2) + 1e-8)
    above_background = levels - np.percentile(levels, 20, axis=0)
    return np.column_stack([above_background, np.ones(len(frames))]), targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="demo")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    recipe = sk.load_recipe(arguments.recipe, overrides={"audio.sample_rate": SAMPLE_RATE})
    train, validate = sk.Soundscapes(recipe, "train"), sk.Soundscapes(recipe, "validate")
    held_out = [features_and_targets(clip, train.classes) for clip in validate]
    weights = np.zeros((BANDS + 1, len(train.classes)))
    for epoch in range(arguments.epochs):
        for index in range(len(train)):
            features, targets = features_and_targets(train.clip(index, epoch), train.classes)
            errors = (1 + np.tanh(features @ weights / 2)) / 2 - targets
            weights -= 0.05 * features.T @ errors / len(features)
        losses = [np.mean(np.logaddexp(0, x @ weights) - y * (x @ weights)) for x, y in held_out]
        print(f"epoch {epoch}: validation loss {np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
