"""Training items as batches: stacking them, and checking the shapes of one."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import default_collate, get_worker_info

from synthkit.errors import SynthkitError, some_of
from synthkit.learn.transfer import WorkerBatch

Item = dict[str, Tensor]
Batch = dict[str, Tensor]

BY_FRAME = ("targets", "strong_known", "accdoa", "distances")
"""The keys whose first axis in an item is its frames."""
_AXES = {
    "strong_known": ("batch", "frames"),
    "mask": ("batch", "frames"),
    "weak": ("batch", "classes"),
    "targets": ("batch", "frames", "classes"),
    "weak_known": ("batch",),
    "scene": ("batch",),
    "lengths": ("batch",),
}
"""The targets come after the keys that tell their frames from their classes."""


def _padded(item: Item, samples: int, frames: int) -> Item:
    more_samples, more_frames = samples - item["audio"].shape[1], frames - len(item["targets"])
    if not (more_samples or more_frames):
        return item
    sounds = {key: pad(item[key], (0, more_samples)) for key in item.keys() & {"audio", "stems"}}
    framed = {key: item[key] for key in BY_FRAME if key in item}
    return (
        item
        | sounds
        | {key: pad(own, (0,) * (2 * own.ndim - 1) + (more_frames,)) for key, own in framed.items()}
    )


def collate(items: Sequence[Item]) -> Batch:
    """Stack items into a batch, padded to the longest. It is the `collate_fn` for a `DataLoader` of your own.

    Args:
        items: Items of a `SoundscapeDataset`.

    Returns:
        Their tensors with a batch axis in front. It adds "lengths" in samples, and "mask", shaped (batch, frames),
        which is false for padding.

    Raises:
        SynthkitError: If there are no items, or they differ in their channels or classes.

    Example:
        >>> data = sk.learn.SoundscapeDataset([sk.Clip(np.zeros(samples), 8000) for samples in (400, 800)])
        >>> sk.learn.collate([data[0], data[1]])["lengths"]
        tensor([400, 800])
    """
    if not items or not all(isinstance(item, Mapping) and "targets" in item for item in items):
        raise SynthkitError(f"collate takes a list of a SoundscapeDataset's items, not {items!r:.60}")
    if len(layouts := {(len(item["audio"]), len(item["weak"])) for item in items}) > 1:
        raise SynthkitError(f"the items of a batch differ in (channels, classes): {sorted(layouts)}")
    if len({item["accdoa"].shape[1] if "accdoa" in item else 0 for item in items}) > 1:
        raise SynthkitError(
            "the items of a batch differ in their direction targets; give all the same `tracks`"
        )
    lengths = [item["audio"].shape[1] for item in items]
    frames = [len(item["targets"]) for item in items]
    longest = max(lengths), max(frames)
    padded, batch = [_padded(item, *longest) for item in items], WorkerBatch() if get_worker_info() else {}
    for key, first in padded[0].items():
        stack: Any = torch.stack if isinstance(first, Tensor) else default_collate
        batch[key] = stack([item[key] for item in padded])
    batch["lengths"] = torch.tensor(lengths)
    batch["mask"] = torch.arange(longest[1]) < torch.tensor(frames)[:, None]
    return batch


def check_batch(user: str, features: Tensor, batch: Batch, needs: Sequence[str]) -> None:
    """Refuse a batch that lacks what `user` needs, or whose tensors disagree on the length of an axis."""
    if not isinstance(features, Tensor) or features.ndim != 4:
        raise SynthkitError(
            f"{user}: features must be a tensor shaped (batch, channels, bands, frames), not {_form(features)}"
        )
    if not isinstance(batch, Mapping):
        raise SynthkitError(f"{user}: the batch must be a dict of tensors, not {type(batch).__name__}")
    if missing := [f"{key!r} shaped ({', '.join(_AXES[key])})" for key in needs if key not in batch]:
        raise SynthkitError(f"{user}: the batch lacks {some_of(missing, len(_AXES))}")
    known = {"batch": (len(features), "the features")}
    for key, axes in _AXES.items():
        if key not in batch:
            continue
        value, wanted = batch[key], f"{user}: {key!r} must be a tensor shaped ({', '.join(axes)})"
        if not isinstance(value, Tensor) or value.ndim != len(axes):
            raise SynthkitError(f"{wanted}, not {_form(value)}")
        for axis, size in zip(axes, value.shape, strict=True):
            expected, source = known.setdefault(axis, (size, repr(key)))
            # A model may tag clips with other classes than those that it finds in frames.
            if size != expected and axis != "classes":
                raise SynthkitError(f"{wanted}, not {_form(value)}: in {source}, {axis} is {expected}")


def _form(value: object) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else type(value).__name__
