"""Training with a pretrained encoder: its place in the model, and the fixed set of clips of a frozen one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from synthkit.errors import SettingError
from synthkit.learn.batch_augment import Augmented, BatchTransform
from synthkit.learn.batches import Batch, Item, collate
from synthkit.learn.data import SoundscapeDataset
from synthkit.learn.localization import OnLevels, keeping_directions
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.encoders.backbone import EncoderConfig, OwnEncoder
from synthkit.models.encoders.frontend import EncoderFrontend
from synthkit.models.encoders.loading import is_same, resolve
from synthkit.recipe.presets import FeatureSettings, Preset
from synthkit.recipe.training import TrainSettings

Sources = list[tuple[SoundscapeDataset, float]]
_HEAD_RATE = 0.001
_BIAS_RATE = 0.05
"""Standardised embeddings have no mean, so only the bias can learn how rare a class is. It has far to go."""
_FEWEST_CLIPS = 500
_KEPT_BYTES = 2_000_000_000
"""Of items in memory. A clip beyond them is rendered again, and its embeddings are read from the cache."""


def encoder_config(
    settings: TrainSettings,
    features: FeatureSettings,
    rate: int,
    code: OwnEncoder | None,
    earlier: ModelConfig | None,
) -> EncoderConfig | None:
    """The recipe's encoder, or that of the model that it starts from. `features` and `rate` are for an image model."""
    before = earlier.encoder if earlier else None
    if not settings.encoder:
        return before
    found = resolve(settings.encoder, features.model_copy(update={"sample_rate": rate}), code)
    if not earlier:
        return found
    if not before or not is_same(before, found):
        cause = "a model from `start_from` must keep its encoder; only `learning_rate` may change"
        raise SettingError(("train", "encoder"), cause)
    return found.model_copy(update={"fine_tuned": found.fine_tuned or before.fine_tuned})


def _is_alone(config: ModelConfig) -> bool:
    return bool(config.encoder and not config.encoder.join)


def fitted_preset(config: ModelConfig, chosen: Preset) -> Preset:
    """At the rate of a CRNN that starts from nothing, a head learns its few clips by heart."""
    changes = {"optimiser": "adamw", "learning_rate": _HEAD_RATE}
    return chosen.model_copy(update=changes) if _is_alone(config) else chosen


def own_rates(
    model: Detector, settings: TrainSettings, rate: float
) -> list[tuple[list[nn.Parameter], float]]:
    """The weights that do not learn at `rate`, each with their own as a multiple of it."""
    groups = [([model.head.bias], max(_BIAS_RATE / rate, 1))] if _is_alone(model.config) else []
    if settings.encoder and settings.encoder.learning_rate:
        tuned = [each for each in model.frontend.parameters() if each.requires_grad]
        groups.append((tuned, settings.encoder.learning_rate / rate))
    return groups


def uses_cache(model: Detector, settings: TrainSettings) -> bool:
    encoder = model.config.encoder
    return bool(encoder and not encoder.fine_tuned and (not settings.encoder or settings.encoder.cache))


def prepare_encoder(model: Detector, settings: TrainSettings, code: object, bfloat16: bool) -> None:
    """Start the head, and turn on the cache or the gradients. `code` identifies the user's own encoder."""
    model = model.probe or model
    if _is_alone(model.config) and not settings.start_from:
        # A few clips span few directions of the embeddings. Random weights along the others would stay.
        nn.init.zeros_(model.head.weight)
    if isinstance(model.frontend, EncoderFrontend):
        if uses_cache(model, settings):
            model.frontend.use_cache(code, bfloat16)
        elif settings.encoder and settings.encoder.learning_rate:
            model.frontend.unfreeze()


@dataclass(frozen=True)
class _OnSpectrum:
    """Applies an augmentation to the first bands, and not to the embeddings after them."""

    transform: BatchTransform[Any]
    bands: int
    moves_targets = False

    def __call__(self, features: Tensor, batch: Batch) -> Augmented:
        spectra, batch = self.transform(features[:, :, : self.bands], batch)
        return torch.cat((spectra, features[:, :, self.bands :]), dim=2), batch


def fitted_transforms(
    model: Detector, transforms: Sequence[BatchTransform[Any]]
) -> Sequence[BatchTransform[Any] | _OnSpectrum | OnLevels]:
    """Embeddings follow mixup and shifts. They have no frequency axis to warp, filter or mask."""
    if not isinstance(model.frontend, EncoderFrontend):
        return keeping_directions(transforms) if model.config.array else transforms
    bands = model.frontend.spectral_bands
    return [
        each if each.moves_targets else _OnSpectrum(each, bands)
        for each in transforms
        if each.moves_targets or bands
    ]


@dataclass
class _Memory:
    free: int = _KEPT_BYTES


class _Embedded(SoundscapeDataset):
    """Repeats a dataset's first passes. An item's "audio" is its features, as (channels * bands, frames)."""

    def __init__(self, data: SoundscapeDataset, passes: int, model: Detector, memory: _Memory) -> None:
        vars(self).update(vars(data))
        self.passes, self.model, self.memory = passes if data.fresh else 1, model, memory
        self.kept: dict[tuple[int, int], Item] = {}

    def __getitem__(self, key: int | tuple[int, int]) -> Item:
        assert isinstance(key, tuple)
        if (key := (key[0], key[1] % self.passes)) in self.kept:
            return self.kept[key]
        item = super().__getitem__(key)
        with torch.no_grad():
            features = self.model.extract_features(item["audio"][None].to(self.model.head.weight.device))
        item["audio"] = features[0].flatten(0, 1).cpu()
        if (size := sum(each.nbytes for each in item.values())) <= self.memory.free:
            self.kept[key] = item
            self.memory.free -= size
        return item


def embedded_sources(sources: Sources, model: Detector, settings: TrainSettings, devices: int) -> Sources:
    """A fixed set of clips, in which each source has about its share. A clip is embedded when it is first drawn."""
    clips = (settings.encoder and settings.encoder.clips) or max(
        _FEWEST_CLIPS, *(len(data) for data, _ in sources)
    )
    whole, memory = sum(share for _, share in sources), _Memory(_KEPT_BYTES // devices)
    return [
        (_Embedded(data, max(round(clips * share / whole / len(data)), 1), model, memory), share)
        for data, share in sources
    ]


def collate_embedded(channels: int, items: list[Item]) -> Batch:
    batch = collate(items)
    batch["features"] = batch.pop("audio").unflatten(1, (channels, -1))
    return batch
