"""Checking the user's own steps: the audio is compared before and after each, and the labels are put right.

Two clips agree where the same bands grow louder at the same moments. That outlasts gain, filters, noise, distortion
and rooms. Sound has moved only if a delay, a reversal or a stretch explains the result far better than no move does.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.augment.erasure import without_erased_by_unknown
from synthkit.augment.stems import filtered, with_residual
from synthkit.augment.timeline import reversed_clip, rotated, window
from synthkit.clip import Audio, Clip, Event, to_samples
from synthkit.dsp.activity import FRAME_RATE, Values, band_edges, band_powers, frame_energy
from synthkit.dsp.jit import kernel
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds

_CERTAIN = 0.6
"""The agreement with which a move is followed."""
SMEAR: Seconds = 0.1
"""A room can make a sound seem so much later than it starts."""
Features = NDArray[np.float32]
"""Shaped (frames, bands)."""

_SLACK = 2
"""Frames by which a sound may move unnoticed."""
_IN_PLACE = 0.75
"""An agreement that no move could beat by far."""
_MARGIN, _MISFIT = 0.4, 0.1
_ENOUGH = 8.0
"""Standard errors. A weak agreement counts only if many frames share in it, since any onset resembles any other."""
_RANGE, _SILENCE = 1e-4, 1e-9
"""Of the greatest power in a band, and in any."""
_FEWEST_FRAMES = 15
_STRETCHED_FRAMES = 2000
_MOST_STRETCH = 4


class Move(NamedTuple):
    """What was at time t is now at `factor * t + delay`, after a reversal of the whole clip if there is one."""

    agreement: float
    delay: Seconds = 0.0
    factor: float = 1.0
    is_reversed: bool = False

    def __str__(self) -> str:
        if self.is_reversed:
            return "reversed the audio"
        if self.factor != 1:
            return f"stretched the audio by a factor of {self.factor:.2f}"
        return f"moved the audio {abs(self.delay) * 1000:.0f} ms {'later' if self.delay > 0 else 'earlier'}"

    def of_labels(self, clip: Clip, duration: Seconds) -> Seconds:
        """How far it takes the edges of the clip's labels at most, in a result of this duration."""
        spans = np.array([(event.onset, event.offset) for event in clip.events]).reshape(-1, 2)
        moved = self.factor * (clip.duration - spans[:, ::-1] if self.is_reversed else spans) + self.delay
        return float(np.abs(moved.clip(0, duration) - spans.clip(0, duration)).max(initial=0))


def processed(clip: Clip, process: Callable[[Audio], Audio], linear: bool, name: str) -> Clip:
    """After a step that gives only audio."""

    def checked(audio: Audio) -> Audio:
        view = audio.view()
        view.flags.writeable = False
        result = np.array(process(view), np.float32, order="C", ndmin=2)
        if result.shape != audio.shape:
            raise SynthkitError(
                f"the step {name!r} turned audio shaped {audio.shape} into {result.shape}; "
                "labels can only follow a change of length if the transform defines `apply`"
            )
        return _finite(result, name)

    if linear:
        return _with_true_labels(clip, filtered(clip, checked, clip.samples, may_erase=False), name)
    return _with_true_labels(clip, clip.changed(audio=checked(clip.audio)), name)


def applied(before: Clip, after: object, name: str) -> Clip:
    """After a step that gives a whole clip. Where it has moved labels, their new times are taken on trust."""
    if not isinstance(after, Clip):
        raise SynthkitError(f"the step {name!r} must return a Clip from `apply`, not {type(after).__name__}")
    after = after.changed(audio=_finite(np.ascontiguousarray(np.atleast_2d(after.audio), np.float32), name))
    if after.events == before.events:
        return _with_true_labels(before, after, name)
    return without_erased_by_unknown(before, after, _origins(before, after))


def _finite(audio: Audio, name: str) -> Audio:
    if not np.isfinite(peak(audio)):
        raise SynthkitError(f"the step {name!r} gave NaN or infinite samples")
    return audio


