"""Augmentations of a whole batch of features, on the device that holds it.

Each is called as `features, batch = transform(features, batch, generator)`, with features shaped
(batch, channels, bands, frames) and targets shaped (batch, frames, classes). It changes nothing in place, and
leaves the batch's "audio" as it was. Draws are made on the CPU, so a seed gives the same result on any device.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from synthkit.distributions import Distribution
from synthkit.learn.batches import Batch, check_batch
from synthkit.recipe import training

NATURAL_LOG_POWER = math.log(10) / 10
"""How much the natural logarithm of a power rises for each dB."""


class BatchTransform(training.BatchStep):
    moves_targets: ClassVar[bool] = False
    """If so, a teacher model must get the same draw as its student."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The keys of the batch that it cannot do without."""

    def __call__(
        self, features: Tensor, batch: Batch, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Batch]:
        """Raises `SynthkitError` if the batch lacks a key that the transform needs, or the shapes disagree."""
        check_batch(type(self).__name__, features, batch, self.needs)
        device = None if generator is None else generator.device
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=device)))
        return self.apply(features, batch, (rng.random(len(features)) < self.p).tolist(), rng)

    def apply(
        self, features: Tensor, batch: Batch, chosen: Sequence[bool], rng: np.random.Generator
    ) -> tuple[Tensor, Batch]:
        raise NotImplementedError


def _beside(values: ArrayLike, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    # Only a copy to CUDA may be left to finish by itself. On Apple's MPS it would read freed memory.
    return torch.as_tensor(np.asarray(values)).to(dtype).to(tensor.device, non_blocking=tensor.is_cuda)


def _per_item(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def _filled_frames(batch: Batch) -> Tensor:
    """How many target frames of each item are not padding."""
    return batch.get("mask", torch.ones_like(batch["strong_known"])).sum(1)


class BatchMixup(training.BatchMixupSettings, BatchTransform):
    """A frame of the blend is known where it is known in both items, and so is the scene if they share it."""

    moves_targets: ClassVar[bool] = True
    needs: ClassVar[tuple[str, ...]] = ("targets", "weak", "strong_known", "weak_known", "scene")

    def apply(
        self, features: Tensor, batch: Batch, chosen: Sequence[bool], rng: np.random.Generator
    ) -> tuple[Tensor, Batch]:
        weights = _beside([self.weight.draw(rng) if mixed else 1 for mixed in chosen], features)
        # Mixing labelled with unlabelled audio would throw the labels away.
        kinds = 2 * batch["strong_known"].any(1) + batch["weak_known"]
        order = (kinds * len(kinds) + _beside(rng.permutation(len(kinds)), kinds, torch.int64)).argsort()
        ranked = kinds[order]
        following = torch.arange(1, len(kinds) + 1, device=kinds.device)
        ends_its_kind = following == torch.searchsorted(ranked, ranked, right=True)
        following = torch.where(ends_its_kind, torch.searchsorted(ranked, ranked), following)
        partners = torch.empty_like(order).scatter_(0, order, order[following])
        partners = torch.where(weights < 1, partners, torch.arange(len(kinds), device=kinds.device))

        def blended(values: Tensor) -> Tensor:
            return values.lerp(values[partners], _per_item(1 - weights, values).to(values.dtype))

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
    """Features may have more frames than targets, as before a model pools time. Padding stays at the end."""

    moves_targets: ClassVar[bool] = True
    needs: ClassVar[tuple[str, ...]] = ("targets", "strong_known")

    def apply(
        self, features: Tensor, batch: Batch, chosen: Sequence[bool], rng: np.random.Generator
    ) -> tuple[Tensor, Batch]:
        filled = _filled_frames(batch)[:, None]
        shares = _beside([self.shift.draw(rng) if shifted else 0 for shifted in chosen], features)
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
    """Bands are interpolated, and the first and the last are held beyond the ends."""

    def apply(
        self, features: Tensor, batch: Batch, chosen: Sequence[bool], rng: np.random.Generator
    ) -> tuple[Tensor, Batch]:
        last = features.shape[2] - 1
        moves = np.array(
            [[self.bottom.draw(rng), self.top.draw(rng)] if warped else [0, 0] for warped in chosen]
        )
        places = (np.arange(last + 1) + last * np.linspace(moves[:, 0], moves[:, 1], last + 1, axis=1)).clip(
            0, last
        )
        items, rows = torch.arange(len(features), device=features.device)[:, None], features.transpose(1, 2)
        below, above = (
            rows[items, _beside(end(places), features, torch.int64)] for end in (np.floor, np.ceil)
        )
        weights = _beside(places % 1, features, features.dtype)[..., None, None]
        return below.lerp(above, weights).transpose(1, 2), batch


def _runs(
    count: Distribution, width: Distribution, chosen: Sequence[bool], rng: np.random.Generator, places: Tensor
) -> Tensor:
    """Which `places`, given from 0 to 1 along each item, fall in a random run."""
    bounds = np.zeros((2, len(chosen), int(count.support[1]), 1))
    for item in np.flatnonzero(chosen):
        for run in range(int(count.draw(rng))):
            share = width.draw(rng)
            start = rng.random() * (1 - share)
            bounds[:, item, run, 0] = start, start + share
    starts, stops = _beside(bounds[0], places), _beside(bounds[1], places)
    return ((places[:, None] >= starts) & (places[:, None] < stops)).any(1)


class SpecAugment(training.SpecAugmentSettings, BatchTransform):
    """Padding is neither masked nor counted in the mean."""

    needs: ClassVar[tuple[str, ...]] = ("targets", "strong_known")

    def apply(
        self, features: Tensor, batch: Batch, chosen: Sequence[bool], rng: np.random.Generator
    ) -> tuple[Tensor, Batch]:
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
    """For logarithmic features, before they are standardised."""

    per_decibel: float = 1.0
    """How much a feature rises for each dB: 1 for features in dB, or `NATURAL_LOG_POWER`."""

    def apply(
        self, features: Tensor, batch: Batch, chosen: Sequence[bool], rng: np.random.Generator
    ) -> tuple[Tensor, Batch]:
        places = np.linspace(0, 1, features.shape[2])
        responses = np.zeros((len(features), len(places)))
        for item in np.flatnonzero(chosen):
            inner_edges = np.sort(rng.random(int(self.bands.draw(rng)) - 1))
            gains = np.array([self.gain.draw(rng) for _ in range(len(inner_edges) + 2)])
            if self.shape == "step":
                responses[item] = gains[np.searchsorted(inner_edges, places)]
            else:
                responses[item] = np.interp(places, [0, *inner_edges, 1], gains)
        offsets = _beside(responses * self.per_decibel, features, features.dtype)
        return features + offsets[:, None, :, None], batch


def batch_transforms(steps: training.BatchSteps) -> list[BatchTransform]:
    """The transforms that a recipe asks for, in order, for features in dB."""
    kinds: list[tuple[type[BatchTransform], training.BatchStep | None]] = [
        (BatchMixup, steps.mixup),
        (FrameShift, steps.frame_shift),
        (BandWarp, steps.band_warp),
        (FilterAugment, steps.filter_augment),
        (SpecAugment, steps.spec_augment),
    ]
    return [kind.model_validate(dict(settings)) for kind, settings in kinds if settings]
