"""Which files come from one recording or place: as the recipe states, and as their columns and names show.

Each rule cuts a mark off a name, and what is left names the recording. A word such as `part` is proof enough.
A bare number or letter is not, since `dog_001` to `dog_040` are forty recordings, so its family must show more.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import pairwise
from posixpath import basename
from typing import NamedTuple

from synthkit.banks.index import BankFile, BankIndex, Link, names_recordings, same_value
from synthkit.banks.listing import AUDIO_SUFFIXES, by_key, composed
from synthkit.banks.settings import GroupSettings
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.tables import Table

_GAP = r"[\s_.,#@()\[\]-]"
_GAPS = rf"(?<!{_GAP}){_GAP}+"
_WORD_START = rf"(?:^|{_GAPS}|(?<=\d))"
_NUMBER = r"\d+(?:\.\d+)?"
_UNIT = r"(?:s|secs?|ms)"
_SLICES = r"seg|segm|segment|slice|chunk|excerpt|frag|fragment|snippet"
_NAME_PIECES = rf"{_SLICES}|part|pt|take|tk|piece|teil|partie|parte"
_MAYBE_PIECES = r"clip|cut|split|section|sel|selection|win|window|ch|chan|channel|mic|tr|v|start|offset|at|t"
_CHANGES = (
    r"copy|kopie|kopia|copie|c[oó]pia|копия|副本|のコピー|aug|augmented|edit|edited|trim|trimmed|cropped|norm|"
    r"normali[sz]ed|denoised|cleaned|filtered|resampled|mono|stereo|lr|\d+(?:\.\d+)?\s?khz|\d\d?k"
)
_DATE = r"(?:0[1-9]|1[0-2])[_.-]?(?:0[1-9]|[12]\d|3[01])"
_ENDS_IN_DATE = re.compile(
    rf"(?<!\d)(?:(?:19|20)\d\d(?:[_.-]?{_DATE}|[_.-]\d\d?(?:[_.-]\d\d?)?)?|\d\d?[_.-]\d\d?[_.-](?:19|20)\d\d)$"
)
_ENDS_IN_SHORT_DATE = re.compile(rf"(?<![\d_-])[_-]?\d\d{_DATE}$")
_ENDS_IN_RATE = re.compile(rf"{_GAP}(?:(?:8|16|24|32|48|96|192|250|384)000|11025|22050|44100|88200)$")
_STOCK_WORDS = r"new|untitled|recording|rec|audio|sound|sample|voice|memo|file|clip|track|take|event|call"
_STOCK_NAME = re.compile(rf"(?:{_STOCK_WORDS}|{_GAP})*")
_COMMON_NAME = re.compile(rf"(?:{_STOCK_WORDS}|{_GAP})*(?:[a-z]?\d{{1,3}})?")
"""Unrelated recordings often have such a name, as with `7` or `rec01`."""
_ANY_GAP = re.compile(_GAP)
_ZEROS = str.maketrans("123456789", "0" * 9)


class FileName(NamedTuple):
    """An audio file."""

    place: str
    """Its folder, from the name of the bank's own on."""
    stem: str
    """Its name without the ending, in lower case."""
    label: str


class _Family(NamedTuple):
    """The files that a rule leaves with one name."""

    base: str
    marks: list[re.Match[str]]
    is_class: bool
    """Whether its name is just the class, or a word such as `recording`."""
    fills_class: bool
    """Whether a class has no other files, and no other family is named in this way."""


def _not_a_date(family: _Family) -> bool:
    return not _ENDS_IN_DATE.search(family.base)


def _has_own_name(family: _Family) -> bool:
    """Windows renames a whole folder to `dog (1)`, `dog (2)` and so on."""
    return not (family.is_class or family.fills_class)


def _counts_slices(family: _Family) -> bool:
    """In `100032_0` or `dog_017_b`, the recording has the long number; in `site3_001`, it has not."""
    width = min(len(mark["count"]) if mark["count"].isdigit() else 0 for mark in family.marks)
    most = 4 if re.fullmatch(r"(xc|ml)?\d{5,}", family.base) else 2
    is_short = width < _last_digits(family.base) and width <= most
    return is_short and _has_own_name(family) and _not_a_date(family)


def _holds_times(family: _Family) -> bool:
    """Whether two bare numbers are stretches that follow each other, and not a date or more numbering."""
    times = sorted({(int(mark["start"]), int(mark["end"])) for mark in family.marks})
    steps = [
        10 * (start - before) >= until - before and end > until
        for (before, until), (start, end) in pairwise(times)
    ]
    heads = (mark.string[: mark.end("start")] for mark in family.marks)
    dated = all(_ENDS_IN_DATE.search(head) or _ENDS_IN_SHORT_DATE.search(head) for head in heads)
    return (
        not (dated or family.is_class)
        and _not_a_date(family)
        and all(start < end for start, end in times)
        and sum(steps) >= 0.8 * len(steps)
    )


