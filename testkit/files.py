"""What a written dataset's files say about each other."""

import json
from collections import defaultdict
from hashlib import sha256
from itertools import combinations

import numpy as np
import soundfile

from synthkit import Soundscapes, generate
from synthkit.store.clip_files import write_clips
from synthkit.store.layout import Layout
from testkit.data import esc10_rows


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path.read_bytes()).hexdigest() for path in files}


def stems_against_mix(folder):
    """The largest difference between a mix and the sum of its stems, in 16-bit steps."""
    errors = []
    for path in folder.glob("audio/*/*"):
        stems = (folder / "stems" / path.parent.name / path.stem).iterdir()
        errors.append(np.abs(sum(soundfile.read(stem)[0] for stem in stems) - soundfile.read(path)[0]).max())
    return max(errors) * 32768


def differing_files(recipe, folder):
    """How many files differ between one worker and two, and between clip 100 of a run and that clip alone."""
    generate(recipe, folder / "one", jobs=1)
    generate(recipe, folder / "two", jobs=2)
    clips = Soundscapes(recipe, "train")
    for kind in ("audio", "annotations"):
        (folder / "alone" / kind / "train").mkdir(parents=True)
    list(write_clips([clips[100]], clips.recordings_in, Layout(folder / "alone"), stems=True))
    one, two, alone = (digests(folder / name) for name in ("one", "two", "alone"))
    in_run = {name: digest for name, digest in one.items() if "train_000100" in name}
    return {
        "files": len(one),
        "by_workers": len(dict(one.items() ^ two.items())),
        "files_of_clip": len(in_run),
        "alone": len(dict(in_run.items() ^ alone.items())),
    }


def leaks(folder):
    """What two splits have in common, by the JAMS files and by ESC-10's own table of recordings."""
    recording_of = {row["path"]: row["recording"] for row in esc10_rows()}
    splits_of, heard, clips = defaultdict(set), defaultdict(lambda: defaultdict(list)), 0
    for path in folder.glob("annotations/*/*.jams"):
        clips += 1
        for each in json.loads(path.read_bytes())["annotations"][0]["data"]:
            value, split = each["value"], path.parent.name
            if value["role"] == "foreground":
                splits_of[recording_of[value["source_file"]]].add(split)
            else:
                start = value["source_time"]
                heard[value["source_file"]][split] += [start, start + value["source_duration"]]
    gaps = [
        max(min(first) - max(second), min(second) - max(first))
        for times in heard.values()
        for first, second in combinations(times.values(), 2)
    ]
    return {
        "clips": clips,
        "recordings": len(splits_of),
        "shared_recordings": sum(len(splits) > 1 for splits in splits_of.values()),
        "backgrounds": len(heard),
        "least_gap": min(gaps),
    }
