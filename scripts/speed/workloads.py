"""The datasets that generation is timed on, as changes to `esc10-sed`, and Scaper's making of the same."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import synthkit as sk
from speed.bench import Bench, Timer, fresh_ranges
from speed.figures import FLAC_OR_COLD, HEADLINE, OTHER_GENERATION, Target
from testkit.data import real_data
from testkit.peer_tools import scaper_job, scaper_request

SCENE, POOL = "scenes.street", "scenes.street.events.0"
NO_ROOM = {f"{SCENE}.room": None}
SCAPER = "Scaper, quick"


@dataclass(frozen=True)
class Workload:
    title: str
    clips: int
    changes: dict[str, Any] = field(default_factory=dict)
    banks: dict[str, str] = field(default_factory=dict)
    """Folders of the real recordings, by the name of their bank."""
    target: Target = OTHER_GENERATION

    def recipe(self, bench: Bench, clips: int | None = None) -> sk.Recipe:
        banks = {
            f"banks.{name}": {"path": str(real_data(folder)), "split": "shared"}
            for name, folder in self.banks.items()
        }
        return bench.recipe({"splits": {"train": clips or self.clips}} | banks | self.changes)

    def written(self, bench: Bench, clips: int) -> float:
        """The seconds of `sk.generate`."""
        recipe = self.recipe(bench, clips)
        return bench.seconds_writing(lambda out: sk.generate(recipe, out, jobs=1))


WORKLOADS = {
    "esc10-sed": Workload("`esc10-sed`", 10_000, target=HEADLINE),
    "short-events": Workload(
        "Short events at 8 kHz", 10_000, {"audio.sample_rate": 8000} | NO_ROOM, {"sounds": "short_events"}
    ),
    "backgrounds": Workload(
        "30 s over recorded backgrounds",
        1500,
        {
            "audio": {"sample_rate": 22050, "duration": 30},
            f"{SCENE}.background": {
                "bank": "places",
                "labels": ["beach", "construction", "farm", "forest", "night"],
                "loudness": -45,
            },
            f"{POOL}.count": {"integers": [1, 15]},
            f"{POOL}.snr": {"uniform": [-15, 15]},
        }
        | NO_ROOM,
        {"places": "backgrounds"},
    ),
    "stereo-rooms": Workload(
        "48 kHz stereo in measured rooms",
        1500,
        {"audio.sample_rate": 48000, "audio.channels": 2, f"{SCENE}.room": {"bank": "rooms"}},
        {"rooms": "rirs"},
    ),
    # Scaper holds each event at the clip's whole length, so it already needs 3 GB for these.
    "long-clips": Workload(
        "10 minutes at 16 kHz",
        100,
        {"audio": {"sample_rate": 16000, "duration": 600}, f"{POOL}.count": 30} | NO_ROOM,
    ),
    # Scaper's reverb would be on the mix alone, and not on its stems.
    "stems": Workload("With stems", 1500, {"output.stems": True} | NO_ROOM),
    "flac": Workload("As FLAC", 2000, {"output.format": "flac"}, target=FLAC_OR_COLD),
}


def scaper_timer(bench: Bench, recipe: sk.Recipe, to_disk: bool = True, turns: int = 1) -> Timer:
    """Seconds a clip. Copying the sources for Scaper also fills our own cache.

    A turn has one clip with each number of events, so that a few clips stand for many.
    """
    job = scaper_job(recipe, "train", Path(tempfile.mkdtemp(dir=bench.folder))) | {"every_count": True}
    batches = fresh_ranges(int(job["count"][1] - job["count"][0] + 1) * turns)

    def timer() -> float:
        with bench.scratch() as out:
            request = scaper_request(job, next(batches), out if to_disk else None)
            return bench.peer("scaper_peer.py").ask(request)["seconds_per_clip"]

    return timer
