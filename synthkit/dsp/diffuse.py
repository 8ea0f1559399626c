"""Diffuse sound, which comes from all directions alike: a room's tail, or a background.

Independent signals are mixed so that the channels have the coherence of such a field. For microphones a distance
d apart that is sinc(2 f d / c), as in Habets, Cohen and Gannot (2008).
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, to_samples
from synthkit.dsp.jit import kernel
from synthkit.dsp.mix import LOOP_CROSSFADE, looped
from synthkit.dsp.panning import arrivals, mix_channels
from synthkit.spatial import (
    SPEED_OF_SOUND,
    MicrophoneArray,
    channels_of,
    microphones_of,
    radius_of,
    unit_vectors,
)

_TILT = math.degrees(math.asin(3**-0.5))
_PLANE_WAVES = {
    "foa": unit_vectors([45, -45, 135, -135], [_TILT, -_TILT, -_TILT, _TILT]),
    "stereo": unit_vectors([_TILT, -_TILT], 0),
}
"""The fewest directions that these formats cannot tell from all directions."""
_EARS = np.array([[0, 0.13, 0], [0, -0.13, 0]])
"""Around a head, two ears are about as coherent as open microphones so far apart."""
_STEPS_PER_LOBE, _MOST_STEPS = 16, 2048
_BLOCK = 1 << 14
"""Samples in the shortest transform. Longer audio goes block by block, to stay in the CPU's cache."""


def diffused(independent: Audio, array: MicrophoneArray, rate: int) -> Audio:
    """Mix one signal for each channel, in place. An omnidirectional microphone gets the power of one signal."""
    if array in _PLANE_WAVES:
        gains = arrivals(array, _PLANE_WAVES[str(array)])[0] / math.sqrt(len(independent))
        return mix_channels(independent, gains.astype(np.float32))
    from scipy import fft

    matrices, samples = _mixing_matrices(array, rate), independent.shape[1]
    # The matrices stand for filters that reach this far both ways.
    reach = 2 * (matrices.shape[2] - 1)
    size = fft.next_fast_len(min(max(_BLOCK, 8 * reach), samples + 2 * reach), real=True)
    padded, block = np.pad(independent, ((0, 0), (reach, 0))), size - 2 * reach
    weights = _at_bins(array, rate, size)
    for start in range(0, samples, block):
        spectra = _mix_spectra(fft.rfft(padded[:, start : start + size], size).view(np.float32), weights)
        mixed = fft.irfft(spectra.view(np.complex64), size, overwrite_x=True)
        independent[:, start : start + block] = mixed[:, reach : reach + min(block, samples - start)]
    return independent


def diffuse_tail(seed: int, amplitude: Audio, array: MicrophoneArray, rate: int) -> Audio:
    """White noise from all directions, with this envelope. It begins once the direct sound has crossed the array."""
    noise = np.random.default_rng(seed).standard_normal((channels_of(array), len(amplitude)), np.float32)
    crossing = math.ceil(2 * radius_of(array) / SPEED_OF_SOUND * rate)
    return np.pad(diffused(noise, array, rate) * amplitude, ((0, 0), (crossing, 0)))


def diffuse_recording(audio: Audio, array: MicrophoneArray, rate: int, period: int) -> Audio:
    """An ambience from all directions. If its channels differ, the array has recorded it, and it stays as it is.

    Otherwise its first `period` samples, looped from evenly spaced starts, stand for independent signals.
    """
    if not all(np.array_equal(audio[0], other) for other in audio[1:]):
        return audio
    mono = audio[:1]
    count, crossfade = channels_of(array), to_samples(LOOP_CROSSFADE, rate)
    later = (looped(mono[:, :period], mono.shape[1], crossfade, at / count) for at in range(1, count))
    return diffused(np.concatenate([mono, *later]), array, rate)


@lru_cache(maxsize=4)
def _mixing_matrices(array: MicrophoneArray, rate: int) -> NDArray[np.float64]:
    """The symmetric square root of the coherence, which is smooth in frequency: (channels, channels, frequencies)."""
    microphones = _EARS if array == "binaural" else microphones_of(array)
    spacings = np.linalg.norm(microphones - microphones[:, None], axis=2) * rate / SPEED_OF_SOUND
    steps = min(math.ceil(spacings.max() + 1) * _STEPS_PER_LOBE, _MOST_STEPS)
    values, vectors = np.linalg.eigh(np.sinc(np.linspace(0, 1, steps + 1)[:, None, None] * spacings))
    roots: NDArray[np.float64] = np.einsum("fik,fk,fjk->ijf", vectors, np.sqrt(values.clip(0)), vectors)
    return roots


@lru_cache(maxsize=2)
def _at_bins(array: MicrophoneArray, rate: int, size: int) -> Audio:
    """The matrices for each bin of a real FFT, twice each: for its real and its imaginary part."""
    matrices = _mixing_matrices(array, rate).astype(np.float32)
    places = np.arange(size // 2 + 1) * (2 * (matrices.shape[2] - 1) / size)
    below = np.minimum(places.astype(int), matrices.shape[2] - 2)
    between = matrices[..., below] + np.diff(matrices)[..., below] * (places - below).astype(np.float32)
    return np.ascontiguousarray(np.repeat(between, 2, axis=2))


@kernel
def _mix_spectra(spectra: Audio, weights: Audio) -> Audio:
    out = np.zeros_like(spectra)
    for channel in range(len(out)):
        for other in range(len(out)):
            target, source, weight = out[channel], spectra[other], weights[channel, other]
            for at in range(len(target)):
                target[at] += weight[at] * source[at]
    return out
