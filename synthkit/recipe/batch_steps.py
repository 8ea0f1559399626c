"""The recipe's `train.augment`: augmentations of each batch of features."""

from typing import Annotated, Literal

from synthkit.distributions import Distribution, Within, as_distribution
from synthkit.settings import Probability, Settings

Share = Annotated[Distribution, Within(0, 1)]


class BatchStep(Settings):
    p: Probability = 1
    """The probability, from 0 to 1, that an item of the batch is changed."""


class BatchMixupSettings(BatchStep):
    """Mix each item of the batch, and its targets, with another item that has the same kind of labels."""

    p: Probability = 0.5
    """The probability, from 0 to 1, that an item of the batch is changed."""
    weight: Share = as_distribution({"beta": [0.2, 0.2]})
    """The weight of the item itself, from 0 to 1. The other item gets 1 minus this."""


class FrameShiftSettings(BatchStep):
    """Shift each item and its targets in time, by whole target frames. What leaves one end comes back at the other."""

    shift: Annotated[Distribution, Within(-1, 1)] = as_distribution((-0.5, 0.5))
    """The shift, as a share of the item's length from -1 to 1. A positive value moves the sound later."""


class BandWarpSettings(BatchStep):
    """Shift and stretch the frequency axis by moving its two ends. The targets are not changed."""

    bottom: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.05, 0.05))
    """The lowest band takes its value from this much higher, as a share of all the bands from -0.4 to 0.4."""
    top: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.1, 0.1))
    """The highest band takes its value from this much higher, as a share of all the bands."""


class SpecAugmentSettings(BatchStep):
    """Replace ranges of bands and of frames with the item's mean (Park et al., 2019). The targets are not changed."""

    band_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """The number of frequency masks."""
    band_width: Share = as_distribution((0, 0.15))
    """The width of each frequency mask, as a share of all the bands."""
    time_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """The number of time masks."""
    time_width: Share = as_distribution((0, 0.02))
    """The length of each time mask, as a share of the item's length."""


class FilterAugmentSettings(BatchStep):
    """Give each item a random frequency response (Nam et al., 2022). The targets are not changed."""

    bands: Annotated[Distribution, Within(1, 64, whole_numbers=True)] = as_distribution({"integers": [3, 6]})
    """How many ranges the frequency axis is cut into."""
    gain: Annotated[Distribution, Within(-60, 60)] = as_distribution((-6, 6))
    """The gain of each range, or at each edge, in dB."""
    shape: Literal["linear", "step"] = "linear"
    """Whether the gain changes linearly across each range, or is constant within it."""


class BatchSteps(Settings):
    """Augmentations of each batch of features. They run in the order of this table. Give `{}` to use one with its
    defaults."""

    mixup: BatchMixupSettings | None = None
    """Mix items and their targets."""
    frame_shift: FrameShiftSettings | None = None
    """Shift items and their targets in time."""
    band_warp: BandWarpSettings | None = None
    """Shift and stretch the frequency axis."""
    filter_augment: FilterAugmentSettings | None = None
    """Apply a random frequency response."""
    spec_augment: SpecAugmentSettings | None = None
    """Mask ranges of bands and of frames."""
