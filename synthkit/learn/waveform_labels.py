"""The targets of a batch, on their way through the steps of `WaveformAugment`.

They are one table of parts. A shift or a mix moves the whole table in one compiled loop, by the rules that move a
clip's events. A step that may erase a sound judges each item as a clip.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from synthkit import augment
from synthkit.augment import frames
from synthkit.augment.arrays import BLANK, as_numpy, finite, like
from synthkit.augment.base import Transform
from synthkit.augment.editing import WithPartner, rest_of
from synthkit.augment.erasure import without_erased
from synthkit.augment.filters import Filter
from synthkit.augment.frames import PART, Parts, Row, cells_between
from synthkit.augment.timeline import fit, moved_span, rescaled, shift_pieces
from synthkit.augment.warping import after_warp
from synthkit.clip import Audio, Clip, to_samples
from synthkit.datasets.targets import frame_count, known_frames
from synthkit.dsp.jit import kernel
from synthkit.learn.waveform_kernels import Draws
from synthkit.plan import Drawn, Seconds

Integers = NDArray[np.int64]


class BatchLabels:
    """With `by_sound`, each run of a class is a part by itself, so that a step can erase it."""

    def __init__(
        self,
        targets: Tensor,
        known: Tensor | None,
        samples: int,
        sample_rate: int,
        hop: Seconds | None,
        by_sound: bool,
    ) -> None:
        self._targets, self._known, self._given = targets, known, as_numpy(targets, "targets")
        self._samples, self._rate, self._duration = samples, sample_rate, samples / sample_rate
        self._hop = frames.checked_hop(self._given.shape, self._duration, hop, None)
        self._matrices = frames.checked_matrices(self._given)
        divided = frames.sound_parts if by_sound else frames.whole_parts
        sounds, self._sources = divided(self._matrices, self._hop, self._duration)
        self._originals = [sounds] if known is None else [sounds, self._unknown(as_numpy(known, "known"))]
        self._tables = self._originals
        """The parts of the targets and, if `known` was given, the spans that are not known."""
        self._changed: set[int] = set()

    def _unknown(self, known: NDArray[np.bool_]) -> Parts:
        items, edges = np.nonzero(np.diff(~known, prepend=False, append=False))
        # What follows a model's last frame is no better known than that frame.
        times = np.where(edges < known.shape[1], edges * self._hop, self._duration).clip(max=self._duration)
        spans = np.zeros(len(items) // 2, PART)
        spans["owner"], spans["onset"], spans["offset"] = items[::2], times[::2], times[1::2]
        kept: Parts = spans[times[::2] < times[1::2]]
        return kept

    def clips(self, items: Iterable[int]) -> dict[int, Clip]:
        """The labels of some items, in clips that have no channels."""
        blank = BLANK.changed(audio=np.empty((0, self._samples), np.float32), sample_rate=self._rate)
        rows: dict[int, list[Row]] = defaultdict(list)
        for row in self._tables[0].tolist():
            rows[row[0]].append(row)
        unknown = _spans_by_item(self._tables[1:])
        return {
            item: blank.changed(events=frames.events_of(rows[item]), unreviewed=unknown[item])
            for item in items
        }

    def keep(self, before: Mapping[int, Clip], after: Mapping[int, Clip]) -> None:
        """Take over the labels that a step has made of those from `clips`."""
        changed = {
            item: clip
            for item, clip in after.items()
            if not frames.are_unchanged(before[item], clip) or before[item].unreviewed != clip.unreviewed
        }
        if not changed:
            return
        self._changed.update(changed)
        sounds = [row for item, clip in changed.items() for row in frames.rows_of(clip.events, item)]
        unknown = [(item, *span) for item, clip in changed.items() for span in clip.unreviewed]
        spans = np.zeros(len(unknown), PART)
        spans[["owner", "onset", "offset"]] = unknown
        is_kept = np.ones(len(self._given), np.bool_)
        is_kept[list(changed)] = False
        self._tables = [
            np.concatenate([table[is_kept[table["owner"]]], new])
            for table, new in zip(self._tables, (np.array(sounds, PART), spans), strict=False)
        ]

    def follow(self, step: Transform, draws: Draws, before: Tensor, after: Tensor) -> None:
        """Do to the labels what a step has done to the audio."""
        if isinstance(step, augment.Shift):
            form = draws.shifts, step.wrap, self._rate, self._samples
            self._tables = [_shifted(table, *form) for table in self._tables]
        elif isinstance(step, WithPartner):
            pairs = zip(self._tables, self._originals, (isinstance(step, augment.Mixup), False), strict=False)
            self._tables = [_mixed(*pair, draws.partners, draws.weights) for pair in pairs]
        else:
            clips = self.clips(draws.items)
            kept = {
                item: judged(step, drawn, clips[item], before[item], after[item])
                for item, drawn in draws.items.items()
            }
            self.keep(clips, kept)
            return
        self._changed.update(draws.items)

    def tensors(self) -> tuple[Any, ...]:
        """The targets, and `known` if it was given."""
        targets, known = self._targets, self._known
        if self._changed:
            items, count, _ = self._given.shape
            moved = frames.targets_of(self._tables[0], self._sources, items, count, self._hop, self._duration)
            # Frames that lie past the audio stay as they are in an item that no step has changed.
            if count > frame_count(self._duration, self._hop):
                others = [item for item in range(items) if item not in self._changed]
                moved[others] = self._matrices[others]
            targets = like(targets, frames.in_type(moved, self._given.dtype))
        if known is None:
            return (targets,)
        mask, old, new = (
            as_numpy(known, "known").copy(),
            _spans_by_item(self._originals[1:]),
            _spans_by_item(self._tables[1:]),
        )
        blank = BLANK.changed(audio=np.empty((0, self._samples), np.float32), sample_rate=self._rate)
        for item in self._changed:
            if old[item] != new[item]:
                mask[item] = known_frames(blank.changed(unreviewed=new[item]), self._hop, mask.shape[1])
        return targets, like(known, mask)


def judged(step: Transform, drawn: Drawn, clip: Clip, before: Tensor, after: Tensor) -> Clip:
    """The labels in a clip with no channels, after a step that changed its audio from `before` to `after`."""
    may_lose = step._may_erase(drawn) and any(map(frames.is_sound, clip.events))
    if isinstance(step, augment.Speed):
        stretch, ratio = step.stretch_and_ratio(drawn)
        samples = max(to_samples(clip.samples, stretch), 1)
        if may_lose and ratio > 1:
            warped = after_warp(clip.changed(audio=_on_cpu(before)), _on_cpu(after[:, :samples]), (), ratio)
        else:
            warped = rescaled(clip, np.empty((0, samples), np.float32), (), ratio)
        return fit(warped.changed(audio=warped.audio[:0]), clip.samples)
    if not may_lose:
        return clip
    gains = step.gains(drawn, clip.sample_rate) if isinstance(step, Filter | augment.Distance) else None
    old, new = (clip.changed(audio=_on_cpu(audio)) for audio in (before, after))
    return without_erased(old, new, gains=gains)


def _spans_by_item(tables: Iterable[Parts]) -> dict[int, list[tuple[Seconds, Seconds]]]:
    spans = defaultdict(list)
    for table in tables:
        for item, onset, offset in table[["owner", "onset", "offset"]].tolist():
            spans[item].append((onset, offset))
    return spans


def _on_cpu(audio: Tensor) -> Audio:
    return finite(np.ascontiguousarray(audio.numpy(force=True)))


@kernel
def _shifted(parts: Parts, shifts: Integers, wrap: bool, rate: int, samples: int) -> Parts:
    """As `timeline.rotated`."""
    moved, count = np.empty(2 * len(parts), PART), 0
    for at in range(len(parts)):
        old = parts[at]
        for start, end, to in shift_pieces(shifts[old.owner], samples, wrap):
            first, last, onset, offset = moved_span(old.onset, old.offset, start, end, to, rate, samples)
            if first < last:
                moved[count] = old
                new, count = moved[count], count + 1
                new.start, new.end = cells_between(old.start, old.end, old.onset, old.offset, first, last)
                new.onset, new.offset = onset, offset
    return moved[:count]


@kernel
def _mixed(
    parts: Parts, originals: Parts, weights_add: bool, partners: Integers, weights: NDArray[np.float64]
) -> Parts:
    """As `timeline.summed`. `originals` are in the order of their items, and an item with no partner has -1."""
    layers, bounds = np.zeros(len(partners), np.int64), np.zeros(len(partners) + 1, np.int64)
    for at in range(len(originals)):
        bounds[originals[at].owner + 1] += 1
    total = len(parts)
    for item in range(len(partners)):
        total += bounds[partners[item] + 1]
    for item in range(len(partners)):
        bounds[item + 1] += bounds[item]
    # A part whose weight has become 0 is overwritten by the next.
    mixed, count = np.empty(total, PART), 0
    for at in range(len(parts)):
        mixed[count] = parts[at]
        new = mixed[count]
        if weights_add:
            new.weight *= weights[new.owner]
            layers[new.owner] = max(layers[new.owner], new.layer + 1)
        count += not weights_add or new.weight > 0
    for item in range(len(partners)):
        for at in range(bounds[max(partners[item], 0)], bounds[partners[item] + 1]):
            mixed[count] = originals[at]
            new = mixed[count]
            new.owner, new.layer = item, layers[item]
            new.weight *= rest_of(weights[item]) if weights_add else 1.0
            count += not weights_add or new.weight > 0
    return mixed[:count]
