"""Dividing a few labelled recordings into folds, for cross-validation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from synthkit.banks.bank import merge_intervals
from synthkit.banks.catalog import Catalog
from synthkit.banks.index import BankFile
from synthkit.banks.listing import by_key
from synthkit.banks.phrases import Interval
from synthkit.plan import Seconds

Part = tuple[BankFile, Seconds, Seconds]
Need = tuple[str, str, str]
"""A bank, a role and a label that training cannot do without."""

_PIECES_A_FOLD = 4
_SHORTEST_PIECE: Seconds = 2


@dataclass(eq=False)
class _Piece:
    """What is held out together: an independent recording, or a stretch of one."""

    parts: list[Part]
    holds: Counter[Need] = field(default_factory=Counter)

    @property
    def seconds(self) -> Seconds:
        return sum(end - start for _, start, end in self.parts)


def divide(catalog: Catalog, banks: Sequence[str], split: str, count: int) -> list[list[Part]]:
    """Up to `count` folds of the banks' part for a split, each of which holds an event.

    Recordings stay whole if there are enough; else they are cut in their pauses. Classes are spread evenly.
    What the other folds could not replace, such as the only example of a class, is in no fold.
    """
    parts = [
        (file, *span)
        for name in banks
        for file in catalog.banks[name].probes
        for span in catalog.spans(file, split)
    ]
    whole = by_key((catalog.units.get(part[0], part[0]), part) for part in parts).values()
    folds = _assigned(_with_holdings(catalog, split, [_Piece(own) for own in whole]), count)
    if len(folds) < count:
        length = max(sum(end - start for _, start, end in parts) / count / _PIECES_A_FOLD, _SHORTEST_PIECE)
        cut = [_Piece([piece]) for part in parts for piece in _cut_in_pauses(part, length)]
        folds = max(folds, _assigned(_with_holdings(catalog, split, cut), count), key=len)
    return [[part for piece in fold for part in piece.parts] for fold in folds]


def _cut_in_pauses(part: Part, length: Seconds) -> Iterator[Part]:
    file, start, end = part
    busy: list[Interval] = merge_intervals((each.onset, each.offset) for each, _ in file.annotations)
    for before, after in pairwise(busy):
        if start + length <= (middle := round((before[1] + after[0]) / 2, 6)) < end:
            yield file, start, middle
            start = middle
    yield file, start, end


def _with_holdings(catalog: Catalog, split: str, pieces: list[_Piece]) -> list[_Piece]:
    places = by_key((file, (start, end, piece)) for piece in pieces for file, start, end in piece.parts)
    for name in {file.bank for file in places}:
        for role, sources in catalog.banks[name].sources.items():
            for source in catalog.in_split(sources, split):
                need = name, role, "" if role in ("backgrounds", "decoys") else source.label
                onset, offset = source.sounds[0] if source.is_run else (source.start, source.end)
                for start, end, piece in places.get(source.recording, ()):
                    piece.holds[need] += start <= (onset + offset) / 2 < end
    return pieces


def _assigned(pieces: list[_Piece], count: int) -> list[list[_Piece]]:
    totals = sum((piece.holds for piece in pieces), Counter[Need]())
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
