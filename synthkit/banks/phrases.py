"""Phrases and windows: stretches of a recording that keep the timing and the labels of the events in them."""

from collections.abc import Iterator, Sequence

from synthkit.plan import Seconds

Interval = tuple[Seconds, Seconds]
Label = tuple[str, Seconds, Seconds]

WINDOW_MARGIN: Seconds = 30
"""How far a window may reach beyond its labels. Audio further from any label is not scanned for windows."""
_LONGEST_RUN: Seconds = 120
"""A longer run is cut at its next pause, so that a draw never searches the labels of a whole night."""


def runs_of(
    labels: Sequence[Label], spans: Sequence[Interval], gap: Seconds, margin: Seconds
) -> Iterator[tuple[Interval, tuple[Label, ...]]]:
    """Each run of labels that are at most `gap` apart, with its region.

    A region reaches up to `margin` beyond its run, but stays within one of the `spans` and ends before the next run
    begins. So every label that sounds in it is its own. The labels are in order of onset, and so are the spans.
    """
    first, sounding = 0, list[Label]()
    for start, end in spans:
        stop = next((at for at in range(first, len(labels)) if labels[at][1] >= end), len(labels))
        sounding, first = [each for each in (*sounding, *labels[first:stop]) if each[2] > start], stop
        runs: list[list[Label]] = []
        ends = [start]
        for name, onset, offset in sounding:
            onset, offset = max(onset, start), min(offset, end)
            is_full = runs and ends[-1] - runs[-1][0][1] > _LONGEST_RUN
            if not runs or onset - ends[-1] > (0 if is_full else gap):
                runs.append([])
                ends.append(offset)
            runs[-1].append((name, onset, offset))
            ends[-1] = max(ends[-1], offset)
        onsets = [*(run[0][1] for run in runs), end]
        for at, run in enumerate(runs):
            low, high = max(onsets[at] - margin, ends[at]), min(ends[at + 1] + margin, onsets[at + 1])
            yield (round(low, 6), round(high, 6)), tuple(run)
