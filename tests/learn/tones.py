"""A task that a tiny model learns in seconds: telling a low tone from a high one, in noise."""

import numpy as np
import soundfile

RATE = 8000
PITCHES = {"low": 400, "high": 2400, "middle": 1200}
RECIPE = """
name: tones
audio: {sample_rate: 8000, duration: 2}
splits: {train: 200, validate: 30, test: 30}
banks: {tones: {path: bank, split: shared}}
scenes:
  rumble:
    background: {noise: brown, loudness: -45}
    events: &events
      - {bank: tones, labels: [low, high], count: {integers: [0, 2]}, duration: {uniform: [0.4, 0.9]}, snr: 15}
  hiss:
    background: {noise: white, loudness: -45}
    events: *events
train:
  steps: 80
  batch_size: 8
  check_every: 40
  learning_rate: 0.02
  augment: {}
  workers: 0
  features: {bands: 16, window: 0.032}
  network: {blocks: [{filters: 8, stride: [2, 2], kernel: [4, 4]}], units: 32, dropout: 0.1}
"""
ENCODER = """
from torch import nn

class Encoder(nn.Module):
    def __init__(self, channels, bands):
        super().__init__()
        self.layer = nn.Conv1d(channels * bands, 16, 3, stride=3)

    def forward(self, features):
        return self.layer(features.flatten(1, 2)).relu().transpose(1, 2)
"""


def tone(label, seconds, rate=RATE):
    return 0.03 * np.sin(2 * np.pi * PITCHES[label] * np.arange(round(seconds * rate)) / rate)


def write_recipe(folder):
    for label in PITCHES:
        (folder / "bank" / label).mkdir(parents=True)
        soundfile.write(folder / "bank" / label / "tone.wav", tone(label, 1), RATE)
    (folder / "tones.yaml").write_text(RECIPE)
    return folder / "tones.yaml"


def write_recording(path, seconds, events, rate=RATE, channels=1, gain=1.0, seed=0):
    audio = 0.004 * np.random.default_rng(seed).standard_normal(round(seconds * rate)) * (rate / RATE) ** 0.5
    for label, onset, offset in events:
        sound = tone(label, offset - onset, rate)
        audio[round(onset * rate) :][: len(sound)] += sound
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.tile(gain * audio[:, None], channels), rate)
    return path
