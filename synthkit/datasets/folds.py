"""Dividing a few labelled recordings into folds, for cross-validation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from synthkit.banks.bank import gaps_between, merge_intervals
from synthkit.banks.catalog import Catalog
from synthkit.banks.index import BankFile
from synthkit.banks.listing import by_key
from synthkit.banks.phrases import Interval
from synthkit.banks.scan import Scan
from synthkit.plan import Seconds

Part = tuple[BankFile, Seconds, Seconds]
Need = tuple[str, str, str]
"""A bank, a role and a label that training cannot do without."""

_PIECES_A_FOLD = 4
_SHORTEST_PIECE: Seconds = 2


@dataclass(eq=False)
class _Piece:
    """What is held out together: an independent recording, or a stretch of one, with the same audio in any bank."""

    parts: list[Part]
    seconds: Seconds
    holds: Counter[Need] = field(default_factory=Counter)


def divide(catalog: Catalog, banks: Sequence[str], split: str, count: int) -> list[list[Part]]:
    """Up to `count` folds of the banks' part for a split, each of which holds an event.

    Recordings stay whole if there are enough; else they are cut between their events. Classes are spread evenly.
    What the other folds could not replace, such as the only example of a class, is in no fold.
    A fold also lists whatever goes with its audio in the other banks.
    """
    parts = [
        (file, *span)
        for name in banks
        for file in catalog.banks[name].probes
        for span in catalog.spans(file, split)
    ]
    copies = _Copies(catalog)
    whole = by_key((catalog.units.get(part[0], part[0]), part) for part in parts).values()
    pieces = [copies.piece(own, _in_other_banks(catalog, own[0][0], banks)) for own in whole]
    folds = _assigned(pieces, _count_holdings(catalog, split, pieces), count)
    if len(folds) < count:
        length = max(sum(end - start for _, start, end in parts) / count / _PIECES_A_FOLD, _SHORTEST_PIECE)
        pieces = list(_cut_up(parts, length, copies))
        folds = max(folds, _assigned(pieces, _count_holdings(catalog, split, pieces), count), key=len)
    return [[part for piece in fold for part in piece.parts] for fold in folds]


def _in_other_banks(catalog: Catalog, file: BankFile, banks: Sequence[str]) -> Iterator[Part]:
    """The other files of its independent recording, such as backgrounds that were cut from it."""
    for other in catalog.units[file].recordings if file in catalog.units else ():
        if other.bank not in banks and other.path != file.path:
            yield other, 0.0, catalog.banks[other.bank].probes[other].info.duration


class _Copies:
    """Where else the audio of a file's part lies."""

    def __init__(self, catalog: Catalog) -> None:
        probes = {file: probe for bank in catalog.banks.values() for file, probe in bank.probes.items()}
        self.durations = {file: probe.info.duration for file, probe in probes.items()}
        links = [(first, second, shift) for first, second, shift, _ in catalog.copies]
        for identical in (
            by_key((probe.identity, file) for file, probe in probes.items()),
            by_key((p.whole.content, file) for file, p in probes.items() if isinstance(p.whole, Scan)),
        ):
            links += [(first, other, 0.0) for first, *others in identical.values() for other in others]
        links += [(second, first, -shift) for first, second, shift in links]
        self._links = by_key((first, (second, shift)) for first, second, shift in links)

    def starts(self, file: BankFile) -> dict[BankFile, Seconds]:
        """When each file that copies connect with this one starts, in this one's time."""
        starts, pending = {file: 0.0}, [file]
        while pending:
            for other, shift in self._links.get(last := pending.pop(), ()):
                if other not in starts:
                    starts[other] = starts[last] + shift
                    pending.append(other)
        return starts

    def piece(self, parts: Sequence[Part], relatives: Iterable[Part] = ()) -> _Piece:
        spans = [(file, (start, end)) for file, start, end in (*parts, *relatives)]
        spans += [
            (other, (max(start - shift, 0.0), min(end - shift, self.durations[other])))
            for file, start, end in parts
            for other, shift in self.starts(file).items()
        ]
        by_file = by_key((file, span) for file, span in spans if span[0] < span[1])
        merged = [(file, *span) for file, own in by_file.items() for span in merge_intervals(own)]
        return _Piece(merged, sum(end - start for _, start, end in parts))


def _cut_up(parts: Sequence[Part], length: Seconds, copies: _Copies) -> Iterator[_Piece]:
    """Of several copies the longest is cut, and the others follow it."""
    taken: dict[BankFile, list[Interval]] = {}
    for file, *span in sorted(parts, key=lambda part: -copies.durations[part[0]]):
        for start, end in gaps_between(merge_intervals(taken.get(file, ())), *span):
            for part in _cut_between_events((file, start, end), length):
                yield (piece := copies.piece([part]))
                for other, first, last in piece.parts:
                    taken.setdefault(other, []).append((first, last))


def _cut_between_events(part: Part, length: Seconds) -> Iterator[Part]:
    """In the middle of a pause, or where two events touch."""
    file, start, end = part
    events = [each for each, _ in file.annotations]
    for reached, after in zip(accumulate((each.offset for each in events), max), events[1:], strict=False):
        if reached <= after.onset and start + length <= (middle := (reached + after.onset) / 2) < end:
            yield file, start, middle
            start = middle
    yield file, start, end


def _count_holdings(catalog: Catalog, split: str, pieces: list[_Piece]) -> Counter[Need]:
    """Note the sources that holding out each piece would take away, and give the number of them all."""
    places = by_key((file, (start, end, piece)) for piece in pieces for file, start, end in piece.parts)
    totals = Counter[Need]()
    for name in {file.bank for file in places}:
        for role, sources in catalog.banks[name].sources.items():
            for source in catalog.in_split(sources, split):
                need = name, role, "" if role in ("backgrounds", "decoys") else source.label
                onset, offset = source.sounds[0] if source.is_run else (source.start, source.end)
                totals[need] += 1
                for start, end, piece in places.get(source.recording, ()):
                    # A part of a background is still one, but any other sound is lost with any part of it.
                    if role == "backgrounds":
                        piece.holds[need] += start <= (onset + offset) / 2 < end
                    else:
                        piece.holds[need] += start < offset and onset < end
    return totals


def _assigned(pieces: list[_Piece], totals: Counter[Need], count: int) -> list[list[_Piece]]:
    folds: list[list[_Piece]] = [[] for _ in range(count)]
    held, seconds = [Counter[Need]() for _ in folds], [0.0] * count

    def events(piece: _Piece) -> dict[Need, int]:
        return {need: number for need, number in piece.holds.items() if need[1] == "events" and number}

    # The pieces with the rarest classes choose first.
    for piece in sorted(
        pieces, key=lambda each: (min(map(totals.__getitem__, events(each)), default=1e9), -each.seconds)
    ):
        open_folds = [
            (sum(held[at][need] / totals[need] for need in events(piece)), seconds[at], at)
            for at in range(count)
            if all(held[at][need] + number < totals[need] for need, number in piece.holds.items() if number)
        ]
        if open_folds:
            at = min(open_folds)[2]
            folds[at].append(piece)
            held[at] += piece.holds
            seconds[at] += piece.seconds
    return [fold for fold in folds if any(map(events, fold))]
