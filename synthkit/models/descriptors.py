"""Vectors that say how alike two sounds are: what the model makes of each, and the shape of its spectrum."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from synthkit.clip import Audio, to_samples
from synthkit.models.detector import Detector

_BANDS = 64
Vectors = NDArray[np.float32]


def descriptor_width(model: Detector) -> int:
    return _BANDS + model.head.in_features


def frame_descriptors(model: Detector, audio: Audio) -> Vectors:
    """Shaped (output frames, width). A model of few classes forgets most of a sound, so the spectrum is there too."""
    frames = -(-audio.shape[1] // model.hop_samples)
    count = -(-audio.shape[1] // max(to_samples(model.config.window, model.config.sample_rate), 1))
    size = -(-frames // count) * model.hop_samples
    padded = np.pad(audio, ((0, 0), (0, count * size - audio.shape[1])), "symmetric")
    windows = torch.from_numpy(padded).unflatten(1, (count, size)).transpose(0, 1).contiguous()
    embeddings: list[torch.Tensor] = []
    hook = model.head.register_forward_pre_hook(lambda _, inputs: embeddings.append(inputs[0]))
    with hook, torch.inference_mode():
        features = model.extract_features(windows.to(model.head.weight.device))
        model.eval().from_features(features)
        spectra = features.float().mean(dim=1)
        above_ambience = (spectra - spectra.median(dim=2, keepdim=True).values).relu().square()
        shapes = functional.adaptive_avg_pool2d(above_ambience, (_BANDS, embeddings[0].shape[1]))
        both = torch.cat((shapes.transpose(1, 2), embeddings[0]), dim=2)
    return both.flatten(0, 1)[:frames].cpu().numpy()


def normalised(sums: Vectors) -> Vectors:
    """From sums over frames, to vectors whose dot product is the mean of the two parts' cosines."""
    parts = np.split(sums, [_BANDS], axis=-1)
    lengths = (np.linalg.norm(part, axis=-1, keepdims=True) * 2**0.5 + 1e-12 for part in parts)
    return np.concatenate([part / length for part, length in zip(parts, lengths, strict=True)], axis=-1)
