"""Drawing one pool's events for a clip: how many, of which classes, and in which bouts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from synthkit.augment import Context
from synthkit.banks.sources import Source
from synthkit.clip import to_samples
from synthkit.distributions import Weighted, fixed
from synthkit.plan import Seconds, Step
from synthkit.recipe.scenes import Bout
from synthkit.scenes.sounds import Fractions, Pin, Sound, SoundPlanner


@dataclass(slots=True)
class Item:
    """An event, or the events of a bout, to be placed together."""

    sounds: list[tuple[int, Sound]]
    """Each with its distance in samples from the item's start."""
    pin: Pin
    drawn: Fractions

    @property
    def label(self) -> str:
        return self.sounds[0][1].event.label

    @property
    def samples(self) -> int:
        after, sound = self.sounds[-1]
        return after + sound.samples


class PoolPlanner:
    """One pool, in one split. `weights` are those of the bank's labels."""

    def __init__(self, sounds: SoundPlanner, weights: Mapping[str, float], context: Context) -> None:
        self.sounds, self._context = sounds, context
        self.pool, self.number, self.sources = sounds.pool, sounds.number, sounds.sources
        self.earliest: Seconds = self.pool.onset.support[0] if self.pool.onset else 0.0
        # Sorted, so that the order in which a recipe lists them does not decide the draws.
        self._leads = {
            label: lead
            for label, lead in sorted((self.pool.cooccurrence or {}).items())
            if label in self.sources and lead.weight
        }
        self._labels = Weighted({label: lead.weight for label, lead in self._leads.items()} or weights)
        self._others = {
            label: Weighted(sorted(each for each in (lead.others or {}).items() if each[0] in self.sources))
            for label, lead in self._leads.items()
        }
        self._count = self.pool.count or fixed(1)

    def draw_labels(self, rng: np.random.Generator) -> list[str]:
        """The bank's label for each event of a clip."""
        how_many = rng.random()
        if not self._leads:
            return [self._labels.pick(each) for each in rng.random(int(self._count.at(how_many))).tolist()]
        lead = self._labels.pick(rng.random())
        count = int((self.pool.count or self._leads[lead].count or self._count).at(how_many))
        others = self._others[lead]
        rest = [
            others.pick(each) if others.items else lead for each in rng.random(max(count - 1, 0)).tolist()
        ]
        return [lead, *rest][:count]

    def draw_items(
        self,
        labels: Sequence[str],
        turns: Sequence[Source] | None,
        samples: int,
        used: set[Source],
        rng: np.random.Generator,
    ) -> tuple[list[Item], int]:
        """The items that could fit the clip, and how many events could not. `turns` fixes their sources."""
        items, unplaced, bout = [], 0, self.pool.bout
        room = samples - to_samples(self.earliest, self.sounds.sample_rate)
        rows = rng.random((len(labels), len(Fractions._fields) + 1)).tolist()
        for at, (label, (*row, own_seed)) in enumerate(zip(labels, rows, strict=True)):
            drawn, turn = Fractions(*row), turns[at] if turns else None
            # Bouts and steps draw a varying amount, so each event has a stream to itself for them.
            own = np.random.default_rng(int(own_seed * 2**53)) if bout or self.pool.steps else rng
            if bout:
                sounds, wanted = self._bout(bout, label, turn, drawn, room, used, own)
            else:
                sound = self.sounds.draw(label, turn, drawn, self._steps(own), room, used)
                sounds, wanted = [(0, sound)] if sound else [], 1
            unplaced += wanted - len(sounds)
            if sounds:
                first = sounds[0][1]
                used.add(first.source)
                items.append(Item(sounds, first.pin, drawn))
        return items, unplaced

    def _steps(self, rng: np.random.Generator) -> tuple[Step, ...]:
        return tuple(self.pool.chain.plan(rng, self._context)) if self.pool.steps else ()

    def _bout(
        self,
        bout: Bout,
        label: str,
        turn: Source | None,
        drawn: Fractions,
        room: int,
        used: set[Source],
        rng: np.random.Generator,
    ) -> tuple[list[tuple[int, Sound]], int]:
        """The repeats that fit into `room` samples, and how many were drawn."""
        repeats = int(bout.repeats.draw(rng))
        intervals = [to_samples(bout.interval.draw(rng), self.sounds.sample_rate) for _ in range(repeats)]
        within = min(room, intervals[0] if bout.vary else min(intervals))
        sound = self.sounds.draw(label, turn, drawn, self._steps(rng), within, used)
        sounds: list[tuple[int, Sound]] = []
        after = 0
        for interval in intervals:
            if sounds and bout.vary:
                drawn = Fractions(*rng.random(len(drawn)).tolist())
                sound = self.sounds.draw(label, None, drawn, self._steps(rng), min(room, interval), used)
            if not sound or after + sound.samples > room:
                break
            used.add(sound.source)
            sounds.append((after, sound))
            after += interval
        return sounds, repeats
