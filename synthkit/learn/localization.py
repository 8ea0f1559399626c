"""Training a model that localises: what it needs of a recipe, its loss, and its batch augmentations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

import torch
from torch import Tensor

from synthkit.errors import SettingError
from synthkit.learn.batch_augment import Augmented, BandWarp, BatchTransform
from synthkit.learn.batches import Batch
from synthkit.models.detector import ModelConfig
from synthkit.recipe import Recipe
from synthkit.recipe.presets import FeatureSettings, LocatedArray

_DIRECTION_WEIGHT, _DISTANCE_WEIGHT = 0.3, 0.05


def located_array(
    recipe: Recipe, features: FeatureSettings, earlier: ModelConfig | None
) -> LocatedArray | None:
    """The array whose directions the model learns, if its front end gives intensity vectors."""
    settings, array = recipe.train, recipe.audio.array
    if features.kind != "intensity":
        if settings.model == "seld":
            key = ("train", "start_from") if earlier else ("train", "features", "kind")
            raise SettingError(key, "the `seld` preset needs the features `intensity`; choose another preset")
        return None
    if array not in get_args(LocatedArray):
        raise SettingError(
            ("audio", "array") if array else ("train", "model"),
            "a model that localises needs `audio.array` to be foa, tetra or stereo. For any other array, "
            "`train.model: crnn` detects without directions, and SoundscapeDataset has the targets for your own",
        )
    if earlier and earlier.array != array:
        raise SettingError(
            ("train", "start_from"), f"that model is for the array {earlier.array}, not {array}"
        )
    refusals = {
        ("encoder",): settings.encoder and "a pretrained encoder cannot estimate directions",
        ("tasks",): settings.tasks == "scenes" and "only events have directions",
        ("network", "lookahead"): settings.network.lookahead is not None and "directions need future frames",
        ("augment", "mixup"): settings.augment and settings.augment.mixup
        and "a blend of intensity vectors points at neither source; put `mixup` in `augment.steps`",
    }  # fmt: skip
    for part, cause in refusals.items():
        if cause:
            raise SettingError(("train", *part), f"cannot be used with a model that localises: {cause}")
    return cast(LocatedArray, array)


def direction_loss(found: Tensor, batch: Batch) -> Tensor:
    """Where a class sounds, how far its direction and distance are from those of the nearest of its sources.

    The chord between two unit vectors grows as their angle does, which is what the localisation error measures.
    """
    targets, distances, found = batch["accdoa"], batch["distances"], found[:, :, None]
    lengths = targets.norm(dim=4)
    chords = (
        (found[..., :3] - targets / lengths.clamp_min(1e-6)[..., None]).square().sum(dim=4) + 1e-4
    ).sqrt()
    ratios = (found[..., 3] - distances.clamp_min(1e-3).log()).abs() * (distances > 0)
    nearest = chords.masked_fill(lengths == 0, 9).argmin(dim=2, keepdim=True)
    errors = (_DIRECTION_WEIGHT * chords + _DISTANCE_WEIGHT * ratios).gather(2, nearest)
    weights = lengths.gather(2, nearest) * batch["strong_known"][:, :, None, None]
    loss: Tensor = (errors * weights).sum() / weights.sum().clamp_min(1)
    return loss


@dataclass(frozen=True)
class OnLevels:
    """Applies an augmentation to the levels, and not to the intensity vectors in the other channels."""

    transform: BatchTransform[Any]
    moves_targets = False

    def __call__(self, features: Tensor, batch: Batch) -> Augmented:
        levels, batch = self.transform(features[:, :1], batch)
        return torch.cat((levels, features[:, 1:]), dim=1), batch


def keeping_directions(transforms: Sequence[BatchTransform[Any]]) -> list[BatchTransform[Any] | OnLevels]:
    """Vectors move with their frames and bands. A gain or a mask would turn them."""
    return [
        each if each.moves_targets or isinstance(each, BandWarp) else OnLevels(each) for each in transforms
    ]
