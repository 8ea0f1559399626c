"""Augmentations that keep labels true. The same classes serve recipes and plain Python."""

import sys
from types import ModuleType
from typing import Any

import synthkit
from synthkit.augment.base import TRANSFORMS, Transform, register
from synthkit.augment.chain import Context
from synthkit.augment.codecs import Codec
from synthkit.augment.compose import ByCopy, Compose, OneOf, SomeOf, Wrap
from synthkit.augment.distance import Distance
from synthkit.augment.editing import BlockMix, Crop, Mixup, Pad, Shift, Silence, Splice
from synthkit.augment.effects import Audiomentations, Pedalboard
from synthkit.augment.environment import Microphone, Noise, RecordedNoise, Reverb
from synthkit.augment.filters import (
    BandPass,
    BandStop,
    Equalizer,
    HighPass,
    HighShelf,
    LowPass,
    LowShelf,
    Peak,
)
from synthkit.augment.levels import Clipping, Compress, Gain
from synthkit.augment.rotation import ChannelSwap, Rotate
from synthkit.augment.warping import PitchShift, Speed, TimeStretch

__all__ = [
    "TRANSFORMS",
    "Audiomentations",
    "BandPass",
    "BandStop",
    "BlockMix",
    "ByCopy",
    "ChannelSwap",
    "Clipping",
    "Codec",
    "Compose",
    "Compress",
    "Context",
    "Crop",
    "Distance",
    "Equalizer",
    "Gain",
    "HighPass",
    "HighShelf",
    "LowPass",
    "LowShelf",
    "Microphone",
    "Mixup",
    "Noise",
    "OneOf",
    "Pad",
    "Peak",
    "Pedalboard",
    "PitchShift",
    "RecordedNoise",
    "Reverb",
    "Rotate",
    "Shift",
    "Silence",
    "SomeOf",
    "Speed",
    "Splice",
    "TimeStretch",
    "Transform",
    "Wrap",
    "register",
]


class _CallablePackage(ModuleType):
    """The `augment` command has this package's name, so calling the package runs `synthkit.augment_files`."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return synthkit.augment_files(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage

# A recipe can name every transform above, but for the base class and the one that holds a function.
for _kind in [globals()[name] for name in __all__ if name not in ("Transform", "Wrap")]:
    if isinstance(_kind, type) and issubclass(_kind, Transform):
        register(_kind)
