"""All the banks of a recipe, scanned and divided between its splits."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, compress

from synthkit.banks.bank import Bank, gaps_between
from synthkit.banks.groups import add_groups
from synthkit.banks.index import BankFile, BankIndex
from synthkit.banks.listing import by_key, matching
from synthkit.banks.phrases import Interval
from synthkit.banks.settings import BankSettings, BankUse, Role
from synthkit.banks.sources import Source
from synthkit.banks.splits import Division, time_part
from synthkit.distributions import Weighted
from synthkit.errors import SettingError, SynthkitError, some_of, unknown
from synthkit.plan import SourceRef
from synthkit.runtime.workers import Workers

_ADVICE = (
    "Add recordings, or set `split: time` (divide each file) or `split: shared` (let splits share files)"
)
UNREVIEWED = (
    "audio far from the labels, or with no label file, may "
    "contain target sounds, so it is not used for backgrounds or decoys. If every target is labelled, "
    "set the bank's `reviewed: all`; `reviewed` also takes a table of spans"
)


@dataclass(frozen=True)
class Choices:
    """What a selection offers in one split."""

    sources: dict[str, list[Source]]
    weights: dict[str, float]

    def weighted(self) -> Weighted[Source]:
        """Labels by weight; within one, files equally or, where some are cut into stretches, all by length."""
        pairs = []
        for label, sources in self.sources.items():
            cut = any(source.ref.region for source in sources)
            sizes = [source.duration if cut else 1.0 for source in sources]
            scale = self.weights[label] / sum(sizes)
            pairs += [(source, size * scale) for source, size in zip(sources, sizes, strict=True)]
        return Weighted(pairs)


_MANY_OBJECTS = 100_000


@contextmanager
def _without_collections() -> Iterator[None]:
    """A large bank is a million lasting objects, and the garbage collector's passes would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Counting what is frozen visits every such object, which a small bank does not repay.
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # This moves them to the oldest generation without a pass.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