# Each rule is a mark and, if the mark alone is no proof, what its family must show.
# A mark may tell digits from letters, but not one digit from another: see `_next_rule`.
_RULES: tuple[tuple[str, Callable[[_Family], bool] | None], ...] = (
    # ESC-50, UrbanSound8K and Freesound's downloads, which all hold Freesound's number
    (r"^\d-(?P<base>\d{3,})-[a-z](?:-\d+)?$", None),
    (r"^(?P<base>\d{3,})-\d-\d+-\d+$", _not_a_date),
    (r"^(?P<base>\d{3,})__.+__.+$", _not_a_date),
    # The TAU scenes: scene, city, location, segment and device
    (r"^(?P<base>[a-z_]+-[a-z]+-\d+)-\d+(?:-\d)?-(?:[a-z]|s\d+)$", None),
    # BirdNET's segments start with a confidence and a rank
    (rf"^\d\.\d{{3}}_\d+_(?P<base>.+)_{_NUMBER}s_{_NUMBER}s$", None),
    (r"^copy (?:\(\d+\) )?of (?P<base>.+)$", None),
    (rf"(?:{_GAPS}(?:{_CHANGES})(?:{_GAP}*\d{{1,3}})?)+\)?$", lambda family: not family.is_class),
    (r"\s?\(\d{1,3}\)$", _has_own_name),
    (
        rf"{_GAPS}(?:start|from)?{_GAP}?(?:\d+\.\d+{_UNIT}?|\d+{_UNIT})(?:{_GAP}|to|end)+{_NUMBER}{_UNIT}?[)\]]?$"
        rf"|{_GAPS}(?:start|from)?{_GAP}?\d+(?:{_GAP}+\d+(?:\.\d+{_UNIT}?|{_UNIT})|{_GAP}*(?:to|end){_GAP}*\d+)[)\]]?$"
        rf"|(?:{_GAPS}(?:\d+h)?\d+m\d+s?){{2}}$",
        None,
    ),
    (rf"{_WORD_START}(?:{_NAME_PIECES})(?:{_GAP}?\d+(?:{_GAP}?of{_GAP}?\d+)?\D*|{_GAP}[a-z])$", None),
    (rf"^(?:{_NAME_PIECES}){_GAP}?\d+{_GAP}+(?P<base>.+)$", _has_own_name),
    # More numbers may follow a slice's. After a part's, a bare one counts the files of a collection.
    (rf"{_WORD_START}(?:{_SLICES}){_GAP}?\d.*$", _has_own_name),
    (rf"{_WORD_START}(?:{_NAME_PIECES}){_GAP}?\d+{_GAP}+(?:{_MAYBE_PIECES}){_GAP}?\d+$", _has_own_name),
    (rf"{_WORD_START}(?:(?:{_MAYBE_PIECES}){_GAP}?\d+|\d+{_GAP}?of{_GAP}?\d+)\)?$", _has_own_name),
    (rf"{_GAPS}{_NUMBER}{_UNIT}$", _has_own_name),
    (r"[\s_-](?P<start>\d{1,12})[_-](?P<end>\d{1,12})$", _holds_times),
    (r"(?<=\d)[\s_.-]?(?P<count>(?<!\d)\d{1,4}|[a-z])$", _counts_slices),
)
_MARKS = [re.compile(mark) for mark, _ in _RULES]


def recording_names(files: Sequence[FileName]) -> dict[int, str]:
    """By place in `files`, the recording of each file that shares one with another file."""
    if not (bases := _bases(files)):
        return {}
    members = by_key((base, at) for at, base in bases.items())
    originals = by_key((f.stem, at) for at, f in enumerate(files) if f.stem in members and at not in bases)
    names = {}
    for base, own in members.items():
        own += originals.get(base, ())
        # Where folders repeat each other's numbers, `dog/01_part1` and `cat/01_part1` are two recordings.
        repeats = len({files[at].stem for at in own}) < len(own)
        by_folder = not base or len(originals.get(base, ())) > 1 or (repeats and _COMMON_NAME.fullmatch(base))
        for at in own:
            if base or files[at].place.rpartition("/")[2].casefold() != files[at].label.casefold():
                names[at] = f"{files[at].place}/{base}" if by_folder else base
    sizes = Counter(names.values())
    return {at: name for at, name in names.items() if sizes[name] > 1}


