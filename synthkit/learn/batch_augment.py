"""Augmentations of a whole batch of features, on the device that holds it.

Each is called as `features, batch = transform(features, batch, generator)`, with features shaped
(batch, channels, bands, frames) and targets shaped (batch, frames, classes). It changes nothing in place, and
leaves the batch's "audio" as it was. Draws are made on the CPU, so a seed gives the same result on any device.
"""

import math
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from synthkit.distributions import Distribution
from synthkit.learn.data import Batch, check_batch
from synthkit.recipe import training

Augmented = tuple[Tensor, Batch]
NATURAL_LOG_POWER = math.log(10) / 10
"""How much the natural logarithm of a power rises for each dB."""


class BatchTransform(training.BatchStep):
    """The base of the batch augmentations. Their parameters are written once, as the recipe's settings."""

    moves_targets: ClassVar[bool] = False
    """If so, a teacher model must get the same draw as its student."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The keys of the batch that it cannot do without."""

    def __call__(self, features: Tensor, batch: Batch, generator: torch.Generator | None = None) -> Augmented:
        """Augment a batch.

        Args:
            features: Shaped (batch, channels, bands, frames).
            batch: The targets, as `collate` gives them.
            generator: The source of the draws. By default, torch's global one.

        Returns:
            The new features and the new batch.

        Raises:
            SynthkitError: If the batch lacks a key that the transform needs, or the shapes disagree.
        """
        check_batch(type(self).__name__, features, batch, self.needs)
        device = None if generator is None else generator.device
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=device)))
        return self.apply(features, batch, (rng.random(len(features)) < self.p).tolist(), rng)

    def apply(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        raise NotImplementedError


def _tensor_on(values: ArrayLike, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values as a tensor on the device of `tensor`."""
    # Only a copy to CUDA may be left to finish by itself. On Apple's MPS it would read freed memory.
    return torch.as_tensor(np.asarray(values)).to(dtype).to(tensor.device, non_blocking=tensor.is_cuda)


def _filled_frames(batch: Batch) -> Tensor:
    """How many target frames of each item are not padding."""
    return batch.get("mask", torch.ones_like(batch["strong_known"])).sum(1)


class BatchMixup(training.BatchMixupSettings, BatchTransform):
    """Blend each item, and its targets, with another that has the same kind of labels.

    A frame of the blend is known where it is known in both items, and so is the scene if they share it.

    Args:
        p: The probability that an item is changed.
        weight: The item's own weight from 0 to 1, as a number or a distribution.

    Example:
        >>> import torch
        >>> weak, known = torch.eye(2), torch.ones(2, 1, dtype=torch.bool)
        >>> batch = {"targets": weak[:, None], "weak": weak, "scene": torch.zeros(2)}
        >>> batch |= {"strong_known": known, "weak_known": known[:, 0]}
        >>> BatchMixup(p=1, weight=0.75)(torch.zeros(2, 1, 4, 1), batch)[1]["weak"].tolist()
        [[0.75, 0.25], [0.25, 0.75]]
    """

    moves_targets = True
    needs = ("targets", "weak", "strong_known", "weak_known", "scene")

    def apply(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        weights = _tensor_on([self.weight.draw(rng) if mixed else 1 for mixed in chosen], features)
        # Mixing labelled with unlabelled audio would throw the labels away.
        kinds = 2 * batch["strong_known"].any(1) + batch["weak_known"]
        order = (kinds * len(kinds) + _tensor_on(rng.permutation(len(kinds)), kinds, torch.int64)).argsort()
        ranked = kinds[order]
        following = torch.arange(1, len(kinds) + 1, device=kinds.device)
        ends_its_kind = following == torch.searchsorted(ranked, ranked, right=True)
        following = torch.where(ends_its_kind, torch.searchsorted(ranked, ranked), following)
        partners = torch.empty_like(order).scatter_(0, order, order[following])
        partners = torch.where(weights < 1, partners, torch.arange(len(kinds), device=kinds.device))

        def blended(values: Tensor) -> Tensor:
            shares = (1 - weights).view(-1, *[1] * (values.ndim - 1)).to(values.dtype)
            return values.lerp(values[partners], shares)

        changes = {
            "targets": blended(batch["targets"]),
            "weak": blended(batch["weak"]),
            "strong_known": batch["strong_known"] & batch["strong_known"][partners],
            "scene": torch.where(batch["scene"] == batch["scene"][partners], batch["scene"], -1),
        }
        for key in {"mask", "lengths"}.intersection(batch):
            changes[key] = batch[key].maximum(batch[key][partners])
        return blended(features), batch | changes


class FrameShift(training.FrameShiftSettings, BatchTransform):
    """Rotate each item and its targets in time, by whole target frames.

    Features may have more frames than targets, as before a model pools time. Padding stays at the end.

    Args:
        p: The probability that an item is changed.
        shift: A share of the item's length from -1 to 1, as a number or a distribution. Positive is later.

    Example:
        >>> import torch
        >>> batch = {"targets": torch.zeros(1, 4, 1), "strong_known": torch.ones(1, 4, dtype=torch.bool)}
        >>> FrameShift(shift=0.25)(torch.arange(4).view(1, 1, 1, 4), batch)[0].flatten().tolist()
        [3, 0, 1, 2]
    """

    moves_targets = True
    needs = ("targets", "strong_known")

    def apply(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        filled = _filled_frames(batch)[:, None]
        shares = _tensor_on([self.shift.draw(rng) if shifted else 0 for shifted in chosen], features)
        shifts = (shares[:, None] * filled).round().long()

        def origins(frames: int, scale: float) -> Tensor:
            places = torch.arange(frames, device=features.device)
            period, by = (filled * scale).round().long().clamp(min=1), (shifts * scale).round().long()
            return torch.where(places < period, (places - by) % period, places).clamp(max=frames - 1)

        targets, frames = batch["targets"], features.shape[3]
        pooling = round(frames / targets.shape[1])
        # Framing and pooling round the counts, so 626 frames pooled by 4 may have 156 or 157 targets.
        whole = abs(frames - pooling * targets.shape[1]) <= pooling
        of_features = origins(frames, pooling if whole else frames / targets.shape[1])
        of_targets = origins(targets.shape[1], 1)
        return features.gather(3, of_features[:, None, None].expand_as(features)), batch | {
            "targets": targets.gather(1, of_targets[:, :, None].expand_as(targets)),
            "strong_known": batch["strong_known"].gather(1, of_targets),
        }


class BandWarp(training.BandWarpSettings, BatchTransform):
    """Move the two ends of the frequency axis, and all between them in proportion.

    Bands are interpolated, and the first and the last are held beyond the ends.

    Args:
        p: The probability that an item is changed.
        bottom: How far above itself the lowest band is read from, as a share of the bands from -0.4 to 0.4.
        top: The same for the highest band.

    Example:
        >>> import torch
        >>> BandWarp(bottom=0.25, top=0.25)(torch.arange(5.0).view(1, 1, 5, 1), {})[0].flatten().tolist()
        [1.0, 2.0, 3.0, 4.0, 4.0]
    """

    def apply(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        last = features.shape[2] - 1
        moves = [(self.bottom.draw(rng), self.top.draw(rng)) if warped else (0, 0) for warped in chosen]
        bottoms, tops = np.transpose(moves)
        offsets = last * np.linspace(bottoms, tops, last + 1, axis=1)
        places = (np.arange(last + 1) + offsets).clip(0, last)
        items, rows = torch.arange(len(features), device=features.device)[:, None], features.transpose(1, 2)
        below = rows[items, _tensor_on(np.floor(places), features, torch.int64)]
        above = rows[items, _tensor_on(np.ceil(places), features, torch.int64)]
        weights = _tensor_on(places % 1, features, features.dtype)[..., None, None]
        return below.lerp(above, weights).transpose(1, 2), batch


def _runs(
    count: Distribution, width: Distribution, chosen: list[bool], rng: Generator, places: Tensor
) -> Tensor:
    """Which `places`, given from 0 to 1 along each item, fall in a random run."""
    bounds = np.zeros((2, len(chosen), int(count.support[1]), 1))
    for item in np.flatnonzero(chosen):
        for run in range(int(count.draw(rng))):
            share = width.draw(rng)
            start = rng.random() * (1 - share)
            bounds[:, item, run, 0] = start, start + share
    starts, stops = _tensor_on(bounds[0], places), _tensor_on(bounds[1], places)
    return ((places[:, None] >= starts) & (places[:, None] < stops)).any(1)


class SpecAugment(training.SpecAugmentSettings, BatchTransform):
    """Replace runs of bands and of frames by the item's mean. Padding is neither masked nor counted in the mean.

    Args:
        p: The probability that an item is changed.
        band_masks: How many runs of bands are masked.
        band_width: The width of each, as a share of the bands.
        time_masks: How many runs of frames are masked.
        time_width: The length of each, as a share of the item's length.

    Example:
        >>> import torch
        >>> batch = {"targets": torch.zeros(1, 1, 1), "strong_known": torch.ones(1, 1, dtype=torch.bool)}
        >>> mask = SpecAugment(band_masks=1, band_width=0.25, time_masks=0)
        >>> int((mask(torch.arange(8.0).view(1, 1, 8, 1), batch)[0] == 3.5).sum())
        2
    """

    needs = ("targets", "strong_known")

    def apply(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        bands, frames = (
            (torch.arange(n, device=features.device)[None] + 0.5) / n for n in features.shape[2:]
        )
        frames = frames * batch["targets"].shape[1] / _filled_frames(batch)[:, None]
        audible = (frames < 1)[:, None, None]
        in_bands = _runs(self.band_masks, self.band_width, chosen, rng, bands)[:, None, :, None]
        in_frames = _runs(self.time_masks, self.time_width, chosen, rng, frames)[:, None, None]
        levels = features.mean(2, keepdim=True, dtype=torch.float32)
        mean = (levels * audible).sum(3, keepdim=True) / audible.sum(3, keepdim=True)
        return torch.where((in_bands | in_frames) & audible, mean.to(features.dtype), features), batch


class FilterAugment(training.FilterAugmentSettings, BatchTransform):
    """Give each item a random frequency response. It is for logarithmic features, before they are standardised.

    Args:
        p: The probability that an item is changed.
        bands: How many ranges the frequency axis is cut into.
        gain: The gain of each range, or at each edge, in dB.
        shape: "linear" slopes from edge to edge, and "step" is flat within each range.
        per_decibel: How much a feature rises for each dB.

    Example:
        >>> import torch
        >>> FilterAugment(gain=3)(torch.zeros(1, 1, 2, 1), {})[0].flatten().tolist()
        [3.0, 3.0]
    """

    per_decibel: float = 1.0
    """How much a feature rises for each dB: 1 for features in dB, or `NATURAL_LOG_POWER`."""

    def apply(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        places = np.linspace(0, 1, features.shape[2])
        responses = np.zeros((len(features), len(places)))
        for item in np.flatnonzero(chosen):
            inner_edges = np.sort(rng.random(int(self.bands.draw(rng)) - 1))
            gains = np.array([self.gain.draw(rng) for _ in range(len(inner_edges) + 2)])
            if self.shape == "step":
                responses[item] = gains[np.searchsorted(inner_edges, places)]
            else:
                responses[item] = np.interp(places, [0, *inner_edges, 1], gains)
        offsets = _tensor_on(responses * self.per_decibel, features, features.dtype)
        return features + offsets[:, None, :, None], batch


def batch_transforms(steps: training.BatchSteps) -> list[BatchTransform]:
    """The transforms that a recipe asks for, in order, for features in dB."""
    given = (settings for _, settings in steps if settings)
    kinds = BatchMixup, FrameShift, BandWarp, FilterAugment, SpecAugment
    return [kind(**dict(each)) for each in given for kind in kinds if issubclass(kind, type(each))]
