"""Estimating a recording's DC offset from its 10 ms frames.

Each channel has one offset for the whole recording. Outside banks, that of a recording of over 65 s is measured on
16 short blocks spread through it, once in each process.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.activity import FRAME_RATE, Envelope, frame_energy
from synthkit.dsp.jit import kernel
from synthkit.dsp.lanes import WIDTH, load, splat, total

Moments = NDArray[np.float64]
"""The frames' powers, then their means. Each has a row per channel and, if there are several, one for their mix."""

LONGEST_READ_WHOLE = 65
"""Seconds. The offset of a longer recording is estimated from blocks that are spread through it."""
_BLOCKS, _FRAMES_IN_BLOCK = 16, 25


def recording_offsets(read: Callable[[int, int], Audio], samples: int, rate: int) -> list[float]:
    """The DC offset of each channel. `read` gives the samples from a start to a stop, out of `samples`."""
    if samples <= LONGEST_READ_WHOLE * rate:
        blocks = [read(0, samples)]
    else:
        size = rate * _FRAMES_IN_BLOCK // FRAME_RATE
        starts = ((2 * block + 1) * samples // (2 * _BLOCKS) for block in range(_BLOCKS))
        blocks = [read(start, start + size) for start in starts]
    moments = [_powers_and_means(np.ascontiguousarray(block), rate / FRAME_RATE) for block in blocks]
    powers, means = np.concatenate(moments, axis=2)
    return [_offset_while_recording(*channel) for channel in zip(powers, means, strict=True)]


def _offset_while_recording(powers: Envelope, means: Envelope) -> float:
    # Whoever uses the audio reports samples that are not finite, and where they are.
    if not math.isfinite(powers.sum()):
        return 0.0
    if not (offset := dc_offset(powers, means)):
        # Wind swings the means of short frames to both sides of zero, but not those of longer blocks.
        whole = len(means) - len(means) % _FRAMES_IN_BLOCK
        blocks = (each[:whole].reshape(-1, _FRAMES_IN_BLOCK).mean(axis=1) for each in (powers, means))
        return dc_offset(*blocks)
    # A recorder that hangs may repeat its last sample. That looks like a pause, but lies far from the rest.
    repeats = np.diff(means, prepend=np.nan) == 0
    moving = ~(repeats | np.roll(repeats, -1))
    if moving.any() and not moving.all():
        low, high = np.percentile(means[moving], [25, 75])
        if not 2 * low - high <= offset <= 2 * high - low:
            return dc_offset(powers[moving], means[moving])
    return offset


def frame_moments(audio: Audio, rate: int) -> Moments:
    if len(audio) > 1:
        with np.errstate(invalid="ignore", over="ignore"):
            audio = np.concatenate([audio, audio.mean(axis=0, keepdims=True)])
    return _powers_and_means(audio, rate / FRAME_RATE)


@kernel
def _powers_and_means(rows: Audio, hop: float) -> Moments:
    samples = rows.shape[1]
    moments = np.empty((2, len(rows), math.ceil((samples - 0.5) / hop)))
    for row in range(len(rows)):
        energy = frame_energy(rows[row : row + 1], hop)
        for frame in range(len(energy)):
            start, channel = int(frame * hop + 0.5), rows[row]
            end = min(int((frame + 1) * hop + 0.5), samples)
            # Counted from the first sample, so that the mean of a constant is exactly that constant.
            first, lanes, whole = channel[start], splat(0.0), end - (end - start) % WIDTH
            for at in range(start, whole, WIDTH):
                lanes = lanes + (load(channel, at) - splat(first))
            rest = float(total(lanes))
            for at in range(whole, end):
                rest += channel[at] - first
            moments[0, row, frame], moments[1, row, frame] = energy[frame] / hop, first + rest / (end - start)
    return moments


def dc_offset(powers: Envelope, means: Envelope) -> float:
    """The level around which the pauses lie, or else all frames, if it is clearly to one side of zero."""
    for only_pauses in (True, False):
        if len(frames := _leaning(powers, means, only_pauses)):
            low, middle, high = np.percentile(frames, [25, 50, 75])
            # One that is 70 dB under the sound is not worth a second pass.
            if high - low < abs(middle) and middle**2 > 1e-7 * powers.max():
                return float(middle)
    return 0.0


@kernel
def _leaning(powers: Envelope, means: Envelope, only_pauses: bool) -> Envelope:
    """The means of the recorded frames; none if, as in most recordings, a quartile lies on each side of zero."""
    widest = 0.0
    for at in range(len(means)):
        widest = max(widest, powers[at] - means[at] ** 2)
    kept, count, negative, positive = np.empty(len(means)), 0, 0, 0
    for at in range(len(means)):
        if powers[at] > 0 and (not only_pauses or powers[at] - means[at] ** 2 < 0.01 * widest):
            kept[count] = means[at]
            count, negative, positive = count + 1, negative + (means[at] < 0), positive + (means[at] > 0)
    return kept[: count if count >= 5 and min(negative, positive) <= count / 4 + 1 else 0]
