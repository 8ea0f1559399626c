"""Adding, fading, looping, compressing and quantising, each in one pass over the samples."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.activity import Envelope, frame_energy
from synthkit.dsp.jit import inlined, kernel
from synthkit.plan import Decibels, Seconds

FULL_SCALE = 32768
LOOP_CROSSFADE: Seconds = 0.25


@kernel
def add_into(mix: Audio, audio: Audio, start: int, gain: float) -> None:
    """Add scaled audio to the mix from sample `start`, as far as it fits. Mono goes to every channel."""
    factor = np.float32(gain)
    for channel in range(len(mix)):
        target, source = mix[channel, start:], audio[channel % len(audio)]
        for at in range(min(len(source), len(target))):
            target[at] += factor * source[at]


def peak(audio: Audio) -> float:
    """The largest magnitude; NaN if there is one."""
    # A kernel that used `np.asarray` would import SciPy's BLAS when it is loaded, which takes 0.1 s.
    return _peak(np.asarray(audio, np.float32))


@kernel
def _peak(audio: Audio) -> float:
    # Magnitudes order as their bit patterns do, and an integer maximum vectorises.
    bits = audio.reshape(-1).view(np.int32)
    highest = np.int32(0)
    for at in range(len(bits)):
        highest = max(highest, np.int32(bits[at] & 0x7FFFFFFF))
    return float(np.int32(highest).view(np.float32))


@inlined
def _sixteen_bits(value: np.float32) -> np.int16:
    scale = np.float32(FULL_SCALE)
    return np.int16(np.int32(min(max(np.rint(value * scale), -scale), scale - np.float32(1))))


def to_pcm16(audio: Audio) -> NDArray[np.int16]:
    """Round to 16 bits, shaped (samples, channels) as in a file."""
    round_into(pcm := np.empty(audio.size, np.int16), audio)
    return pcm.reshape(audio.shape[::-1])


@kernel
def round_into(pcm: NDArray[np.int16], audio: Audio) -> None:
    """Fill a flat array with what `to_pcm16` gives."""
    channels, samples = audio.shape
    first, last = audio[0], audio[-1]
    # Only a stride that the compiler knows lets it vectorise.
    if channels == 1:
        for at in range(samples):
            pcm[at] = _sixteen_bits(first[at])
    elif channels == 2:
        for at in range(samples):
            pcm[2 * at], pcm[2 * at + 1] = _sixteen_bits(first[at]), _sixteen_bits(last[at])
    else:
        for at in range(samples):
            for channel in range(channels):
                pcm[at * channels + channel] = _sixteen_bits(audio[channel, at])


@kernel
def from_pcm16(pcm: NDArray[np.int16]) -> Audio:
    """The inverse of `to_pcm16`."""
    samples, channels = pcm.shape
    audio, flat, unit = np.empty((channels, samples), np.float32), pcm.reshape(-1), np.float32(1 / FULL_SCALE)
    for channel in range(channels):
        row, own = audio[channel], flat[channel:]
        if channels == 1:
            for at in range(samples):
                row[at] = own[at] * unit
        elif channels == 2:
            for at in range(samples):
                row[at] = own[np.uint64(2 * at)] * unit
        else:
            for at in range(samples):
                row[at] = own[np.uint64(channels * at)] * unit
    return audio


@lru_cache(maxsize=256)
def _quarter_sine(samples: int) -> Audio:
    return np.sin(np.linspace(0, math.pi / 2, samples if samples > 1 else 0)).astype(np.float32)


def fade(audio: Audio, fade_in: int, fade_out: int) -> None:
    """Fade the edges in place, along a quarter sine as Scaper does."""
    _shape_edges(audio, _quarter_sine(fade_in), _quarter_sine(fade_out))


@kernel
def _shape_edges(audio: Audio, opening: Audio, closing: Audio) -> None:
    for channel in range(len(audio)):
        row = audio[channel]
        for at in range(min(len(opening), len(row))):
            row[at] *= opening[at]
        for at in range(min(len(closing), len(row))):
            row[len(row) - 1 - at] *= closing[at]


def looped(audio: Audio, samples: int, crossfade: int, phase: float = 0.0) -> Audio:
    """`samples` of audio that repeats with an equal-power crossfade, from `phase` (0 to 1) of the way in."""
    crossfade = min(crossfade, audio.shape[1] // 4)
    faded = audio.copy()
    fade(faded, crossfade, crossfade)
    cycle = faded[:, : audio.shape[1] - crossfade]
    cycle[:, :crossfade] += faded[:, cycle.shape[1] :]
    start = int(phase * cycle.shape[1]) % cycle.shape[1]
    repeats, rest = divmod(max(start + samples - cycle.shape[1], 0), cycle.shape[1])
    out = np.concatenate([cycle[:, start : start + samples], *[cycle] * repeats, cycle[:, :rest]], axis=1)
    if not phase:
        out[:, :crossfade] = audio[:, : min(crossfade, samples)]
    return out


_COMPRESSOR_HOP: Seconds = 0.004


def compressor_gains(
    audio: Audio, sample_rate: int, threshold: Decibels, ratio: float, attack: Seconds, release: Seconds
) -> Audio:
    """One factor per sample. `threshold` counts from the loudest frame."""
    hop = max(round(_COMPRESSOR_HOP * sample_rate), 1)
    energy = frame_energy(audio, float(hop))
    knee = max(energy.max() * 10 ** (threshold / 10), np.finfo(np.float64).tiny)
    cuts = np.log(np.maximum(energy / knee, 1)) * (1 - 1 / ratio) / 2
    _hold(cuts, math.exp(-_COMPRESSOR_HOP / attack), math.exp(-_COMPRESSOR_HOP / release))
    return _interpolated(np.exp(-cuts), hop)[: audio.shape[1]]


@kernel
def _hold(cuts: Envelope, ahead: float, after: float) -> None:
    """Let each cut die away after its frame, and build up before it."""
    for frame in range(1, len(cuts)):
        cuts[frame] = max(cuts[frame], cuts[frame - 1] * after)
    for frame in range(len(cuts) - 2, -1, -1):
        cuts[frame] = max(cuts[frame], cuts[frame + 1] * ahead)
    # A sound that starts late in a frame is as loud there as in the next, though the frame's energy is low.
    for frame in range(len(cuts) - 1):
        cuts[frame] = max(cuts[frame], cuts[frame + 1])


@kernel
def _interpolated(gains: Envelope, hop: int) -> Audio:
    """Straight lines between the frames' edges, where the lower of the two gains holds."""
    curve = np.empty(len(gains) * hop, np.float32)
    for frame in range(len(gains)):
        start = np.float32(min(gains[frame], gains[max(frame - 1, 0)]))
        end = np.float32(min(gains[frame], gains[min(frame + 1, len(gains) - 1)]))
        slope = (end - start) / np.float32(hop)
        part = curve[frame * hop : (frame + 1) * hop]
        for at in range(hop):
            part[at] = start + slope * np.float32(np.int32(at))
    return curve
