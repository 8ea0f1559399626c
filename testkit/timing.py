"""Timing a call, the same way on both sides of a comparison."""

import statistics
import time
from collections.abc import Callable


def median_seconds(call: Callable[[], object], budget: float) -> float:
    """The median of as many warm calls as fit the budget in seconds. A call that alone exceeds it runs once."""
    times: list[float] = []
    while sum(times[1:]) < budget and (len(times) != 1 or times[0] < 10 * budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)
