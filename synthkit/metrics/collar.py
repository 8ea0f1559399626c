"""Counting whole events, with a collar on their onsets and offsets (Mesaros et al., 2016).

Hits are a largest one-to-one matching. Among the events left over, a reference and an estimate that agree in
time but not in class are a substitution; they are paired first come, first served, in the order listed.
"""

import numpy as np

from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.metrics.counts import DCASE, Counts, Criteria
from synthkit.metrics.spans import Integers, Spans, require_type

MAX_PAIRS = 20_000_000
"""Of a reference and an estimate with onsets within one collar. Real sets have about one per event."""


def count_events(reference: Spans, estimate: Spans, criteria: Criteria = DCASE) -> Counts:
    """Count whole events, matched within a collar. Overlapping events stay apart.

    Args:
        reference: The true events.
        estimate: The system's, with clips and classes numbered alike.
        criteria: Its `collar` and `offset_share` are used.

    Returns:
        The hits, misses, false alarms and substitutions.

    Raises:
        SynthkitError: If either side is not a `Spans`.

    Example:
        >>> true, found = sk.metrics.Spans([0], [0], [1.0], [4.0]), sk.metrics.Spans([0], [0], [1.1], [3.0])
        >>> sk.metrics.count_events(true, found).f1
        0.0
    """
    require_type(Spans, reference=reference, estimate=estimate)
    references, estimates = _pairs_in_time(reference, estimate, criteria)
    same_class = reference.label[references] == estimate.label[estimates]
    lefts, rights = references[same_class], estimates[same_class]
    partner = _first_come(lefts, rights, len(reference), len(estimate))
    _augment(partner, np.searchsorted(lefts, np.arange(len(reference) + 1)), rights, len(estimate))
    hit = partner >= 0
    unused = np.ones(len(estimate), bool)
    unused[partner[hit]] = False
    left = ~hit[references] & unused[estimates]
    substituted = _first_come(references[left], estimates[left], len(reference), len(estimate)) >= 0
    return Counts.of(reference, estimate, hit, ~hit, false_alarms=unused, substitutions=substituted)


def _pairs_in_time(reference: Spans, estimate: Spans, criteria: Criteria) -> tuple[Integers, Integers]:
    """The rows of every pair that agrees in time, sorted by reference and then by estimate."""
    # NumPy orders complex numbers by real part first, which makes (clip, onset) one searchable key.
    keys = estimate.clip + 1j * estimate.onset
    order = np.argsort(keys, kind="stable")
    reach = criteria.collar + 1e-6
    low, high = (
        np.searchsorted(keys[order], reference.clip + 1j * (reference.onset + shift))
        for shift in (-reach, reach)
    )
    sizes = high - low
    if sizes.sum() > MAX_PAIRS:
        raise SynthkitError(
            f"{sizes.sum():,} pairs of events start within one collar of each other, and the limit is "
            f"{MAX_PAIRS:,}; remove repeated rows, or narrow the collar"
        )
    references = np.repeat(np.arange(len(reference)), sizes)
    estimates = order[np.arange(len(references)) + np.repeat(high - sizes.cumsum(), sizes)]
    agree = np.abs(reference.onset[references] - estimate.onset[estimates]) <= criteria.collar
    if criteria.offset_share is not None:
        allowed = np.maximum(criteria.collar, criteria.offset_share * reference.duration)
        agree &= np.abs(reference.offset[references] - estimate.offset[estimates]) <= allowed[references]
    references, estimates = np.divmod(np.sort((references * len(estimate) + estimates)[agree]), len(estimate))
    return references, estimates


@kernel
def _first_come(lefts: Integers, rights: Integers, left_count: int, right_count: int) -> Integers:
    """Each left's partner, or -1, after taking in turn every pair whose ends are both free."""
    partner = np.full(left_count, -1)
    taken = np.zeros(right_count, np.bool_)
    for pair in range(len(lefts)):
        if partner[lefts[pair]] < 0 and not taken[rights[pair]]:
            partner[lefts[pair]] = rights[pair]
            taken[rights[pair]] = True
    return partner


@kernel
def _augment(partner: Integers, starts: Integers, rights: Integers, right_count: int) -> None:
    """Search breadth first from each free left for a chain of swaps that ends at a free right."""
    owner = np.full(right_count, -1)
    for left in range(len(partner)):
        if partner[left] >= 0:
            owner[partner[left]] = left
    reached_from = np.full(right_count, -1)
    queue = np.empty(len(partner), np.int64)
    for root in range(len(partner)):
        if partner[root] >= 0:
            continue
        queue[0], head, tail, free = root, 0, 1, -1
        while head < tail and free < 0:
            left = queue[head]
            head += 1
            for right in rights[starts[left] : starts[left + 1]]:
                if reached_from[right] < 0:
                    reached_from[right] = left
                    if owner[right] < 0:
                        free = right
                        break
                    queue[tail] = owner[right]
                    tail += 1
        if free < 0:
            continue  # What a failed search reached can never lead to a free right, so it stays marked.
        right = free
        while right >= 0:
            left = reached_from[right]
            owner[right] = left
            partner[left], right = right, partner[left]
        for left in queue[:tail]:
            reached_from[partner[left]] = -1
