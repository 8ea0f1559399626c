"""The scenes and the training that `init` writes."""

import math
from typing import Any

from synthkit.datasets.init.fitting import ULTRASONIC_RATE, USUAL_FRAME, USUAL_RATE, Fit, rounded
from synthkit.datasets.init.writing import YamlBlock

GENERATED_BANKS = {name: {"starter": name} for name in ("distractors", "textures")}
_DISTRACTOR_CENTRE = 1500
"""Hz. Their pitches lie around this, and are moved only for classes that are over two octaves away."""


def _between(low: float, high: float) -> dict[str, list[float]]:
    return {"uniform": [low, high]}


def _up_to(least: int, most: int) -> dict[str, list[int]]:
    return {"integers": [least, most]}


def _layers(bank: str | None) -> list[dict[str, Any]]:
    """Recordings, if there are any, then generated textures and noise. Each is sometimes the loudest."""
    recorded = [{"bank": bank, "fill": "noise", "loudness": _between(-60, -45)}] if bank else []
    textures = {"bank": "textures", "fill": "noise", "loudness": _between(-68, -45)}
    return [*recorded, {"noise": "varied", "loudness": _between(-70 if bank else -60, -45)}, textures]


def _varied(fit: Fit) -> dict[str, Any]:
    return {"pitch": _between(-fit.pitch, fit.pitch), "stretch": _between(1 - fit.stretch, 1 + fit.stretch)}


def _distractors(fit: Fit, most: int, loudest: float = 15) -> YamlBlock:
    octaves = math.log2(fit.centre / _DISTRACTOR_CENTRE)
    shift = round(math.copysign(min(max(abs(octaves) - 2, 0), 2.5), octaves) * 12)
    pool = YamlBlock(bank="distractors", labelled=False, count=_up_to(0, most), snr=_between(-5, loudest))
    return YamlBlock(
        pool | _by_rms(fit),
        pitch=_between(shift - 5, shift + 5),
        duration=_between(rounded(fit.clip / 20), fit.clip),
    )


def _by_rms(fit: Fit) -> dict[str, str]:
    return {"snr_by": "rms"} if fit.rate > ULTRASONIC_RATE else {}


def scenes_of_files(fit: Fit, places: str | None, labels: list[str] | None, long: bool) -> YamlBlock:
    """For a bank of whole files. `long` ones give excerpts, and `labels` narrows the classes."""
    pool = YamlBlock(bank="sounds", count=_up_to(1, fit.count), snr=_between(*fit.snr), **_by_rms(fit))
    pool["isolate"] = True
    if long:
        pool["duration"] = _between(rounded(fit.clip / 10), rounded(fit.clip / 2))
    pool.update(_varied(fit) | ({"labels": labels} if labels else {}))
    scene = YamlBlock(background=_layers(places), events=[pool, _distractors(fit, 3, fit.snr[1])], empty=0.15)
    return YamlBlock(anywhere=YamlBlock(scene, max_polyphony=5))


def scenes_of_recordings(fit: Fit, places: str | None, labels: list[str] | None, decoys: bool) -> YamlBlock:
    """Single events give new orders and levels, phrases keep the timing, and windows keep everything."""
    chosen = {"labels": labels} if labels else {}
    shape = {
        "isolate": True,
        "snr": _between(*fit.snr),
        "snr_by": "band",
        **_varied(fit),
        "fade": rounded(fit.frame / 4),
    }
    coloured = {"steps": [{"equalizer": {"db": _between(-9, 9), "span": [fit.rate // 256, fit.rate // 2]}}]}
    apart = {"same_class_gap": rounded(2 * fit.frame)} if fit.turn_gap is None else {"min_gap": fit.turn_gap}
    events = YamlBlock(bank="sounds", **chosen, count=_up_to(1, fit.count), **shape, **coloured, **apart)
    phrases = YamlBlock(bank="sounds", unit="phrase", **chosen, count=_up_to(1, 2), **shape, **apart)
    phrases["duration"] = _between(rounded(fit.clip / 4), fit.clip)
    windows = YamlBlock(
        bank="sounds", unit="window", **chosen, count=_up_to(1, 2) if fit.turn_gap is None else 1
    )
    band = {"snr_band": [fit.low, fit.rate // 2]} if fit.low else {}
    windows.update(snr=_between(0, 20), snr_by="rms", **band, **_varied(fit), fade=rounded(fit.clip / 100))
    others = [_distractors(fit, 2)]
    pasted = [YamlBlock(bank="sounds", decoys=True, count=_up_to(0, 2), **shape, **coloured)] * decoys
    background = _layers(places)
    return YamlBlock(
        single_events=YamlBlock(background=background, events=[events, *pasted, *others], empty=0.1),
        phrases=YamlBlock(background=background, events=[phrases, *others], empty=0.1),
        windows=YamlBlock(background=background, events=[windows, *others]),
    )


def features(fit: Fit, recipe_rate: int) -> dict[str, Any]:
    """Only what differs from the default model's."""
    own: dict[str, Any] = {}
    if fit.rate != (recipe_rate if recipe_rate > ULTRASONIC_RATE else min(recipe_rate, USUAL_RATE)):
        own["sample_rate"] = fit.rate
    if (fit.frame, fit.window) != (USUAL_FRAME, 0.046):
        own |= {"hop": fit.frame / 4, "window": fit.window}
    return own | ({"low": fit.low} if fit.low else {})
