"""Pitch shift and time stretch in one pass: splices change the length, and the pace of reading the pitch.

The signal plays at its own pace and drifts from where it should be. When the drift reaches half a jump, the
read position jumps back or ahead to the most similar waveform, to a fraction of a sample. No splice touches an
attack or a sudden stop, and the last splice before one brings the drift there to zero, so clicks are neither
lost nor doubled, and the edges of sounds stay on their labels.

Positions of splices are in input samples. The offset is the read position less the samples played so far.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, to_samples
from synthkit.dsp.activity import Integers, dot
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import (
    WIDTH,
    Lanes,
    aligned,
    folding,
    larger,
    load,
    low_halves,
    picking,
    splat,
    store,
    total,
)
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds

_FRACTION_BITS = 32
"""Positions are fixed point, so that a stem is read at exactly the same places as its mix."""
_ONE = 1 << _FRACTION_BITS

_PHASE_BITS = 9
_PHASES = 1 << _PHASE_BITS
_STOPBAND = 70.0
_SMALLEST_TAP = 2.0**-24
Taps = NDArray[np.float32]
"""A row for each phase: the 16 middle taps, and then the small ones before and after them, two to a word.

Those are bfloat16, whose errors lie 80 dB down. Whole floats would take longer to fetch, and integers to convert.
"""
Splices = NDArray[np.float64]
"""A row for each splice, as `_find_splices` gives them."""


def _taps_for(ratio: float) -> tuple[Taps, int]:
    """The filter for reading `ratio` input samples per output sample, and its margin.

    The phases span two outputs, so that both of a pair can be made from one load of the signal.
    It is flat to about 80% of the lower Nyquist frequency, and about 70 dB down from that frequency on.
    The margin is how many zeros `_read_at` needs on each side of a signal.
    """
    taps = _taps(math.ceil(24 * math.log2(ratio)) if ratio > 1 else 0, only_delays=ratio == 1)
    return taps, _count(taps) + math.ceil(WIDTH * ratio) + 2


@inlined
def _count(taps: Taps) -> int:
    return int(2 * taps.shape[1] - WIDTH)


@lru_cache(maxsize=64)
def _taps(quarter_tones: int, only_delays: bool) -> Taps:
    ratio = 2 ** (quarter_tones / 24)
    side = WIDTH * math.ceil(1.25 * ratio - 0.5)
    count = WIDTH + 2 * side
    phases = 2 * math.ceil((1 + ratio) * _PHASES / 2 + 1)
    length = count + 1 - phases / _PHASES
    transition = (_STOPBAND - 7.95) / (2.285 * length * math.pi)
    # A fractional delay cannot alias, so it keeps the whole band.
    cutoff = 1.0 if only_delays else 1 / ratio - transition / 2
    distance = np.arange(1 - phases, count * _PHASES) / _PHASES - (length / 2 - 1)
    beta, inside = 0.1102 * (_STOPBAND - 8.7), 1 - (2 * distance / length) ** 2
    window = np.where(inside > 0, np.i0(beta * np.sqrt(np.abs(inside))) / np.i0(beta), 0)
    curve = np.rint(cutoff * np.sinc(cutoff * distance) * window / _SMALLEST_TAP) * _SMALLEST_TAP
    rows = curve.astype(np.float32)[np.arange(count) * _PHASES + np.arange(phases)[::-1, None]]
    taps = aligned(phases * (WIDTH + side)).reshape(phases, -1)
    taps[:, :WIDTH], taps[:, WIDTH:] = rows[:, side:-side], _paired(rows[:, :side], rows[:, -side:])
    return taps


def _paired(first: Taps, second: Taps) -> Taps:
    """Floats that are near `first`, and whose `low_halves` are near `second`."""
    low = second.view(np.uint32) + 0x8000 >> 16
    # Under a zero, these bits would make a denormal number, which is slow.
    first = np.where((first == 0) & (second != 0), np.float32(_SMALLEST_TAP), first)
    words = (first.view(np.uint32) + 0x8000 - low) & 0xFFFF0000 | low
    return np.where(first == 0, first, words.view(np.float32))


# Four levels of these total sixteen values at once. In this order, hardly any lane leaves its half.
_fold_halves, _fold_lanes, _fold_quarters = folding(8, WIDTH), folding(1, 4), folding(4, 8)
_zipped = picking([lane // 2 + lane % 2 * 8 for lane in range(WIDTH)])


@inlined
def _products(padded: Audio, taps: Taps, side: int, start: int, position: int) -> Lanes:
    """One output, still spread over the lanes."""
    row = ((position >> _FRACTION_BITS - _PHASE_BITS) - (start << _PHASE_BITS)) * (WIDTH + side)
    lanes, tap = load(padded, start + side) * load(taps, row), 0
    while tap < side:
        words, after = load(taps, row + WIDTH + tap), load(padded, start + side + WIDTH + tap)
        lanes, tap = lanes + (load(padded, start + tap) * words + after * low_halves(words)), tap + WIDTH
    return lanes


@inlined
def _pair(padded: Audio, taps: Taps, side: int, at: int, step: int) -> Lanes:
    start = at >> _FRACTION_BITS
    return _fold_halves(
        _products(padded, taps, side, start, at), _products(padded, taps, side, start, at + step)
    )


@inlined
def _four(padded: Audio, taps: Taps, side: int, at: int, step: int) -> Lanes:
    return _fold_lanes(_pair(padded, taps, side, at, step), _pair(padded, taps, side, at + 2 * step, step))


@inlined
def _sixteen(padded: Audio, taps: Taps, side: int, at: int, step: int) -> Lanes:
    first = _fold_lanes(_four(padded, taps, side, at, step), _four(padded, taps, side, at + 4 * step, step))
    at += 8 * step
    second = _fold_lanes(_four(padded, taps, side, at, step), _four(padded, taps, side, at + 4 * step, step))
    lanes = _fold_quarters(first, second)
    return _zipped(lanes, lanes)


@kernel
def _read_at(
    padded: Audio, margin: int, taps: Taps, position: int, step: int, out: Audio, count: int
) -> None:
    """Fill `out[:count]` from `position`, `position + step` and so on; up to 15 more values are overwritten.

    `padded` is one channel between two margins of zeros. Positions count from its first real sample.
    """
    half_phase = 1 << (_FRACTION_BITS - _PHASE_BITS - 1)
    # Back from the middle of the filter to its first tap, and on by half a phase, to round to the nearest.
    position += (margin << _FRACTION_BITS) + (len(taps) + 1 - (_count(taps) - 1) * _PHASES) * half_phase
    limit = (len(padded) - _count(taps) << _FRACTION_BITS) - WIDTH * step
    # Many banks pad their clips with digital silence.
    low = max(position >> _FRACTION_BITS, 0)
    high = min((position + count * step >> _FRACTION_BITS) + _count(taps), len(padded))
    if low < high and padded[low] == 0 and not dot(padded, low, low, high - low):
        limit = -1
    for done in range(0, count, WIDTH):
        at = position + done * step
        if not 0 <= at <= limit:
            store(out, done, splat(0.0))
        elif taps.shape[1] == 2 * WIDTH:  # As most filters have. A constant spares them a loop.
            store(out, done, _sixteen(padded, taps, WIDTH, at, step))
        else:
            store(out, done, _sixteen(padded, taps, taps.shape[1] - WIDTH, at, step))


# In milliseconds.
_JUMP = 14.0
_SEARCH = 6.0  # either way, which spans a period of 83 Hz
_FADE = 6.0
_WORST_DRIFT = 17.0  # beyond this, being on time matters more than sparing an attack
_ATTACK = 6
_CONTEXT = 14  # an attack stands out from a stretch this long, which the pulses of a low voice do not

_ATTACK_RISE = 4.0
_STOP_FALL = 30.0
_PROBES = 64
_FAR_PENALTY = 0.3


@kernel
def _guarded_spans(padded: Audio, margin: int, millisecond: int) -> list[tuple[float, float]]:
    """The attacks and sudden stops, in order and not overlapping."""
    inside = np.zeros(millisecond + WIDTH, np.float32)
    inside[:millisecond] = 1
    frames, lead = (len(padded) - 2 * margin - 1) // millisecond, _CONTEXT + 2
    # Silence before the start makes it an attack. The end is no stop, since it is aimed at anyway.
    energy = np.full(frames + 3 * lead + WIDTH, np.inf, np.float32)
    energy[: lead + 1] = 0
    previous = loudest = 0.0
    for frame in range(frames):
        lanes, start, at = splat(0.0), margin + frame * millisecond, 0
        while at < millisecond:
            # Slopes favour the high frequencies, where a click stands out from a hum.
            slope = (load(padded, start + at + 1) - load(padded, start + at)) * load(inside, at)
            lanes, at = lanes + slope * slope, at + WIDTH
        latest = total(lanes)
        energy[np.uint64(lead + frame - 1)] = previous + latest
        previous, loudest = latest, max(loudest, latest)
    context = np.empty(len(energy), np.float32)
    for start in range(0, frames + 2 * lead, WIDTH):
        lanes = load(energy, start)
        for at in range(1, _CONTEXT):
            lanes = larger(lanes, load(energy, start + at))
        store(context, start, lanes)
    spans = [(0.0, 0.0)][:0]
    own, before, after = energy[lead:], context, context[lead + 3 :]
    for at in range(frames - 1):
        attack = own[at] > _ATTACK_RISE * before[at]
        if (attack | (own[at] > _STOP_FALL * after[at])) & (own[at] > loudest * 1e-6):
            first, end = float(at * millisecond), float((at + (_ATTACK if attack else 3)) * millisecond)
            if spans and first <= spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((first, end))
    return spans


@inlined
def _similarity(samples: Audio, first: int, energy: float, second: int, count: int) -> float:
    """Of two stretches, of which the first has `energy`."""
    energy *= dot(samples, second, second, count)
    return dot(samples, first, second, count) / math.sqrt(energy) if energy > 0 else 0.0


@inlined
def _best_jump(
    padded: Audio, start: int, window: int, probes: Integers, least: int, most: int, aim: float, costs: Audio
) -> tuple[float, float]:
    """The jump after which the waveform is most like that at `start`, and how alike the two are."""
    for lag in range(0, most - least + 1, 2 * WIDTH):
        low = high = splat(0.0)
        for probe in range(_PROBES):
            at = start + probes[probe]
            value = splat(padded[np.uint64(at)])
            low_error = load(padded, at + least + lag) - value
            high_error = load(padded, at + least + lag + WIDTH) - value
            low, high = low + low_error * low_error, high + high_error * high_error
        store(costs, lag, low)
        store(costs, lag + WIDTH, high)
    energy = dot(padded, start, start, window)
    floor = np.float32(1e-3 * energy * _PROBES / window + 1e-30)
    spread, aimed = np.float32(4 * _FAR_PENALTY / (most - least + 1) ** 2), np.float32(aim - least)
    # Costs order as their bit patterns do, so with the lag in the low bits, one integer minimum finds both.
    ranks, lowest = costs.view(np.int32), 1 << 62
    for lag in range(most - least + 1):
        distance = np.float32(np.int32(lag)) - aimed
        costs[lag] = (costs[lag] + floor) * (np.float32(1) + spread * distance * distance)
    for lag in range(most - least + 1):
        lowest = min(lowest, int(ranks[lag]) << 24 | lag)
    best = least + (lowest & 0xFFFFFF)

    before = _similarity(padded, start, energy, start + best - 1, window)
    peak = _similarity(padded, start, energy, start + best, window)
    after = _similarity(padded, start, energy, start + best + 1, window)
    if peak <= 0 or not abs(before + after) < 2 * peak:
        return float(best), max(peak, 0.0)
    # A cosine through the three points is exact for a tone, where a parabola is not.
    pace = math.acos((before + after) / (2 * peak))
    phase = math.atan((after - before) / (2 * peak * math.sin(pace)))
    if abs(phase) > 2 * pace:
        return float(best), peak
    return best + math.floor(phase / pace * 4096 + 0.5) / 4096, min(peak / math.cos(phase), 1.0)


@kernel
def _find_splices(padded: Audio, margin: int, factor: float, millisecond: float) -> Splices:
    """Splice a signal to `factor` times its length.

    Each row is a splice: the samples played when its crossfade starts, the crossfade's length, the offset
    after it, and the similarity of what it joins. The first row is the start.
    """
    length = len(padded) - 2 * margin
    guards = _guarded_spans(padded, margin, int(millisecond + 0.5))
    guards.append((float(length), float(length)))
    slope = 1 - factor
    jump, search = _JUMP * millisecond, _SEARCH * millisecond
    fade = min(_FADE * millisecond, 0.5 * jump * factor / abs(slope))
    window = WIDTH * math.ceil(2 * _FADE * millisecond / WIDTH)
    # Uneven spacing keeps any one frequency from hiding between the probes.
    probes = np.empty(_PROBES, np.int64)
    for probe in range(_PROBES):
        probes[probe] = ((probe << 8) + (probe * probe * 157 & 255)) * window // (_PROBES << 8)
    spacing = jump / abs(slope)
    costs = np.empty(int(2 * search) + 4 * WIDTH, np.float32)
    splices = [(0.0, 0.0, 0.0, 1.0)]
    offset = position = 0.0
    free_from = 0.0  # a jump back must not play again what lies before this
    guard = 0
    while guard < len(guards) and position - offset < length * factor:
        free_until, guard_end = guards[guard]
        at_end = guard == len(guards) - 1
        due = (offset + math.copysign(jump / 2, slope)) / slope
        start = max(position, due - (fade + math.copysign(jump, slope)) / 2)
        middle = max(due, start + (fade + math.copysign(jump, slope)) / 2)
        aim = slope * middle + math.copysign(jump / 2, slope) - offset
        aim = math.copysign(min(abs(aim), 2 * jump), slope)
        last = middle + spacing / 2 + fade + search + max(aim, 0.0) / 2 > free_until
        if last:
            aim = slope * (free_until + guard_end) / 2 - offset
            start = min(start, free_until - fade - max(aim + search, 0.0))
        start = float(math.ceil(max(start, position, free_from + min(search - aim, 2 * jump))))
        if last:
            start = min(start, math.floor(free_until - fade - max(aim, 0.0)))
        # The very last splice may fall short of its aim, but not pass it.
        under, over = (2 * search, 0.0) if at_end and last else (search, search)
        least = math.ceil(max(aim - under, free_from - start))
        most = math.floor(min(aim + over, free_until - fade - start))
        if start < position or least > most or (last and abs(aim) < millisecond and not at_end):
            if at_end:
                break
            guard += 1
            if abs(slope * guard_end - offset) < _WORST_DRIFT * millisecond:
                position, free_from = max(position, guard_end), guard_end
            continue
        centred = margin + int(start + fade / 2) - window // 2
        chosen, similarity = _best_jump(padded, centred, window, probes, least, most, aim, costs)
        if chosen != 0:
            splices.append((start - offset, fade, offset + chosen, similarity))
            offset += chosen
        position = start + chosen + fade
        if last and at_end:
            break
        if last:
            guard += 1
            position, free_from = max(position, guard_end), guard_end
    return np.array(splices)


_MOST_SAMPLES = 2_000_000_000
"""Fixed-point positions overflow at 2**31 samples."""


def pitch_ratio(semitones: float) -> float:
    return math.pow(2, semitones / 12)


@dataclass(frozen=True, slots=True)
class Warp:
    """A linear map from a signal to its stretched and shifted self, so stems that follow it still sum."""

    ratio: float
    splices: Splices
    samples: int
    """The length of the result."""

    def follow(self, audio: Audio, start: int = 0) -> tuple[Audio, int]:
        """Warp a part of the signal that begins at sample `start`. Returns the result and where it begins."""
        taps, margin = _taps_for(self.ratio)
        begins, fades, offsets = self.splices[:, :3].T
        ends = np.append(begins[1:] + fades[1:], self.samples * self.ratio)
        first = np.maximum(start - _count(taps) - offsets, begins)
        last = np.minimum(start + audio.shape[1] + _count(taps) - offsets, ends)
        overlaps = first < last
        low = math.floor(first[overlaps].min(initial=self.samples * self.ratio) / self.ratio)
        # Outputs are made in pairs from each splice on, and the two of a pair round their taps differently.
        starts = np.ceil(begins / self.ratio)
        low -= int(low - starts[starts <= low][-1]) % 2
        high = min(math.ceil(last[overlaps].max(initial=0) / self.ratio), self.samples)
        padded = _padded(audio, margin)
        return _play(padded, margin, start, taps, self.ratio, self.splices, low, max(low, high)), low


def warp(audio: Audio, sample_rate: int, stretch: float, ratio: float) -> tuple[Audio, Warp]:
    """Make audio `stretch` times as long, with its frequencies multiplied by `ratio`."""
    samples = max(to_samples(audio.shape[1], stretch), 1)
    if max(audio.shape[1], samples * ratio) > _MOST_SAMPLES:
        raise SynthkitError(
            f"stretch and pitch handle up to {_MOST_SAMPLES:,} samples; cut the audio into parts"
        )
    taps, margin = _taps_for(ratio)
    # Reading slowly magnifies the drift, so the splices then come closer.
    millisecond = sample_rate / 1000 * min(max(ratio, 0.6), 1)
    # Both the filter and the search for splices read past the ends of the signal.
    margin = max(margin, math.ceil(4 * _FADE * millisecond) + 4 * WIDTH)
    padded = _padded(audio, margin)
    if abs(stretch * ratio - 1) * audio.shape[1] < 1:
        splices = np.array([[0.0, 0.0, 0.0, 1.0]])
    else:
        splices = _find_splices(_guide(padded), margin, stretch * ratio, millisecond)
    return _play(padded, margin, 0, taps, ratio, splices, 0, samples), Warp(ratio, splices, samples)


def _guide(padded: Audio) -> Audio:
    """The one channel on which splices are chosen: the sum, with any channel in opposite phase flipped."""
    guide: Audio = padded[0]
    for channel in padded[1:]:
        guide = guide + channel if (guide * channel).sum() >= 0 else guide - channel
    return guide


def _padded(audio: Audio, margin: int) -> Audio:
    padded = np.empty((audio.shape[0], audio.shape[1] + 2 * margin), np.float32)
    padded[:, :margin] = padded[:, -margin:] = 0
    padded[:, margin:-margin] = audio
    return padded


@kernel
def _play(
    padded: Audio, margin: int, origin: int, taps: Taps, ratio: float, splices: Splices, low: int, high: int
) -> Audio:
    """Output samples `low` to `high`, of a signal whose part in `padded` begins at sample `origin`."""
    step = int(ratio * _ONE + 0.5)
    channels, samples = len(padded), high - low
    out = aligned(channels * samples + WIDTH)
    leaving = np.empty(int(splices[-1, 1] / ratio) + 2 * WIDTH, np.float32)
    for channel in range(channels):
        row = out[channel * samples :]
        for splice in range(len(splices)):
            begin = math.ceil(splices[splice, 0] / ratio)
            start = max(begin, low)
            end = min(math.ceil(splices[splice + 1, 0] / ratio), high) if splice + 1 < len(splices) else high
            if start >= end:
                continue
            base = start * step - origin * _ONE
            position = base + math.floor(splices[splice, 2] * _ONE)
            _read_at(padded[channel], margin, taps, position, step, row[start - low :], end - start)
            fade = int(splices[splice, 1] / ratio)
            count = min(begin + fade, end) - start
            if count > 0:
                position = base + math.floor(splices[splice - 1, 2] * _ONE)
                _read_at(padded[channel], margin, taps, position, step, leaving, count)
                _crossfade(leaving[:count], row[start - low :], start - begin, fade, splices[splice, 3])
    return out[: channels * samples].reshape(channels, samples)


@kernel
def _crossfade(leaving: Audio, entering: Audio, done: int, length: int, similarity: float) -> None:
    """Fade into `entering` in place, keeping the power level however alike the two are."""
    one, scale, dip = np.float32(1), np.float32(1 / length), np.float32(2 * (1 - similarity))
    for at in range(len(leaving)):
        share = (np.float32(done + at) + np.float32(0.5)) * scale
        share = share * share * (np.float32(3) - share - share)
        mixed = leaving[at] + share * (entering[at] - leaving[at])
        entering[at] = mixed / np.sqrt(one - dip * share * (one - share))


_BLOCK: Seconds = 0.06
"""Half the library's preset, whose blocks smear the edges of a sound well past its label."""


def spectral_warp(audio: Audio, sample_rate: int, samples: int, ratio: float) -> Audio:
    """Audio at a new length in samples, with its frequencies multiplied by `ratio`."""
    from python_stretch import Signalsmith

    stretch, block = samples / audio.shape[1], to_samples(_BLOCK, sample_rate)
    stretcher = Signalsmith.Stretch(0)
    stretcher.configure(len(audio), block, block // 4)
    stretcher.setTransposeFactor(ratio)
    stretcher.setTimeFactor(1 / stretch)
    # The library takes very quiet audio for silence, and needs some blocks to start and to finish.
    scale, margin = peak(audio) or 1.0, int(2 * block * max(1, 1 / stretch))
    padded = np.pad(audio / np.float32(scale), ((0, 0), (margin, margin)))
    warped = np.asarray(stretcher.process(padded), np.float32)
    start = to_samples(margin, stretch)
    return np.ascontiguousarray(warped[:, start : start + samples] * np.float32(scale))
