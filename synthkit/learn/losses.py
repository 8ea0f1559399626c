"""What training minimises, for each kind of label."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool1d, mse_loss

from synthkit.learn.answers import known_targets
from synthkit.learn.batches import Batch
from synthkit.learn.localization import direction_loss
from synthkit.models.detector import Detector, Logits

LOSSES = ("strong", "weak", "scene", "consistency", "direction")
_EDGE_FRAMES = 2


def _near_edges(targets: Tensor) -> Tensor:
    """How much each class's target changes within a few frames: 1 around an onset or an offset, and 0 elsewhere."""
    rows, window = targets.transpose(1, 2), (2 * _EDGE_FRAMES + 1, 1, _EDGE_FRAMES)
    return (max_pool1d(rows, *window) + max_pool1d(-rows, *window)).transpose(1, 2)


def _mean_where(values: Tensor, known: Tensor) -> Tensor:
    """The mean of the rows that are known, and 0 if there are none. The host never waits for the device."""
    return (values * known[..., None]).sum() / (known.sum() * values.shape[-1]).clamp_min(1)


def losses(
    model: Detector, logits: Logits, batch: Batch, teacher: Logits | None = None, edge_weight: float = 0
) -> Tensor:
    """The unweighted values of `LOSSES`."""
    found = dict.fromkeys(LOSSES, logits.events.new_zeros(()))
    mask = batch["mask"]
    if model.config.classes:
        targets, known = known_targets(batch["targets"], len(model.config.classes))
        frames = binary_cross_entropy_with_logits(logits.events, targets, reduction="none") * known
        if edge_weight:
            frames = frames * (1 + edge_weight * _near_edges(targets))
        found["strong"] = _mean_where(frames, batch["strong_known"])
        tags = model.pooled(logits, mask).clamp(1e-6, 1 - 1e-6)
        weak = batch["weak"][:, : tags.shape[1]]
        clips = -(weak * tags.log() + (1 - weak) * (-tags).log1p())
        found["weak"] = _mean_where(clips, batch["weak_known"] & ~batch["strong_known"].any(dim=1))
        if teacher is not None:
            by_frame = _mean_where((logits.events.sigmoid() - teacher.events.sigmoid()).square(), mask)
            found["consistency"] = by_frame + mse_loss(tags, model.pooled(teacher, mask))
    if model.config.array:
        found["direction"] = direction_loss(logits.directions, batch)
    if model.config.scenes:
        scene = batch["scene"][:, None, None].expand(-1, mask.shape[1], 1)
        entropy = -logits.scenes.log_softmax(dim=2).gather(2, scene.clamp_min(0))
        found["scene"] = _mean_where(entropy, mask & (scene[..., 0] >= 0))
    return torch.stack(list(found.values()))
