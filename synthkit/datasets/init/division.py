"""Choosing a bank's `split`, by trying the ways that suit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankSettings, BankUse, Role, Selection
from synthkit.banks.sources import Source
from synthkit.datasets.init.survey import BankData
from synthkit.datasets.init.wording import Block
from synthkit.errors import SettingError
from synthkit.plan import Seconds
from synthkit.runtime.workers import Workers

_LONG_RECORDING: Seconds = 20
"""From here on, the parts of a file make sources of their own."""
WAYS_OUT = "A class needs three, or `split: shared`, whose scores do not tell how new recordings would fare."


@dataclass(frozen=True)
class Trial:
    """A bank, opened with some settings."""

    settings: BankData
    catalog: Catalog

    @classmethod
    def of(
        cls, settings: BankData, roles: Sequence[Role], splits: Sequence[str], workers: Workers
    ) -> "Trial":
        uses = [BankUse(Selection(bank="sounds"), role, ()) for role in roles]
        return cls(settings, Catalog({"sounds": BankSettings(**settings)}, uses, splits, workers))

    def sources(self, role: Role) -> list[Source]:
        return self.catalog.banks["sounds"].sources.get(role, [])

    def labels_everywhere(self, role: Role) -> set[str]:
        """Those that every split has."""
        parts = (self.catalog.in_split(self.sources(role), split) for split in self.catalog.splits)
        return set.intersection(*({source.label for source in part} for part in parts))

    def serves_every_split(self, role: Role) -> bool:
        return all(self.catalog.in_split(self.sources(role), split) for split in self.catalog.splits)


def divided_events(first: Trial, stated: BankData | None, workers: Workers, notes: list[str]) -> Trial:
    """The folder's own division if it works; else the way that leaves the fewest classes short of a split."""
    roles = list(first.catalog.banks["sounds"].sources)

    def divided(split: BankData | str, splits: Sequence[str] = first.catalog.splits) -> Trial:
        return Trial.of(first.settings | {"split": split}, roles, splits, workers)

    if stated:
        try:
            parts = stated.get("fractions", stated)
            own = divided(Block(stated), [split for split in first.catalog.splits if split in parts])
            if own.labels_everywhere("events"):
                return own
            cause = "no class is in all of its parts"
        except SettingError as error:
            cause = error.cause
        notes.append(f"The folder's own division is not used: {cause}.")
    trials = [first]
    if median(source.span.probe.info.duration for source in first.sources("events")) >= _LONG_RECORDING:
        trials.append(divided("time"))
    best = max(trials, key=lambda trial: len(trial.labels_everywhere("events")))
    classes = len({source.label for source in first.sources("events")})
    if 2 * len(best.labels_everywhere("events")) >= classes:
        return best
    notes.append(f"Most classes have too few recordings to split, so there is only a train split. {WAYS_OUT}")
    return divided("auto", ["train"])


def divided_backgrounds(settings: BankData, splits: Sequence[str], workers: Workers) -> Trial:
    for way in ({}, {"split": "time"}):
        if (trial := Trial.of(settings | way, ["backgrounds"], splits, workers)).serves_every_split(
            "backgrounds"
        ):
            break
    return trial
