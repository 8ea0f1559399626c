"""The settings of the augmentations that run on a batch of features, during training."""

from typing import Annotated, Literal

from pydantic import Field

from synthkit.distributions import Distribution, Within, as_distribution
from synthkit.settings import Settings

Share = Annotated[Distribution, Within(0, 1)]


class BatchStep(Settings):
    p: float = Field(1, ge=0, le=1)
    """The probability, from 0 to 1, that an item of the batch is changed."""


class BatchMixupSettings(BatchStep):
    """Blend each item, and its targets, with another that has the same kind of labels."""

    p: float = Field(0.5, ge=0, le=1)
    """The probability, from 0 to 1, that an item of the batch is changed."""
    weight: Share = as_distribution({"beta": [0.2, 0.2]})
    """The item's own weight, from 0 to 1; its partner has the rest."""


class FrameShiftSettings(BatchStep):
    """Rotate each item and its targets in time, by whole target frames."""

    shift: Annotated[Distribution, Within(-1, 1)] = as_distribution((-0.5, 0.5))
    """How far, as a share of the item's length from -1 to 1; positive is later."""


class BandWarpSettings(BatchStep):
    """Move the two ends of the frequency axis, and all between them in proportion. Targets stay."""

    bottom: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.05, 0.05))
    """How far above itself the lowest band is read from, as a share of the bands from -0.4 to 0.4."""
    top: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.1, 0.1))
    """The same for the highest band, as a share of the bands."""


class SpecAugmentSettings(BatchStep):
    """Replace runs of bands and of frames by the item's mean (Park et al., 2019). Targets stay."""

    band_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """How many runs of bands are masked."""
    band_width: Share = as_distribution((0, 0.15))
    """The width of each, as a share of the bands from 0 to 1."""
    time_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """How many runs of frames are masked."""
    time_width: Share = as_distribution((0, 0.02))
    """The length of each, as a share of the item's length from 0 to 1."""


class FilterAugmentSettings(BatchStep):
    """Give each item a random frequency response (Nam et al., 2022). Targets stay."""

    bands: Annotated[Distribution, Within(1, 64, whole_numbers=True)] = as_distribution({"integers": [3, 6]})
    """How many ranges the frequency axis is cut into."""
    gain: Annotated[Distribution, Within(-60, 60)] = as_distribution((-6, 6))
    """The gain of each range, or at each edge, in dB."""
    shape: Literal["linear", "step"] = "linear"
    """Whether the gain slopes from edge to edge, or is flat within each range."""


class BatchSteps(Settings):
    """Augmentations of each batch of features. Those given run in this order; `{}` takes the defaults."""

    mixup: BatchMixupSettings | None = None
    """Blend items and their targets."""
    frame_shift: FrameShiftSettings | None = None
    """Rotate items and their targets in time."""
    band_warp: BandWarpSettings | None = None
    """Shift and stretch the frequency axis."""
    filter_augment: FilterAugmentSettings | None = None
    """Apply a random frequency response."""
    spec_augment: SpecAugmentSettings | None = None
    """Mask runs of bands and of frames."""