def _origins(before: Clip, after: Clip) -> list[Event | None]:
    """Each event as it was: itself if it is unchanged, or else the only one that it can be."""
    unchanged, new = set(before.events), set(after.events)
    gone: dict[tuple[str, int | None], list[Event]] = {}
    for event in before.events:
        if event not in new:
            gone.setdefault((event.label, event.origin), []).append(event)
    counts = Counter((event.label, event.origin) for event in after.events if event not in unchanged)

    def origin(event: Event) -> Event | None:
        if event in unchanged:
            return event
        olds = gone.get(key := (event.label, event.origin), [])
        # One of another length may have been cut, and then its frames no longer pair up.
        scale = (event.offset - event.onset) / (olds[0].offset - olds[0].onset) if olds else 0
        is_whole = math.isclose(scale, 1, rel_tol=0.01)
        return olds[0] if len(olds) == counts[key] == 1 and is_whole else None

    return [origin(event) for event in after.events]


def _with_true_labels(before: Clip, after: Clip, name: str) -> Clip:
    """`after` still has the labels of `before`."""
    has_own_stems = after.stems is not before.stems
    is_timed = (before.events and before.supervision == "strong") or before.marks or before.unreviewed
    if is_timed and (move := find_move(before, after)) and (moved := _followed(before, after, move, name)):
        before = moved
        events = moved.events if moved.supervision == "strong" else after.events
        after = after.changed(events=events, marks=moved.marks, unreviewed=moved.unreviewed)
    if not has_own_stems and after.audio.shape == before.audio.shape:
        after = after.changed(stems=with_residual(before, after.audio, name).stems)
    return without_erased_by_unknown(before, after, before.events)


def _followed(before: Clip, after: Clip, move: Move, name: str) -> Clip | None:
    """`before`, moved as the step has moved it. None if that is not certain, and its labels hold anyway."""
    if move.factor == 1:
        clip = reversed_clip(before) if move.is_reversed else before
        delay, samples = _exact_delay(clip, after, move.delay), to_samples(after.duration, clip.sample_rate)
        candidates = [window(clip, -delay, samples)]
        if samples == clip.samples and delay % samples:
            candidates.append(rotated(clip, delay))
        edges = band_edges(before.sample_rate)
        result = _rises(_levels(after, edges))
        scores = [_agreement(_rises(_levels(each, edges)), result, 0) for each in candidates]
        best = candidates[scores.index(max(scores))]
        # If a part has gone elsewhere, a second move is left to find.
        if max(scores) > _CERTAIN and not find_move(best, after):
            return best
    if move.of_labels(before, after.duration) <= SMEAR:
        return None
    raise SynthkitError(
        f"the step {name!r} has {move}, but did not move the labels. Move time with a built-in step, "
        "such as `shift` or `time_stretch`, or with a transform whose `apply` moves the events too"
    )


def _exact_delay(before: Clip, after: Clip, delay: Seconds) -> int:
    """In samples: within a frame of `delay`, where the waveform around the sharpest change fits best."""
    rough, reach = to_samples(delay, before.sample_rate), before.sample_rate // FRAME_RATE
    first, last = max(reach - rough, 0), min(before.samples, after.samples - rough - reach)
    if after.sample_rate != before.sample_rate or last - first < reach:
        return rough
    energy = frame_energy(before.audio[:1, first:last], float(reach))
    centre = first + reach * int(np.abs(np.diff(energy, prepend=energy[0])).argmax())
    first, last = max(centre - 10 * reach, first), min(centre + 10 * reach, last)
    old = before.audio[0, first:last].astype(np.float64)
    new = after.audio[0, first + rough - reach : last + rough + reach].astype(np.float64)
    fits = np.correlate(new, old) ** 2 / (np.correlate(new**2, np.ones(len(old))) + 1e-300)
    return rough - reach + int(fits.argmax()) if fits.any() else rough