def _bases(files: Sequence[FileName]) -> dict[int, str]:
    """What is left of each name that has marks."""
    next_rule = cache(_next_rule)
    waiting: list[list[int]] = [[] for _ in _RULES]
    for at, file in enumerate(files):
        if (rule := next_rule(file.stem.translate(_ZEROS), 0)) is not None:
            waiting[rule].append(at)
    class_sizes, bases = Counter(file.label for file in files), dict[int, str]()
    for rule, (_, holds) in enumerate(_RULES):
        found: dict[str, dict[int, re.Match[str]]] = {}
        for at in waiting[rule]:
            mark = _MARKS[rule].search(name := bases.get(at, files[at].stem))
            assert mark
            base = mark["base"] if "base" in mark.re.groupindex else name[: mark.start()]
            found.setdefault(base, {})[at] = mark
        no_ids = _days_and_rates(found) if holds is _counts_slices else ()
        for base, marks in found.items():
            label = files[next(iter(marks))].label
            words = _ANY_GAP.sub("", base).replace(_ANY_GAP.sub("", label.casefold()), "", 1)
            fills = len(found) == 1 and len(marks) >= max(class_sizes[label], 6)
            family = _Family(base, list(marks.values()), bool(_STOCK_NAME.fullmatch(words)), fills)
            if (holds is None or holds(family)) and base not in no_ids:
                bases.update(dict.fromkeys(marks, base))
        for at in waiting[rule]:
            if (later := next_rule(bases.get(at, files[at].stem).translate(_ZEROS), rule + 1)) is not None:
                waiting[later].append(at)
    return bases


def _days_and_rates(bases: Collection[str]) -> set[str]:
    """Those that end in a day or a sample rate. A recording's number may by chance, so all such numbers must."""
    found: set[str] = set()
    for pattern, widths in ((_ENDS_IN_SHORT_DATE, (6,)), (_ENDS_IN_RATE, (4, 5, 6))):
        if all(pattern.search(base) for base in bases if _last_digits(base) in widths):
            found.update(filter(pattern.search, bases))
    return found


def _last_digits(name: str) -> int:
    return len(name) - len(name.rstrip("0123456789"))


def _next_rule(shape: str, first: int) -> int | None:
    """The next rule that fits a name. A bank's names have few shapes once all digits are 0, so this is cached."""
    return next((rule for rule in range(first, len(_RULES)) if _MARKS[rule].search(shape)), None)


_DEFAULT_GROUPS = ("group", "recording")
_OR_A_COLLECTION = ("src", "source", "orig", "original", "raw", "source_name", "source name", "parent")
"""These may say `Freesound` just as well, so only the names of audio files count in them."""
_BLANKS = ("", "NA", "NaN", "nan")
"""As a spreadsheet, R and pandas write them."""
_UNKNOWN = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "?"}
_PIECES = re.compile(r"0*(\d+)|([^\W\d_]+)")


def group_value(cell: str) -> str:
    """One spelling for `007` and `7.0`, or for `Site 3` and `site03`."""
    text = same_value(unicodedata.normalize("NFKC", cell)).casefold()
    return " ".join(number or word for number, word in _PIECES.findall(text)) or text


def add_groups(indexes: Sequence[BankIndex]) -> None:
    """Set `group` and `links` of every recording. Both reach across banks."""
    for index in indexes:
        _add_stated(index)
    _unify_spellings([recording for index in indexes for recording in index.recordings if recording.group])
    inferring = [index for index in indexes if not _stand_alone(index)]
    for index in inferring:
        if index.table:
            _add_columns(index, index.table)
    _add_names(inferring)


def _stand_alone(index: BankIndex) -> bool:
    """Whether the recipe gives each file a group of its own, as `group: path` does."""
    return bool(index.settings.group) and len({r.group for r in index.recordings}) == len(index.recordings)


def _default_column(index: BankIndex) -> str | None:
    return next((name for name in _DEFAULT_GROUPS if name in index.recordings[0].columns), None)


def _add_stated(index: BankIndex) -> None:
    key, scope, group = (*index.key, "group"), "", index.settings.group
    if group is None:
        if (column := _default_column(index)) is None:
            return
        # Nobody said that these numbers mean the same in another table.
        group, scope = GroupSettings(column=column), f"{index.table.path.name if index.table else ''}:"
    kind, advice = "name", ""
    if group.pattern:
        pattern = re.compile(group.pattern)
        kind = next((name for name, at in pattern.groupindex.items() if at == 1), kind)
        values: Iterable[str | None] = (_found(pattern, recording, index) for recording in index.recordings)
    else:
        kind = index.column(group.column or "", key)
        values, advice = _cells(index, kind, strict=not scope), "; fill in every cell of that column"
    for recording, value in zip(index.recordings, values, strict=True):
        if value == "" and not scope:
            raise SettingError(key, f"{recording.path} has no {kind}{advice}")
        recording.group = f"{scope}{kind}={same_value(value)}" if value else None


