"""Checking a recipe for the whole main job: its dataset, and then its training."""

from synthkit.datasets.check import Report
from synthkit.datasets.check import check as check_dataset
from synthkit.errors import SynthkitError
from synthkit.recipe import RecipeLike, load_recipe


def check(recipe: RecipeLike, *, jobs: int | None = None, progress: bool = False) -> Report:
    """Find a recipe's mistakes, list its banks and forecast its dataset. Only the cache is changed.

    It then takes the steps with which `run` begins. It works without the `train` extra, whose absence is one
    of the causes that `Report.run_refusal` can give.

    The forecast plans up to 1,000 clips of each split, for class balance and polyphony. It renders up to about 60
    of them, for erased events, disk space and time. Events are counted before any step mixes clips. The time is
    approximate, and does not include decoding the sources on a first run.

    Each warning has one of these values as its `kind`:

    - `bandwidth`: a class's spectrum ends well below those of other classes, as telephone speech does, even after
      resampling. Up to 12 sources of each class are measured.
    - `event_and_background`: a class, by name or by audio, is also a background, where it has no label.
    - `ambience`: under a quarter of a class's audio is labelled, because the rest is taken for ambience, and the
      class has under five files or some steady ones. For a steady sound, set `labels.per_class.NAME.ambience:
      labelled`.
    - `shared`: the splits share a bank.
    - `few_recordings`: a split has only one recording of a class.
    - `borrowed`: the automatic split moved a recording to a split that lacked its class. New files could move it
      back.
    - `left_out`: files are left out because their recording is also in another split.
    - `unreviewed`: some audio gives no backgrounds or decoys, because it may hold targets with no label.
    - `unread`: a recording's only label file is in a format that is not read.
    - `spellings`: two labels differ only in capitals or spaces.
    - `overlapped`: regions are skipped because other annotations overlap them, or files because they have several
      labels.
    - `channels`: room responses are left out because they have too few channels.
    - `unused_times`: columns such as `start` and `end` are not read as regions.
    - `unused_bank`: nothing draws from a bank.
    - `imbalance`: a class has under a tenth as many events as the most common class.
    - `unplaced`: over 5% of the events will not fit.
    - `erased`: over 5% of a class's events are erased by pitch shift, the sample rate or a step.
    - `recordings`: training would refuse the `recordings` section.

    Args:
        recipe: A recipe, its file, a built-in recipe's name, or a mapping.
        jobs: The number of workers. By default, all available cores.
        progress: Whether to show progress bars on standard error.

    Returns:
        The errors for which `generate` would refuse the recipe, why `run` would, the warnings, what each bank
        holds, and the forecast.

    Raises:
        SynthkitError: If the recipe cannot be loaded. Other mistakes are listed in the report.

    Example:
        >>> report = sk.check({"extends": "demo", "splits": {"train": 2, "validate": 1, "test": 1}}, jobs=1)
        >>> report.errors, report.forecast.splits["train"].clips
        ([], 2)
    """
    recipe = load_recipe(recipe)
    report = check_dataset(recipe, jobs=jobs, progress=progress)
    if not (report.errors or report.run_refusal):
        try:
            from synthkit.experiments.run import plan_run

            plan_run(recipe)
        except SynthkitError as error:
            report.run_refusal = str(error)
    return report