def find_move(before: Clip, after: Clip) -> Move | None:
    """None if the sound is where it was, or if nothing shows where it went."""
    edges = band_edges(before.sample_rate)
    old, new = _levels(before, edges), _levels(after, edges)
    if min(len(old), len(new)) < _FEWEST_FRAMES:
        return None
    rises, result = _rises(old), _rises(new)
    in_place, lag = max((_agreement(rises, result, lag), lag) for lag in range(-_SLACK, _SLACK + 1))
    if in_place > _IN_PLACE:
        return None
    stayed, misfit = _products(rises, result, 1.0, float(lag)), _misfit(old, new, Move(0, lag / FRAME_RATE))
    backwards, stretch = _rises(old[::-1]), _best_stretch(rises, result)

    def holds(move: Move, new: Features, result: Features) -> bool:
        delay = move.delay * FRAME_RATE
        moved = _products(backwards if move.is_reversed else rises, result, move.factor, delay)
        return (
            move.agreement > max(_IN_PLACE, in_place + _MARGIN)
            or _evidence(moved, stayed, move.factor, delay, move.is_reversed) > _ENOUGH
            # A few sounds in silence give little evidence, but then their whole shapes fit.
            or (move.agreement > in_place and _misfit(old, new, move) < min(_MISFIT, misfit / 3))
        )

    moves = [
        _best_delay(rises, result, _SLACK),
        _best_delay(backwards, result, -1)._replace(is_reversed=True),
        # Among so many stretches, one fits a plain delay a little better by chance.
        stretch._replace(agreement=stretch.agreement / 1.1),
    ]
    for move in sorted(moves, reverse=True):
        if holds(move, new, result):
            return move
    if stretch.agreement > 2 * in_place:
        # Played at another speed, the sound is in other bands too.
        new = _levels(after, edges / stretch.factor)
        speed = _best_stretch(rises, result := _rises(new))
        if math.isclose(speed.factor, stretch.factor, rel_tol=0.05) and holds(speed, new, result):
            return speed
    return None


def _levels(clip: Clip, edges: Values) -> Features:
    """The logarithm of power, down to 40 dB under each band's loudest frame."""
    times = (np.arange(math.floor(clip.duration * FRAME_RATE)) + 0.5) / FRAME_RATE
    powers = band_powers(clip.audio, clip.sample_rate, times, edges)
    powers /= powers.max(initial=0) or 1
    powers += _RANGE * powers.max(axis=0, initial=0) + _SILENCE
    return np.asarray(np.log(powers, dtype=np.float32))


def _rises(levels: Features) -> Features:
    """With a mean of 0 in each band, and a norm of 1. The ends are left out, since a cut there is no onset."""
    rises = np.zeros_like(levels)
    if len(levels) >= _FEWEST_FRAMES:
        inner = (levels[5:-2] - levels[2:-5]).clip(0, 3)
        rises[4:-3] = inner - inner.mean(axis=0)
    # The least norm keeps a steady tone's rounding from counting as a pattern.
    rises /= max(float(np.linalg.norm(rises)), 1.0)
    return rises


def _agreement(old: Features, new: Features, lag: int) -> float:
    """From about 0 for unrelated clips to 1 for the same sound, `lag` frames later."""
    old, new = old[max(-lag, 0) :], new[max(lag, 0) :]
    return float(np.vdot(old[: len(new)], new[: len(old)]))


def _misfit(old: Features, new: Features, move: Move) -> float:
    """1 less the correlation of the levels under a move. What enters the clip is silence, or what has left it."""
    frames = np.floor((np.arange(len(new)) + 0.5 - move.delay * FRAME_RATE) / move.factor).astype(np.int64)
    turned = (old[::-1] if move.is_reversed else old)[frames % len(old)]
    is_inside = (frames >= 0) & (frames < len(old))
    new, best = new - new.mean(axis=0), 0.0
    silence = np.log(_RANGE * np.exp(old.max(axis=0)) + _SILENCE)  # as `_levels` gives it
    for expected in (np.where(is_inside[:, None], turned, silence), turned):
        varying = expected - expected.mean(axis=0)
        scale = max(float(np.linalg.norm(varying) * np.linalg.norm(new)), 1.0)
        best = max(best, float(np.vdot(varying, new)) / scale)
    return 1 - best