class Catalog:
    @_without_collections()
    def __init__(
        self,
        banks: Mapping[str, BankSettings],
        uses: Iterable[BankUse],
        splits: Sequence[str],
        workers: Workers,
    ) -> None:
        roles: dict[str, set[Role]] = {}
        columns: dict[str, set[str]] = {}
        for selection, role, key in uses:
            if selection.bank not in banks:
                raise SettingError((*key, "bank"), unknown("bank", selection.bank, banks))
            roles.setdefault(selection.bank or "", set()).add(role)
            columns.setdefault(selection.bank or "", set()).update(selection.where)
        self.splits = list(splits)
        indexes = [BankIndex(name, banks[name], columns[name]) for name in sorted(roles)]
        add_groups(indexes)
        self.banks = {index.name: Bank(index, roles[index.name], workers) for index in indexes}
        division = Division(list(self.banks.values()), self.splits, workers)
        self.units, self.left_out, self._shares = division.units, division.left_out, division.shares
        self.copies = division.copies
        self._selected: dict[str, dict[str, list[Source]]] = {}
        pools = (sources for bank in self.banks.values() for sources in bank.sources.values())
        self._by_ref = {source.ref: source for sources in pools for source in sources}

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: bank.fingerprint for name, bank in self.banks.items()}

    def refuse_unusable(self) -> None:
        """Name, in one error, every unusable file of the banks that do not skip them."""
        strict = [bank for bank in self.banks.values() if bank.problems and bank.settings.unusable == "error"]
        if strict:
            problems = (problem for bank in strict for problem in sorted(bank.problems.items()))
            lines = "\n  ".join(f"{name}: {cause}" for name, cause in problems)
            settings = " ".join(f"--set banks.{bank.name}.unusable=skip" for bank in strict)
            raise SynthkitError(
                f"these sources cannot be used:\n  {lines}\n"
                f"Repair them, list them under the bank's `exclude`, or leave them all out with {settings}"
            )

    def source(self, ref: SourceRef) -> Source:
        """A plan names its sounds by file and time, so it can be served even if no new plan would draw them."""
        if source := self._by_ref.get(ref):
            return source
        if ref.bank in self.banks and (source := self.banks[ref.bank].cut(ref)):
            return self._by_ref.setdefault(ref, source)
        raise SynthkitError(f"the plan needs {ref.file} from bank {ref.bank!r}, which no longer has it")

    def recording_of(self, ref: SourceRef) -> str:
        """The name of a source's independent recording. One that no split uses goes by its own audio."""
        source = self.source(ref)
        return unit.name if (unit := self.units.get(source.recording)) else source.span.probe.identity

    def count_recordings(self, sources: Iterable[Source]) -> int:
        """How many independent recordings they come from."""
        return len({self.units[source.recording] for source in sources if source.recording in self.units})

    def spans(self, recording: BankFile, split: str) -> list[Interval]:
        """The parts of a usable recording that a split may use."""
        bank, unit = self.banks[recording.bank], self.units.get(recording)
        method = bank.settings.split.by
        if method != "shared" and not (unit and (method == "time" or unit.split == split)):
            return []
        share = self._shares[bank.name][split] if method == "time" else (0.0, 1.0)
        return gaps_between(
            bank.avoided.get(recording, ()), *time_part(share, bank.probes[recording].info.duration)
        )

    def in_split(self, sources: Iterable[Source], split: str) -> list[Source]:
        """Those of one bank's sources, or the parts of them, that a split may use."""
        if not (sources := list(sources)):
            return []
        bank = self.banks[sources[0].ref.bank]
        if bank.settings.split.by == "shared" and not bank.avoided:
            return sources
        if bank.settings.split.by != "time" and not bank.avoided:
            return [s for s in sources if (unit := self.units.get(s.recording)) and unit.split == split]
        whole_only = {source for role in ("events", "decoys") for source in bank.sources.get(role, ())}
        parts = []
        for source in sources:
            for start, end in self.spans(source.recording, split):
                if start <= source.start and source.end <= end:
                    parts.append(source)
                elif not (source.ref.region and source in whole_only) and (part := source.part(start, end)):
                    parts.append(part)
        return parts

    def selected(self, use: BankUse) -> dict[str, list[Source]]:
        """A selection's sources by label, in all splits."""
        selection, role, key = use
        bank = self.banks[selection.bank or ""]
        if role == "decoys" and not bank.index.annotated:
            cause = f"decoys are cut from between annotations, but {bank.name!r} has none"
            raise SettingError((*key, "decoys"), cause)
        if role in ("phrases", "windows") and not bank.index.annotated:
            raise SettingError(
                (*key, "unit"), f"{role} are made from annotations, but {bank.name!r} has none"
            )
        if role == "rooms" and bank.settings.split.by == "time":
            raise SettingError((*bank.index.key, "split"), "an impulse response cannot be split by time")
        # Kept, since every pool and split asks several times.
        if (name := repr((bank.name, role, selection.where, selection.files))) not in self._selected:
            passes = bank.index.filter(selection.where, (s.columns for s in bank.sources[role]), key)
            if selection.files:
                named = matching(
                    [each.file for each in bank.index.recordings], selection.files, (*key, "files")
                )
                passes = [
                    ok and s.ref.file in named for ok, s in zip(passes, bank.sources[role], strict=True)
                ]
            self._selected[name] = by_key((s.label, s) for s in compress(bank.sources[role], passes))
        by_label = self._selected[name]
        for label in selection.labels or ():
            if label not in by_label:
                cause = unknown("label", label, by_label) + _losses(bank, role)
                raise SettingError((*key, selection.labels_key, label), cause)
        if not by_label:
            raise SettingError(key, f"bank {bank.name!r} has no source for these {role}{_losses(bank, role)}")
        weights = selection.labels or dict.fromkeys(by_label, 1.0)
        return {label: by_label[label] for label in sorted(weights) if weights[label] > 0}

    def choices(self, use: BankUse, split: str, classes: Mapping[str, str] | None = None) -> Choices:
        """A selection's sources in one split, which must have every class that is asked for.

        `classes` gives the class of each label that is needed; by default, of each that the selection names.
        """
        everywhere = self.selected(use)
        bank = self.banks[use.selection.bank or ""]
        if (folds := bank.settings.split.folds) and split not in folds:
            cause = f"lists no {bank.settings.split.by} for the split {split!r}, only for {some_of(folds)}"
            raise SettingError((*bank.index.key, "split"), cause)
        sources = by_key((s.label, s) for s in self.in_split(chain(*everywhere.values()), split))
        if classes is None:
            classes = {label: label for label in everywhere if use.selection.labels}
        for name in sorted(set(classes.values()) - {classes.get(label) for label in sources}):
            own = [source for label in classes if classes[label] == name for source in everywhere[label]]
            raise self._missing(use, f"class {name!r}", own, split)
        if not sources:
            raise self._missing(use, "the bank", list(chain(*everywhere.values())), split)
        return Choices(sources, {label: (use.selection.labels or {}).get(label, 1.0) for label in sources})

    def _missing(self, use: BankUse, what: str, sources: Sequence[Source], split: str) -> SettingError:
        bank = self.banks[use.selection.bank or ""]
        if bank.settings.split.by == "time":
            why, advice = (
                "in each file, the part that belongs to this split contains no sound or no complete region",
                "",
            )
        else:
            count = self.count_recordings(sources)
            why = f"it has {count} independent recording(s) for {len(self.splits)} splits{self._grouping(sources)}"
            advice = f". {_ADVICE}"
        cause = f"{what} has no recording in the split {split!r}: {why}{_losses(bank, use.role)}{advice}"
        return SettingError((*bank.index.key, "split"), cause)

    def _grouping(self, sources: Sequence[Source]) -> str:
        """Why files that the user may take for independent recordings are not."""
        for source in sources:
            if cause := self.left_out.get(source.recording):
                return f" ({source.ref.file} is left out: it {cause}; the bank's `ungroup` overrides that)"
        kinds = " and ".join(sorted({kind for source in sources for kind, _ in source.recording.links}))
        return f" (files were grouped by their {kinds}; `ungroup` overrides that)" if kinds else ""


def _losses(bank: Bank, role: Role) -> str:
    """What the bank's settings withhold from a role."""
    if role == "events" and (count := bank.overlapped):
        return f" ({count} sources were left out for overlapping others; `overlaps: label` keeps them)"
    if role in ("backgrounds", "decoys") and bank.unreviewed():
        return f" ({UNREVIEWED})"
    return ""
