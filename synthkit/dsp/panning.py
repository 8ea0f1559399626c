"""How a sound from a point reaches each microphone of an array, and how that changes as the point moves.

A moving source is not a crossfade between still ones. Its gains and delays change from sample to sample, so it
has no clicks, no comb filter, and the right Doppler shift between microphones.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from synthkit.clip import Audio, to_samples
from synthkit.dsp.convolve import Response
from synthkit.dsp.jit import kernel
from synthkit.dsp.lanes import WIDTH, load, total
from synthkit.dsp.mix import add_into
from synthkit.plan import Seconds, Trajectory
from synthkit.spatial import SPEED_OF_SOUND, Floats, MicrophoneArray, microphones_of, radius_of

_HOP: Seconds = 0.004
"""Gains and delays are exact this often, and linear in between."""
_TAPS, _PHASES, _KAISER = 2 * WIDTH, 1024, 7.0
"""The windowed sinc of a fractional delay. It is flat up to 0.85 of the Nyquist frequency."""


def arrivals(array: MicrophoneArray, points: Floats) -> tuple[Floats, Floats]:
    """Each channel's gain and its delay in seconds, shaped (channels, points), for sources at (points, 3).

    Both are relative to an omnidirectional microphone at the centre, but no delay is negative: all have the
    time added that sound takes to cross the array's radius.
    """
    distances = np.sqrt(np.einsum("pi,pi->p", points, points))
    if array in ("foa", "stereo"):
        x, y, z = points.T / distances
        gains = np.stack([np.ones_like(x), y, z, x] if array == "foa" else [1 + y, 1 - y])
        return gains, np.zeros_like(gains)
    offsets = np.ascontiguousarray(points.T) - microphones_of(array)[..., None]
    paths = np.sqrt(np.einsum("cip,cip->cp", offsets, offsets))
    return distances / paths, np.maximum(paths - distances + radius_of(array), 0) / SPEED_OF_SOUND


def with_direct_sound(
    reverberation: Audio | None, dry: Audio, array: MicrophoneArray, path: Trajectory, rate: int, limit: int
) -> Audio:
    """A mono sound along its path, of at most `limit` samples. It is added to the reverberation, if there is any."""
    samples = dry.shape[1]
    hop = to_samples(_HOP, rate) if path.speed else samples
    gains, delays = arrivals(array, path.points(np.arange(samples // hop + 2) * hop / rate))
    length = min(samples + (math.ceil(delays.max() * rate) + _TAPS // 2 if delays.any() else 0), limit)
    out = np.zeros((len(gains), length), np.float32) if reverberation is None else reverberation
    if delays.any():
        margin = math.ceil(delays.max() * rate) + 2 * _TAPS
        padded = np.zeros(samples + 2 * margin, np.float32)
        padded[margin:-margin] = dry[0]
        _add_delayed(out, min(length, out.shape[1]), padded, margin, gains, delays * rate, hop, _sincs())
    else:
        _add_panned(out, dry[0], gains.astype(np.float32), hop)
    return out


@cache
def _sincs() -> Audio:
    """Row p weighs the samples around a place that is p / `_PHASES` after sample `_TAPS // 2 - 1`."""
    offsets = np.arange(_TAPS) - (_TAPS // 2 - 1) - np.arange(_PHASES)[:, None] / _PHASES
    sincs = np.sinc(offsets) * np.i0(_KAISER * np.sqrt(1 - (2 * offsets / _TAPS) ** 2))
    normalised: Audio = (sincs / sincs.sum(axis=1, keepdims=True)).astype(np.float32)
    return normalised


@kernel
def _add_panned(out: Audio, dry: Audio, gains: Audio, hop: int) -> None:
    samples = min(len(dry), out.shape[1])
    for channel in range(len(out)):
        for start in range(0, samples, hop):
            gain = gains[channel, start // hop]
            slope = (gains[channel, start // hop + 1] - gain) / np.float32(hop)
            source, target = dry[start : min(start + hop, samples)], out[channel, start:]
            for at in range(len(source)):
                target[at] += (gain + slope * np.float32(np.int32(at))) * source[at]


@kernel
def _add_delayed(
    out: Audio, samples: int, dry: Audio, margin: int, gains: Floats, delays: Floats, hop: int, sincs: Audio
) -> None:
    """`dry` has `margin` zeros at each end. Past the last hop, its gain and delay go on as they were."""
    for channel in range(len(out)):
        for start in range(0, samples, hop):
            frame = min(start // hop, gains.shape[1] - 1)
            after = min(frame + 1, gains.shape[1] - 1)
            gain, delay = gains[channel, frame], delays[channel, frame]
            rise, pace = (gains[channel, after] - gain) / hop, 1 - (delays[channel, after] - delay) / hop
            first, target = margin + start - delay - (_TAPS // 2 - 1), out[channel, start:]
            for at in range(min(hop, samples - start)):
                place = np.uint64(np.int64((first + pace * at) * _PHASES + 0.5))
                whole, row = place // np.uint64(_PHASES), place % np.uint64(_PHASES) * np.uint64(_TAPS)
                low, high = np.int64(whole), np.int64(row)
                both = load(dry, low) * load(sincs, high) + load(dry, low + WIDTH) * load(sincs, high + WIDTH)
                target[at] += np.float32(gain + rise * at) * total(both)


def impulses(gains: Floats, delays: Floats, samples: int) -> Audio:
    """A response of band-limited impulses. The gains and the delays, in samples, are shaped (channels, impulses)."""
    response = np.zeros((len(gains), samples), np.float32)
    _add_impulses(response, np.ascontiguousarray(gains), np.ascontiguousarray(delays), _sincs())
    return response


@kernel
def _add_impulses(response: Audio, gains: Floats, delays: Floats, sincs: Audio) -> None:
    for channel in range(len(response)):
        for impulse in range(gains.shape[1]):
            whole, phase = divmod(int(delays[channel, impulse] * _PHASES + 0.5), _PHASES)
            first, gain = whole - (_TAPS // 2 - 1), np.float32(gains[channel, impulse])
            skipped = max(-first, 0)
            target, sinc = response[channel, first + skipped : first + _TAPS], sincs[phase, skipped:]
            for tap in range(len(target)):
                target[tap] += gain * sinc[tap]


def add_crossfaded(
    out: Audio, dry: Audio, places: Sequence[int], response_at: Callable[[int], Response]
) -> None:
    """Add a sound whose response changes. Response n holds at sample `places[n]`, and fades to its neighbours."""
    samples = min(dry.shape[1], out.shape[1])
    for number, place in enumerate(places):
        start, is_last = places[number - 1] if number else 0, number == len(places) - 1
        end = samples if is_last else places[number + 1]
        if start >= samples:
            break
        part = dry[:, start : min(end, samples)].copy()
        if number:
            part[:, : place - start] *= _rising(place - start)[: part.shape[1]]
        if not is_last:
            part[:, place - start :] *= 1 - _rising(end - place)[: max(samples - place, 0)]
        add_into(out, response_at(number).convolve(part, out.shape[1] - start), start, 1.0)


def _rising(samples: int) -> Audio:
    curve: Audio = np.sin(np.arange(samples, dtype=np.float32) * np.float32(math.pi / 2 / samples)) ** 2
    return curve


@kernel
def mix_channels(audio: Audio, matrix: Audio) -> Audio:
    """`matrix @ audio`, in place, and with the same bits on every CPU."""
    mixed = np.empty((len(audio), 1024), np.float32)
    for start in range(0, audio.shape[1], 1024):
        mixed[:] = 0
        for channel in range(len(audio)):
            for other in range(len(audio)):
                target, source, weight = (
                    mixed[channel],
                    audio[other, start : start + 1024],
                    matrix[channel, other],
                )
                for at in range(len(source)):
                    target[at] += weight * source[at]
        for channel in range(len(audio)):
            target, source = audio[channel, start : start + 1024], mixed[channel]
            for at in range(len(target)):
                target[at] = source[at]
    return audio