def _found(pattern: re.Pattern[str], recording: BankFile, index: BankIndex) -> str | None:
    if not (found := pattern.search(composed(basename(recording.file)))):
        cause = f"the pattern finds nothing in the name of {recording.path}"
        raise SettingError((*index.key, "group"), cause)
    return found[1 if found.groups() else 0]


def _cells(index: BankIndex, column: str, strict: bool) -> Iterable[str]:
    """Each recording's cell. If `strict`, its rows must agree."""
    if not (table := index.table) or column not in table.columns:
        yield from (recording.columns[column] for recording in index.recordings)
        return
    cells = {row.line: row.cells[column] for row in table.rows}
    # A column that the recipe does not name must not fail its folds on a guess; `_add_columns` then joins the rows.
    may_fill = strict or not (index.settings.split.folds or "columns" in index.settings.ungroup)
    if may_fill and _is_merged(["" if cell in _BLANKS else cell for cell in cells.values()]):
        cells = _filled_down(cells)
    for recording in index.recordings:
        first, *others = [row for row in recording.rows if cells[row.line]] or recording.rows
        for row in others if strict else ():
            if group_value(cells[row.line]) != group_value(cells[first.line]):
                raise SynthkitError(
                    f"{table.where(row)}: {recording.file} has {column} {cells[row.line]!r} here and "
                    f"{cells[first.line]!r} on line {first.line}; a recording can have only one"
                )
        yield cells[first.line]


def _is_merged(cells: list[str]) -> bool:
    """A spreadsheet exports merged cells as one value with blanks below it, and never repeats that value."""
    if all(cells) or not cells[0]:
        return False
    pairs = [(above, cell) for above, cell in pairwise(cells) if above]
    return sum(not cell for _, cell in pairs) > 1 and all(above != cell for above, cell in pairs)


def _filled_down(cells: dict[int, str]) -> dict[int, str]:
    """Below a value that was written out for several rows, a blank means that it is not known."""
    filled, above, carried = {}, "", ""
    for line, cell in cells.items():
        if cell not in _BLANKS:
            carried = "" if cell == above else cell
        filled[line], above = carried if cell in _BLANKS else cell, cell
    return filled


def _unify_spellings(grouped: list[BankFile]) -> None:
    """The commonest spelling stays, since a group's name decides its split."""
    usual: dict[tuple[str, str], str] = {}
    spelled = {}
    for name, _ in sorted(Counter(each.group or "" for each in grouped).items(), key=lambda n: (-n[1], n[0])):
        kind, _, value = name.partition("=")
        spelled[name] = usual.setdefault((kind, group_value(value)), name)
    for recording in grouped:
        recording.group = spelled[recording.group or ""]


def _add_columns(index: BankIndex, table: Table) -> None:
    group, apart = index.settings.group, index.ungrouped("columns")
    stated = table.column(group.column or "") if group else _default_column(index)
    for column in filter(names_recordings, table.columns):
        if column == stated and all(recording.group for recording in index.recordings):
            continue
        cells = _filled_down({row.line: row.cells[column] for row in table.rows})
        link_of = {cell: _column_link(cell, column, table) for cell in set(cells.values())}
        for recording in index.recordings:
            if recording.file not in apart:
                own = dict.fromkeys(link for row in recording.rows if (link := link_of[cells[row.line]]))
                recording.links = (*recording.links, *own)


def _column_link(cell: str, column: str, table: Table) -> Link | None:
    text = cell.casefold()
    if text.endswith(AUDIO_SUFFIXES):
        text = text.rpartition(".")[0].replace("\\", "/")
    elif text in _UNKNOWN or column in _OR_A_COLLECTION:
        return None
    value = group_value(text)
    # A short number means nothing outside its own column.
    scope = f"{table.path.name}:{column}" if _COMMON_NAME.fullmatch(value) else "recording"
    return "columns", f"{scope}={value}"


def _add_names(indexes: Sequence[BankIndex]) -> None:
    # Two banks may have the very same file.
    users: dict[str, list[BankFile]] = {}
    files = []
    for index in indexes:
        apart, root = index.ungrouped("names"), index.folder.name
        for recording in index.recordings:
            if recording.file in apart:
                continue
            if recording.location not in users:
                place, _, name = composed(f"{root}/{recording.file}").rpartition("/")
                files.append(FileName(place, name[: name.rfind(".")].casefold(), recording.label))
            users.setdefault(recording.location, []).append(recording)
    in_order = list(users.values())
    for at, name in recording_names(files).items():
        for recording in in_order[at]:
            recording.links = (*recording.links, ("names", f"recording={name}"))
