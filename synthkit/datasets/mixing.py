"""Which of a split's clips are heard in one that steps have mixed. The plan tells, with no rendering."""

from collections.abc import Iterable
from typing import NamedTuple

from synthkit.augment import Mixup
from synthkit.clip import ERASED, to_gain
from synthkit.plan import Step


class Mixed(NamedTuple):
    """Clips by their number among the originals, as steps draw their partners."""

    heard: list[int]
    """Those that are loud enough for tables to list their events."""
    scene_from: int


def mixed_by(steps: Iterable[Step], own: int) -> Mixed:
    weights, scene_from = [(own, 1.0)], own
    for step in (step for step in steps if "partner" in step.drawn):
        partner, kept, added = step.drawn["partner"], 1.0, 1.0
        if step.name == Mixup.name:
            kept, added = step.drawn["weight"], 1 - step.drawn["weight"]
        weights = [*((clip, weight * kept) for clip, weight in weights), (partner, added)]
        scene_from = partner if added > kept else scene_from
    return Mixed([clip for clip, weight in weights if weight > to_gain(ERASED)], scene_from)
