"""The page that shows every transform before and after. make_pictures.py draws what it names."""

import json

from manual.markdown import NOTICE, escaped, link, one_line
from synthkit.augment import TRANSFORMS
from synthkit.augment.base import Combination

INTRODUCTION = f"""\
# Gallery of transforms

Each picture shows a clip before a transform, on the left, and after it, on the right. The bars under the
spectrograms are the labels. The sounds are synthesised, and the settings are stronger than you would use in
training, so that the change is easy to see. [Transforms](transforms.md) explains how to use them.
{NOTICE}
"""
SETTINGS = {
    "band_pass": {"low": 1500, "high": 4000},
    "band_stop": {"low": 500, "high": 1500},
    "clipping": {"level": -20},
    "codec": {"format": "telephone"},
    "compress": {"threshold": -30, "ratio": 10},
    "crop": {"start": 1.4, "duration": 2},
    "distance": {"metres": 500},
    "equalizer": {"db": {"uniform": [-24, 24]}},
    "gain": {"db": -15},
    "high_pass": {"cutoff": 2000},
    "high_shelf": {"frequency": 2000, "db": -20},
    "low_pass": {"cutoff": 1200},
    "low_shelf": {"frequency": 800, "db": 18},
    "microphone": {"low_cut": 400, "high_cut": 3000},
    "mixup": {"weight": 0.7},
    "noise": {"snr": 10},
    "pad": {"duration": 5.5, "before": 0.5},
    "peak": {"frequency": 2000, "db": 20, "q": 3},
    "pitch_shift": {"semitones": 7},
    "recorded_noise": {"bank": "places", "snr": 5},
    "reverb": {"rt60": 1.2},
    "rotate": {"degrees": 60},
    "shift": {"seconds": 1},
    "silence": {"start": 1.6, "duration": 0.4},
    "speed": {"factor": 1.4},
    "splice": {"start": 2.4, "duration": 1.6},
    "time_stretch": {"factor": 1.3},
}
"""A transform that is not listed is shown with its defaults."""
OF_OTHER_LIBRARIES = ("audiomentations", "pedalboard")


def pictured():
    """The transforms that change the audio themselves, each with the settings of its picture."""
    return {
        name: SETTINGS.get(name, {})
        for name, kind in sorted(TRANSFORMS.items())
        if not issubclass(kind, Combination) and name not in OF_OTHER_LIBRARIES
    }


def page():
    shown = pictured()
    others = [link(f"`{name}`", page="reference.md") for name in sorted(TRANSFORMS) if name not in shown]
    yield INTRODUCTION
    yield f"These have no picture, because they only run other transforms or effects: {', '.join(others)}.\n"
    for name, settings in shown.items():
        step = f"{name}: {json.dumps(settings)}".replace('"', "") if settings else name
        summary = escaped(one_line(TRANSFORMS[name].__doc__.partition("\n\n")[0]))
        yield f"## `{name}`\n"
        yield f"{summary} The picture shows `{step}`. See {link('all its settings', name, 'reference.md')}.\n"
        yield f"![A clip and its labels before and after {name}](images/transforms/{name}.png)\n"
