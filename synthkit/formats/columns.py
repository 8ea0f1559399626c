"""The names that people and programs give to the columns that we read, and what the user says that they hold."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from synthkit.errors import SynthkitError, some_of, unknown

# Each column's spellings, in tiers. The best tier present takes the canonical name; the rest keep their own.
_SYNONYMS = {
    "path": (
        "path",
        "filepath relativepath audiopath",
        "filename file audiofile audiofilename soundfile soundfiles slicefilename fname",
        "beginpath",
        "beginfile",
    ),
    "label": (
        "label",
        "eventlabel eventlabels labels",
        "class classname species",
        "speciescode",
        "commonname",
        "category annotation event",
        "scientificname",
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
# Only in label files. In UrbanSound8K and AudioSet `start` says where a clip was cut from, not where its sound
# is, and in a bank `recording` is what it was cut from.
_IN_LABEL_FILES = {
    "onset": ("start starts starttime starttimes begin begintime",),
    "offset": ("end ends endtime endtimes stop stoptime",),
    "duration": ("deltatime",),
    "path": ("wav wavfile wavname audio audioname audioid fileid", "recording recordingid recordingname"),
}
TIMES = ("onset", "offset", "duration")
CANONICAL = frozenset(_SYNONYMS)
MAPPABLE = (*_SYNONYMS, "labels", "weight", "present", "recording", "ignore", "unit")
"""The keys of a user's mapping of columns."""
_PER_SECOND = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "μs", "usec", "microseconds"), 1e6),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 1 / 60),
    # Only the user knows how many of these make a second.
    **dict.fromkeys(("sample", "samples", "samp", "frame", "frames", "index", "idx"), 0.0),
}
_RATE = re.compile(r"([1-9]\d{0,9}(?:\.\d+)?) ?hz")
_BARE = re.compile(r"[\w=.-]+")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MAPPED, _WITH_UNIT, _EMPTY = -1, 10, 100


def _ranks(spellings: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, int]]:
    return {
        spelling: (column, rank)
        for column, tiers in spellings.items()
        for rank, tier in enumerate(tiers)
        for spelling in tier.split()
    }


_PLAIN = _ranks(_SYNONYMS)
_TIMED = _ranks({column: (*_SYNONYMS[column], *loose) for column, loose in _IN_LABEL_FILES.items()}) | _PLAIN
_RAVEN = _PLAIN | {"endtimes": ("offset", 1)}


def words_in(name: str) -> list[str]:
    """`startTime (ms)` has start, time and ms."""
    return _WORD.findall(_HUMP.sub(" ", name).casefold())


def stated_unit(name: str) -> float | None:
    """How many of the unit that ends a column's name make a second: 0 for samples, and None for no unit."""
    words = words_in(name)
    return _PER_SECOND.get(words[-1]) if words else None


def _per_second(unit: str) -> float:
    if not (count := float(rate[1]) if (rate := _RATE.fullmatch(unit)) else _PER_SECOND.get(unit)):
        raise SynthkitError(f"the unit is s, ms, us, min or a rate like 48000Hz, not {unit!r}")
    return count


def advice(**roles: str) -> str:
    """How to say what columns hold, on the command line and in a recipe."""
    options = (f"{role}={name}" for role, name in roles.items())
    flags = " ".join(f"--column {each if _BARE.fullmatch(each) else repr(each)}" for each in options)
    entries = (f"{role}: {name if name.isidentifier() else repr(name)}" for role, name in roles.items())
    return f"{flags} (in a recipe, `columns: {{{', '.join(entries)}}}`)"


class ColumnMap:
    """What the user says that columns hold. An entry applies to each table that has such a column."""

    def __init__(self, given: Mapping[str, str | Sequence[str]]) -> None:
        self.roles: dict[str, str] = {}
        self.per_second: float | None = None
        for role, names in given.items():
            if role not in MAPPABLE:
                raise SynthkitError(unknown("key of `columns`", role, MAPPABLE))
            for written in [names] if isinstance(names, str | int) else names:
                name = unicodedata.normalize("NFC", str(written)).strip().lower()
                if role == "unit":
                    self.per_second = _per_second(name)
                elif (taken := self.roles.setdefault(name, role)) != role:
                    raise SynthkitError(f"the column {written!r} cannot be both {taken} and {role}")
        self.unused = set(self.roles)
        self.by_name = {name: role for name, role in self.roles.items() if not name.isdigit()}
        """Without the numbers of columns, which would make a header of any row that holds such a number."""

    def role_of(self, name: str) -> str | None:
        """Also counts the entry as used."""
        self.unused.discard(name.lower())
        return self.roles.get(name.lower())

    def unit_for(self, names: Collection[str]) -> float | None:
        """If the user names columns of times, the unit is only that of the tables that have them."""
        times = {name for name, role in self.roles.items() if role in TIMES}
        return self.per_second if not times or times & {name.lower() for name in names} else None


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


class Claim(NamedTuple):
    """What a column's name says that it holds. Of several with one role, the lowest rank has it."""

    role: str
    rank: int


def claims(
    header: Sequence[str], timed: bool, roles: Mapping[str, str], empty: Collection[int] = ()
) -> dict[int, Claim]:
    """By place in the header. `roles` are the user's. A column that is `empty` gives way to any other."""
    # Most rows that are tried as a header are rows of times, and no name that we know starts with a digit.
    words = [[] if cell[:1].isdigit() else words_in(cell) for cell in header]
    known = _TIMED if timed else _RAVEN if ["begin", "time", "s"] in words else _PLAIN
    found = {}
    for place, (cell, own) in enumerate(zip(header, words, strict=True)):
        if role := roles.get(cell.lower()):
            found[place] = Claim("label" if role == "labels" else role, _MAPPED)
            continue
        role, rank = known.get("".join(own), ("", 0))
        if not role and own and (unit := _PER_SECOND.get(own[-1])) is not None and (unit or timed):
            role, rank = known.get("".join(word for word in own[:-1] if word != "in"), ("", 0))
            role, rank = role if role in TIMES else "", rank + _WITH_UNIT * (1 + (unit != 1) + (not unit))
        if role:
            found[place] = Claim(role, rank + _EMPTY * (place in empty and role in ("path", "label")))
    return found


def named_by(header: Sequence[str], found: Mapping[int, Claim]) -> list[str]:
    """Two equally good claims both get the canonical name."""
    best = {claim.role: claim.rank for claim in sorted(found.values(), key=lambda claim: -claim.rank)}
    names = [cell.lower() for cell in header]
    for place, name in enumerate(names):
        claim = found.get(place)
        if claim and claim.role != "ignore" and claim.rank == best[claim.role]:
            names[place] = claim.role
        elif name in CANONICAL or (name in best and name != "ignore"):
            names[place] = f"other {name}"
    return names


def canonical_columns(header: Sequence[str], timed: bool) -> list[str]:
    """Lower-case a header and fold its synonyms. `start` and `end` are times only in a `timed` table."""
    return named_by(header, claims(header, timed, {}))
