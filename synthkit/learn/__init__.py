"""Everything that needs PyTorch. Importing this package does not import Lightning."""

import synthkit.models  # noqa: F401 - first, since it explains a missing `train` extra
from synthkit.learn.batches import Batch, collate
from synthkit.learn.data import SoundscapeDataset, recipe_datasets
from synthkit.learn.loaders import endless_batches, make_loader
from synthkit.learn.training import Scores, Trained, TrainingSummary, train
from synthkit.learn.waveform_augment import WaveformAugment
from synthkit.models.inference import Detection, detect
from synthkit.models.store import load_model
from synthkit.models.stream import Stream

__all__ = [
    "Batch",
    "Detection",
    "Scores",
    "SoundscapeDataset",
    "Stream",
    "Trained",
    "TrainingSummary",
    "WaveformAugment",
    "collate",
    "detect",
    "endless_batches",
    "load_model",
    "make_loader",
    "recipe_datasets",
    "train",
]
