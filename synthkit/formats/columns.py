"""The names that people and programs give to the columns that we read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from synthkit.errors import SynthkitError, some_of, unknown

# Each column's spellings, in tiers. The best tier present takes the canonical name; the rest keep their own.
_SYNONYMS = {
    "path": (
        "path",
        "filepath relativepath audiopath",
        "filename file audiofile audiofilename soundfile soundfiles slicefilename fname",
        "beginfile",
        "beginpath",
    ),
    "label": (
        "label",
        "eventlabel eventlabels labels",
        "class classname species",
        "speciescode",
        "commonname",
        "category annotation event",
    ),
    "onset": ("onset", "onsets onsettime eventonset begintimes"),
    "offset": ("offset", "offsets offsettime eventoffset"),
    "low_hz": ("lowhz", "lowfreqhz lowfreq lowfrequency lowfrequencyhz fmin minfreq"),
    "high_hz": ("highhz", "highfreqhz highfreq highfrequency highfrequencyhz fmax maxfreq"),
    "fold": ("fold",),
    "licence": ("licence", "license"),
    "scene": ("scene", "scenelabel"),
    "duration": ("duration", "durations"),
}
# In UrbanSound8K and AudioSet these say where a clip was cut from, not where its sound is.
_LOOSE_TIMES = {
    "onset": "start starts starttime starttimes startseconds starttimeseconds begin begintime",
    "offset": "end ends endtime endtimes endseconds endtimeseconds stop stoptime",
}
_NOT_LETTERS = re.compile(r"[\W_]+")


def _ranks(spellings: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, int]]:
    return {
        spelling: (column, rank)
        for column, tiers in spellings.items()
        for rank, tier in enumerate(tiers)
        for spelling in tier.split()
    }


_PLAIN = _ranks(_SYNONYMS)
_TIMED = _ranks({column: (*_SYNONYMS[column], loose) for column, loose in _LOOSE_TIMES.items()}) | _PLAIN
_RAVEN = _PLAIN | {"endtimes": ("offset", 1)}
CANONICAL = frozenset(_SYNONYMS)


MAPPABLE = (*_SYNONYMS, "weight", "present", "recording", "ignore", "unit")
"""The keys of a user's mapping of columns."""


class ColumnMap:
    """What the user says that columns hold. An entry applies to each table that has such a column."""

    def __init__(self, given: Mapping[str, str | Sequence[str]]) -> None:
        self.roles: dict[str, str] = {}
        for role, names in given.items():
            if role not in MAPPABLE:
                raise SynthkitError(unknown("key of `columns`", role, MAPPABLE))
            for name in [names] if isinstance(names, str) else names:
                self.roles[name.strip().lower()] = role
        self.unused = set(self.roles)


ColumnChoice = Mapping[str, str | Sequence[str]] | ColumnMap | None
"""From our name for a column to the file's, as in `{"path": "recording", "ignore": ["site"]}`."""


@contextmanager
def mapping_columns(columns: ColumnChoice, origin: object) -> Iterator[ColumnMap]:
    """One mapping for all the tables read within. A column that none of them has is taken for a slip."""
    if isinstance(columns, ColumnMap):
        yield columns
        return
    mapping = ColumnMap(columns or {})
    yield mapping
    if mapping.unused:
        raise SynthkitError(f"{origin}: no table has the column {some_of(map(repr, sorted(mapping.unused)))}")


def canonical_columns(header: Sequence[str], timed: bool, mapping: ColumnMap | None = None) -> list[str]:
    """Lower-case a header and fold its synonyms. Two equally good spellings both get the canonical name.

    `start` and `end` become `onset` and `offset` only in a table that is known to be `timed`.
    """
    names = [cell.lower() for cell in header]
    letters = [_NOT_LETTERS.sub("", name) for name in names]
    known = _TIMED if timed else _RAVEN if "begintimes" in letters else _PLAIN
    found = [(place, *known[spelling]) for place, spelling in enumerate(letters) if spelling in known]
    if mapping:
        said = {place: mapping.roles[name] for place, name in enumerate(names) if name in mapping.roles}
        mapping.unused.difference_update(names)
        found = [match for match in found if match[0] not in said]
        found += [(place, role, -1) for place, role in said.items() if role != "ignore"]
    best = {column: rank for _, column, rank in sorted(found, key=lambda match: -match[2])}
    for place, column, rank in found:
        if rank == best[column]:
            names[place] = column
    return names
