"""Augmentations of a whole batch of features, on the device that holds it.

Each is a module that takes features shaped (batch, channels, bands, frames), alone or with their targets. It changes
nothing in place. Draws are made on the CPU, so a seed gives the same result on any device.
"""

import math
from inspect import signature
from typing import Any, ClassVar, Generic, TypeVar, get_args, overload

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from synthkit.augment.randomness import process_key
from synthkit.distributions import Distribution, stable_hash
from synthkit.errors import SynthkitError
from synthkit.learn.batches import BY_FRAME, Batch, check_batch
from synthkit.learn.waveform_kernels import tensor_on
from synthkit.recipe import batch_steps

Augmented = tuple[Tensor, Batch]
NATURAL_LOG_POWER = math.log(10) / 10
"""How much the natural logarithm of a power rises for each dB."""


Parameters = TypeVar("Parameters", bound=batch_steps.BatchStep)


class BatchTransform(nn.Module, Generic[Parameters]):
    """The base of the batch augmentations. Their parameters are written once, as the recipe's settings."""

    moves_targets: ClassVar[bool] = False
    """If so, a teacher model must get the same draw as its student."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The keys of a batch's dict that it cannot do without."""
    settings_type: ClassVar[type[Any]]

    def __init_subclass__(cls) -> None:
        for kind in get_args(vars(cls).get("__orig_bases__", [None])[0]):
            cls.settings_type, cls.__signature__ = kind, signature(kind)  # type: ignore[attr-defined]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        try:
            self.settings: Parameters = self.settings_type(**settings)
        except SynthkitError as error:
            raise SynthkitError(
                str(error).replace(self.settings_type.__name__, type(self).__name__, 1)
            ) from None

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.model_dump(mode="json").items())

    @overload
    def forward(self, features: Tensor, *, generator: torch.Generator | None = None) -> Tensor: ...
    @overload
    def forward(
        self, features: Tensor, targets: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def forward(
        self, features: Tensor, targets: Batch, generator: torch.Generator | None = None
    ) -> Augmented: ...
    def forward(self, features: Tensor, targets: Any = None, generator: torch.Generator | None = None) -> Any:
        """Augment a batch. In evaluation mode, nothing changes.

        Args:
            features: Shaped (batch, channels, bands, frames). Unless `targets` is a dict, the channels may be left out.
            targets: A tensor shaped (batch, frames, classes) or (batch, classes), or a dict as `collate` gives it.
                Its "audio" is left as it was.
            generator: The source of the draws. By default they follow from torch's global one and the rank.

        Returns:
            The new features or, with `targets`, a pair of them and the new targets.

        Raises:
            SynthkitError: If a dict lacks a key that the transform needs, or the shapes disagree or are ambiguous.
        """
        if targets is not None and not isinstance(targets, Tensor):
            return self._on_batch(features, targets, generator)
        lacks_channels = isinstance(features, Tensor) and features.ndim == 3
        features = features[:, None] if lacks_channels else features
        features, batch = self._on_batch(
            features, _batch_of(type(self).__name__, features, targets), generator
        )
        features = features[:, 0] if lacks_channels else features
        if targets is None or not self.moves_targets:
            return features if targets is None else (features, targets)
        return features, batch["targets" if targets.ndim == 3 else "weak"]

    def _on_batch(self, features: Tensor, batch: Batch, generator: torch.Generator | None) -> Augmented:
        check_batch(type(self).__name__, features, batch, self.needs)
        if not self.training:
            return features, batch
        seed = int(
            torch.randint(2**62, (), generator=generator, device=generator.device if generator else "cpu")
        )
        key = () if generator else process_key()
        rng = np.random.default_rng(stable_hash(seed, *key) if key else seed)
        return self.augment(features, batch, (rng.random(len(features)) < self.settings.p).tolist(), rng)

    def augment(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        """Change the items that are `chosen`."""
        raise NotImplementedError


def _pooling(frames: int, target_frames: int) -> int:
    """How many frames of the features make one of the targets, or 0 if that is no whole number."""
    pooling = round(frames / target_frames)
    # Framing and pooling round the counts, so 626 frames pooled by 4 may have 156 or 157 targets.
    return pooling if abs(frames - pooling * target_frames) <= pooling else 0


def _batch_of(user: str, features: Tensor, targets: Tensor | None) -> Batch:
    """A batch's dict for plain tensors: every frame is known, and none is padding."""
    check_batch(user, features, {}, ())
    items, frames = len(features), features.shape[3]
    known = torch.ones(items, frames, dtype=torch.bool, device=features.device)
    batch = {"targets": features.new_zeros(items, frames, 0), "weak": features.new_zeros(items, 0)}
    if targets is not None:
        shape = tuple(targets.shape)
        if len(shape) not in (2, 3) or shape[0] != items or not targets.numel():
            raise SynthkitError(
                f"{user}: targets must be shaped ({items}, frames, classes) or ({items}, classes), not {shape}"
            )
        if len(shape) == 3 and shape[1] < shape[2] and shape[1] != frames and _pooling(frames, shape[2]):
            raise SynthkitError(
                f"{user}: targets shaped {shape} seem to have their classes before their frames, since the "
                f"features have {frames} frames; transpose them"
            )
        batch["targets" if len(shape) == 3 else "weak"] = targets.to(features.device)
    strong = known[:, :1].expand(batch["targets"].shape[:2])
    return batch | {"strong_known": strong, "weak_known": known[:, 0], "scene": known[:, 0].long()}


def _filled_frames(batch: Batch) -> Tensor:
    """How many target frames of each item are not padding."""
    return batch.get("mask", torch.ones_like(batch["strong_known"])).sum(1)


class BatchMixup(BatchTransform[batch_steps.BatchMixupSettings]):
    """Blend each item, and its targets, with another that has the same kind of labels.

    A frame of the blend is known where it is known in both items, and so is the scene if they share it.

    Args:
        p: The probability that an item is changed.
        weight: The item's own weight from 0 to 1, as a number or a distribution.

    Example:
        >>> import torch
        >>> BatchMixup(p=1, weight=0.75)(torch.zeros(2, 1, 4, 1), torch.eye(2))[1].tolist()
        [[0.75, 0.25], [0.25, 0.75]]
    """

    moves_targets = True
    needs = ("targets", "weak", "strong_known", "weak_known", "scene")

    def augment(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        if "accdoa" in batch:
            raise SynthkitError(
                "BatchMixup cannot blend directions; mix the clips with `Mixup`, or make the dataset with tracks=0"
            )
        weights = tensor_on([self.settings.weight.draw(rng) if mixed else 1 for mixed in chosen], features)
        # Mixing labelled with unlabelled audio would throw the labels away.
        kinds = 2 * batch["strong_known"].any(1) + batch["weak_known"]
        order = (kinds * len(kinds) + tensor_on(rng.permutation(len(kinds)), kinds, torch.int64)).argsort()
        ranked = kinds[order]
        following = torch.arange(1, len(kinds) + 1, device=kinds.device)
        ends_its_kind = following == torch.searchsorted(ranked, ranked, right=True)
        following = torch.where(ends_its_kind, torch.searchsorted(ranked, ranked), following)
        partners = torch.empty_like(order).scatter_(0, order, order[following])
        partners = torch.where(weights < 1, partners, torch.arange(len(kinds), device=kinds.device))

        def blended(values: Tensor) -> Tensor:
            values = values if values.is_floating_point() else values.float()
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


class FrameShift(BatchTransform[batch_steps.FrameShiftSettings]):
    """Rotate each item and its targets in time, by whole target frames.

    Features may have more frames than targets, as before a model pools time. Padding stays at the end.

    Args:
        p: The probability that an item is changed.
        shift: A share of the item's length from -1 to 1, as a number or a distribution. Positive is later.

    Example:
        >>> import torch
        >>> FrameShift(shift=0.25)(torch.arange(4).view(1, 1, 1, 4)).flatten().tolist()
        [3, 0, 1, 2]
    """

    moves_targets = True
    needs = ("targets", "strong_known")

    def augment(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        filled = _filled_frames(batch)[:, None]
        shares = tensor_on([self.settings.shift.draw(rng) if shifted else 0 for shifted in chosen], features)
        shifts = (shares[:, None] * filled).round().long()

        def origins(frames: int, scale: float) -> Tensor:
            places = torch.arange(frames, device=features.device)
            period, by = (filled * scale).round().long().clamp(min=1), (shifts * scale).round().long()
            return torch.where(places < period, (places - by) % period, places).clamp(max=frames - 1)

        targets, frames = batch["targets"], features.shape[3]
        of_features = origins(frames, _pooling(frames, targets.shape[1]) or frames / targets.shape[1])
        of_targets = origins(targets.shape[1], 1)
        items = torch.arange(len(features), device=features.device)[:, None]
        moved = {key: batch[key][items, of_targets] for key in BY_FRAME if key in batch}
        return features.gather(3, of_features[:, None, None].expand_as(features)), batch | moved


class BandWarp(BatchTransform[batch_steps.BandWarpSettings]):
    """Move the two ends of the frequency axis, and all between them in proportion.

    Bands are interpolated, and the first and the last are held beyond the ends.

    Args:
        p: The probability that an item is changed.
        bottom: How far above itself the lowest band is read from, as a share of the bands from -0.4 to 0.4.
        top: The same for the highest band.

    Example:
        >>> import torch
        >>> BandWarp(bottom=0.25, top=0.25)(torch.arange(5.0).view(1, 1, 5, 1)).flatten().tolist()
        [1.0, 2.0, 3.0, 4.0, 4.0]
    """

    def augment(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        last = features.shape[2] - 1
        moves = [
            (self.settings.bottom.draw(rng), self.settings.top.draw(rng)) if warped else (0, 0)
            for warped in chosen
        ]
        bottoms, tops = np.transpose(moves)
        offsets = last * np.linspace(bottoms, tops, last + 1, axis=1)
        places = (np.arange(last + 1) + offsets).clip(0, last)
        items, rows = torch.arange(len(features), device=features.device)[:, None], features.transpose(1, 2)
        below = rows[items, tensor_on(np.floor(places), features, torch.int64)]
        above = rows[items, tensor_on(np.ceil(places), features, torch.int64)]
        weights = tensor_on(places % 1, features, features.dtype)[..., None, None]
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
    starts, stops = tensor_on(bounds[0], places), tensor_on(bounds[1], places)
    return ((places[:, None] >= starts) & (places[:, None] < stops)).any(1)


class SpecAugment(BatchTransform[batch_steps.SpecAugmentSettings]):
    """Replace runs of bands and of frames by the item's mean. Padding is neither masked nor counted in the mean.

    Args:
        p: The probability that an item is changed.
        band_masks: How many runs of bands are masked.
        band_width: The width of each, as a share of the bands.
        time_masks: How many runs of frames are masked.
        time_width: The length of each, as a share of the item's length.

    Example:
        >>> import torch
        >>> mask = SpecAugment(band_masks=1, band_width=0.25, time_masks=0)
        >>> int((mask(torch.arange(8.0).view(1, 1, 8, 1)) == 3.5).sum())
        2
    """

    needs = ("targets", "strong_known")

    def augment(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        bands, frames = (
            (torch.arange(n, device=features.device)[None] + 0.5) / n for n in features.shape[2:]
        )
        frames = frames * batch["targets"].shape[1] / _filled_frames(batch)[:, None]
        audible = (frames < 1)[:, None, None]
        in_bands = _runs(self.settings.band_masks, self.settings.band_width, chosen, rng, bands)[
            :, None, :, None
        ]
        in_frames = _runs(self.settings.time_masks, self.settings.time_width, chosen, rng, frames)[
            :, None, None
        ]
        levels = features.mean(2, keepdim=True, dtype=torch.float32)
        mean = (levels * audible).sum(3, keepdim=True) / audible.sum(3, keepdim=True)
        return torch.where((in_bands | in_frames) & audible, mean.to(features.dtype), features), batch


class _FilterAugmentSettings(batch_steps.FilterAugmentSettings):
    per_decibel: float = 1.0
    """How much a feature rises for each dB: 1 for features in dB, or `NATURAL_LOG_POWER`."""


class FilterAugment(BatchTransform[_FilterAugmentSettings]):
    """Give each item a random frequency response. It is for logarithmic features, before they are standardised.

    Args:
        p: The probability that an item is changed.
        bands: How many ranges the frequency axis is cut into.
        gain: The gain of each range, or at each edge, in dB.
        shape: "linear" slopes from edge to edge, and "step" is flat within each range.
        per_decibel: How much a feature rises for each dB.

    Example:
        >>> import torch
        >>> FilterAugment(gain=3)(torch.zeros(1, 1, 2, 1)).flatten().tolist()
        [3.0, 3.0]
    """

    def augment(self, features: Tensor, batch: Batch, chosen: list[bool], rng: Generator) -> Augmented:
        places = np.linspace(0, 1, features.shape[2])
        responses = np.zeros((len(features), len(places)))
        for item in np.flatnonzero(chosen):
            inner_edges = np.sort(rng.random(int(self.settings.bands.draw(rng)) - 1))
            gains = np.array([self.settings.gain.draw(rng) for _ in range(len(inner_edges) + 2)])
            if self.settings.shape == "step":
                responses[item] = gains[np.searchsorted(inner_edges, places)]
            else:
                responses[item] = np.interp(places, [0, *inner_edges, 1], gains)
        offsets = tensor_on(responses * self.settings.per_decibel, features, features.dtype)
        return features + offsets[:, None, :, None], batch


def batch_transforms(steps: batch_steps.BatchSteps) -> list[BatchTransform[Any]]:
    """The transforms that a recipe asks for, in order, for features in dB."""
    given = (settings for _, settings in steps if settings)
    kinds = BatchMixup, FrameShift, BandWarp, FilterAugment, SpecAugment
    return [
        kind(**dict(each)) for each in given for kind in kinds if issubclass(kind.settings_type, type(each))
    ]
