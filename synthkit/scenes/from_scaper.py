"""A Scaper scene as a plan for our renderer, and what Scaper does to the mix afterwards.

Scaper cuts a source at its own rate, sets levels before it fades, and gates loudness at the source's own
scale. So the excerpts are cut, shifted and stretched here, and the plan gives each event Scaper's own gain,
and each background the loudness that it has in Scaper's mix.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from synthkit.augment import Context
from synthkit.augment.stems import scaled
from synthkit.augment.timeline import window
from synthkit.clip import Audio, Clip, to_gain, to_samples
from synthkit.dsp.activity import Envelope
from synthkit.dsp.convolve import Response
from synthkit.dsp.loudness import Meter
from synthkit.dsp.mix import peak
from synthkit.dsp.stretch import pitch_ratio, warp
from synthkit.formats.audio import UnusableAudioError, fitted, open_audio, read_frames, resampled
from synthkit.formats.scaper import ScaperScene, ScaperSound
from synthkit.plan import BackgroundPlan, Decibels, EventPlan, Plan, Seconds, SourceRef
from synthkit.recipe import Recipe
from synthkit.rooms.freeverb import freeverb_tails
from synthkit.scenes.render import KeptStems, Renderer

_QUIETEST: Decibels = -70
"""Scaper takes anything quieter to be this loud."""
_DEFAULTS = Recipe()


@dataclass(frozen=True)
class _Excerpt:
    audio: Audio

    def read(self, start: Seconds, samples: int, sample_rate: int, channels: int = 1) -> Audio:
        return fitted(self.audio, samples)

    def powers(self, start: Seconds, duration: Seconds) -> Envelope:
        """None, so that whatever is left of a sound stays, as it does in Scaper."""
        return np.zeros(0)


class Excerpts(dict[SourceRef, _Excerpt]):
    def source(self, ref: SourceRef) -> _Excerpt:
        return self[ref]


def _plan_of(scene: ScaperScene, files: Sequence[Path]) -> tuple[Plan, Excerpts]:
    """`files` has the source of each placed sound. Events whose excerpt is silent count as unplaced."""
    rate, samples = scene.sr, int(scene.duration * scene.sr)
    fades = int(scene.fade_in_len * rate), int(scene.fade_out_len * rate)
    excerpts, layers, events = Excerpts(), [], []
    for number, (each, path) in enumerate(zip(scene.placed, files, strict=True)):
        audio = _excerpt(scene, each, path)
        if not math.isfinite(highest := peak(audio)):
            raise UnusableAudioError(path, "holds NaN or infinite samples")
        if not highest:
            continue
        ref = SourceRef(f"{each.role}{number}", str(path))
        if each.role == "background":
            level = _background_level(audio, samples, scene.ref_db, rate)
            layers.append(BackgroundPlan(each.label, level, None, ref, each.source_time, samples / rate))
        elif (start := int(each.event_time * rate)) < samples:
            pitch, stretch = each.pitch_shift or 0.0, each.time_stretch or 1.0
            if pitch or stretch != 1:
                audio = warp(audio, rate, stretch, pitch_ratio(pitch))[0]
            length = audio.shape[1]
            event = EventPlan(
                each.label,
                ref,
                each.source_time,
                source_duration=length / rate,
                onset=start / rate,
                duration=length / rate,
                level=_gain(Meter(audio, rate), scene.ref_db + each.snr),
                level_by="gain",
                fade_in=fades[0] / rate,
                fade_out=fades[1] / rate,
                labelling="extent",
            )
            events.append(event)
        excerpts[ref] = _Excerpt(audio)
    events.sort(key=lambda event: event.onset)
    unplaced = sum(each.role == "foreground" for each in scene.placed) - len(events)
    form = (rate, scene.n_channels, samples / rate)
    return Plan("scaper", 0, 0, "", *form, tuple(layers), tuple(events), unplaced=unplaced), excerpts


def _excerpt(scene: ScaperScene, each: ScaperSound, path: Path) -> Audio:
    with open_audio(path) as file:
        rate, frames = file.samplerate, file.frames
        start, stop = int(each.source_time * rate), int((each.source_time + each.event_duration) * rate)
        if start >= frames:
            raise UnusableAudioError(path, f"ends before {each.source_time:g} s, where its excerpt starts")
        audio = read_frames(file, start, min(stop, frames))
    if not audio.size:
        return audio
    if each.role == "background" and frames / rate <= scene.duration:
        # A short background repeats with no crossfade.
        audio = np.tile(audio, int(scene.duration // (frames / rate) + 1))[:, :stop]
    if len(audio) != scene.n_channels:
        audio = audio.mean(axis=0, keepdims=True).repeat(scene.n_channels, axis=0)
    return np.ascontiguousarray(resampled(audio, rate, scene.sr))


def _gain(excerpt: Meter, target: Decibels) -> Decibels:
    return target - max(excerpt.loudness(), _QUIETEST)


def _background_level(audio: Audio, samples: int, target: Decibels, rate: int) -> Decibels:
    """The loudness of what the clip holds of it, under the gain that Scaper finds from all of it."""
    whole = Meter(audio, rate)
    held = whole if audio.shape[1] == samples else Meter(fitted(audio, samples), rate)
    level = held.loudness(to_gain(_gain(whole, target)))
    return level if math.isfinite(level) else target


def scaper_clip(scene: ScaperScene, files: Sequence[Path], stems: KeptStems = "none") -> Clip:
    """The audio as Scaper leaves it, so perhaps past full scale. Stems are without reverb, as Scaper's are."""
    plan, excerpts = _plan_of(scene, files)
    clip = Renderer(_DEFAULTS, excerpts, Context()).render(plan, stems, may_clip=True)
    highest = peak(clip.audio)
    if scene.trims and scene.peak_normalization_scale_factor:
        # The peak may have been in an event that the trim removed from the file.
        clip = scaled(clip, scene.peak_normalization_scale_factor)
    elif highest and (scene.peak_normalization or (scene.fix_clipping and highest > 1)):
        clip = scaled(clip, 1 / highest)
    if scene.reverb is not None:
        dry = clip.audio.clip(-1, 1) if peak(clip.audio) > 1 else clip.audio
        wet = _reverb(scene.reverb, scene.sr, min(clip.channels, 3)).convolve(
            dry.mean(axis=0, keepdims=True) if clip.channels == 2 else dry, clip.samples
        )
        clip = clip.changed(audio=np.add(wet, dry, out=wet))
    start, end = (to_samples(time, scene.sr) for time in scene.kept)
    return window(clip, start, max(min(end, clip.samples) - start, 1))


@lru_cache(maxsize=8)
def _reverb(reverberance: float, sample_rate: int, channels: int) -> Response:
    """In stereo, each side has a tank of its own."""
    tails = freeverb_tails(reverberance, sample_rate)
    return Response(
        tails if channels == 2 else tails.mean(axis=0, keepdims=True) if channels == 1 else tails[:1]
    )
