"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    title: str, total: float, shown: bool = True, done: int = 0
) -> Iterator[Callable[[float], None]]:
    """Show a bar on stderr, and give the function that advances it."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), disable=not shown, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)