def _best_delay(old: Features, new: Features, beyond: int) -> Move:
    """Of those that are longer than `beyond` frames."""
    from scipy import fft

    size = fft.next_fast_len(len(old) + len(new), real=True)
    scores = fft.irfft(np.vecdot(fft.rfft(old, size, axis=0), fft.rfft(new, size, axis=0)), size)
    scores[np.arange(-beyond, beyond + 1)] = 0
    lag = int(scores.argmax())
    return Move(float(scores[lag]), (lag if lag < len(new) else lag - size) / FRAME_RATE)


def _best_stretch(old: Features, new: Features) -> Move:
    """Of the first 20 s."""
    old, new = old[:_STRETCHED_FRAMES], new[:_STRETCHED_FRAMES]
    score, delay, factor = _best_line(old @ new.T, np.square(old).sum(axis=1), np.square(new).sum(axis=1))
    return Move(score, delay / FRAME_RATE, factor)


@kernel
def _best_line(products: Features, old: Features, new: Features) -> tuple[float, float, float]:
    """The agreement, delay in frames and factor of the best stretch that holds the start, middle or end in place.

    `old` and `new` are the frames' squared norms. Only the part that both clips have is counted.
    """
    best, total = (0.0, 0.0, 1.0), 1e-30
    for frame in range(len(new)):
        total += new[frame]
    steps = int(math.log(_MOST_STRETCH) * len(old) / 2)
    lines = np.zeros((3 * (2 * steps + 1), 5))
    for line in range(len(lines)):
        factor = math.exp(2 * (line // 3 - steps) / len(old))
        lines[line, 0], lines[line, 1] = factor, line % 3 / 2 * (len(new) - factor * len(old))
    # Frame by frame, since a row of the products fits the fastest cache, and the sums then need not wait.
    for frame in range(len(old)):
        for line in range(len(lines)):
            place = lines[line, 0] * (frame + 0.5) + lines[line, 1]
            if place >= 0 and place < len(new):
                lines[line, 2] += products[frame, np.uint32(place)]
                lines[line, 3] += old[frame]
                lines[line, 4] += new[np.uint32(place)]
    for line in range(len(lines)):
        factor, delay, product, own, its = lines[line]
        score = product / math.sqrt((own + 1e-30) * max(its, total / factor))
        if score > best[0]:
            best = (score, delay, factor)
    return best


@kernel
def _products(old: Features, new: Features, factor: float, delay: float) -> NDArray[np.float64]:
    """Each old frame's part in the agreement under a move."""
    products = np.zeros(len(old))
    for frame in range(len(old)):
        there = math.floor(factor * (frame + 0.5) + delay)
        if 0 <= there < len(new):
            for band in range(old.shape[1]):
                products[frame] += old[frame, band] * new[there, band]
    return products


@kernel
def _evidence(
    moved: NDArray[np.float64], stayed: NDArray[np.float64], factor: float, delay: float, is_reversed: bool
) -> float:
    """In standard errors, by how much a move is the better fit, over the run of frames where it gains most.

    A frame counts against it if it fits where it was, or if its new place is explained by what was there:
    that is an echo, or a sound that repeats.
    """
    total = squares = found = 0.0
    for frame in range(len(moved)):
        here = len(moved) - 1 - frame if is_reversed else frame
        there = min(max(math.floor(factor * (frame + 0.5) + delay), 0), len(stayed) - 1)
        gain = moved[frame] - stayed[here] - stayed[there]
        # The root keeps a few loud onsets from outweighing the rest.
        gain = math.copysign(math.sqrt(abs(gain)), gain)
        total, squares = (total + gain, squares + gain * gain) if total + gain > 0 else (0.0, 0.0)
        if squares:
            found = max(found, total / math.sqrt(squares))
    return found
