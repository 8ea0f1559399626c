"""Whether labels and levels are true to the stems."""

from collections import Counter

import numpy as np
import pyloudnorm

from synthkit import Soundscapes

from .workshop import WARPED, bank, foreground, hiss, rendered, runs, tone


def lufs(audio, rate):
    """By pyloudnorm, of audio shaped (channels, samples) that is repeated to 0.5 s if shorter."""
    return pyloudnorm.Meter(rate).integrated_loudness(np.tile(audio, -(-rate // (2 * audio.shape[1]))).T)


def snr_errors(clip):
    """For each event, decibels by which its stem misses the drawn SNR."""
    rate = clip.sample_rate
    background = lufs(sum(stem.audio.astype(float) for stem in clip.stems if stem.role == "background"), rate)
    return [
        lufs(audio[:, : round(event.duration * rate)], rate) - background - event.level
        for event, audio, _ in foreground(clip)
    ]


def hard_snr(folder, rate, clips):
    """The worst error of SNR for 20 ms events and for sources near -120 dB, in a room and over two layers."""
    sounds = {
        "blip": tone(1000, 0.02, rate),
        "tick": hiss(0.02, rate),
        "faint": 1e-5 * hiss(1.5, rate, 1),
        "faint_hum": 1e-5 * tone(120, 0.7, rate),
        "dying": hiss(3, rate, 2) * np.geomspace(1, 1e-3, 3 * rate),
    }
    scene = {
        "background": [{"noise": "pink", "loudness": -52}, {"noise": "brown", "loudness": -50}],
        "events": WARPED | {"count": 4, "snr": {"uniform": [-10, 30]}},
        "room": {"rt60": 0.3},
    }
    made = rendered(bank(folder, rate, sounds), scene, rate=rate, duration=5, clips=clips)
    return max(abs(error) for clip in made for error in snr_errors(clip))


def street(recipe, rate, clips, **scene):
    """The ESC-10 recipe's clips. As in URBAN-SED, onsets are asked for over the whole clip."""
    overrides = {
        "audio.sample_rate": rate,
        "splits": {"train": clips},
        "scenes.street.events.0.onset": {"uniform": [0, 10]},
    }
    overrides |= {f"scenes.street.{key}": value for key, value in scene.items()}
    return Soundscapes(recipe.with_overrides(overrides), "train", stems=True)


def label_truth(clips):
    total, shares = Counter(), []
    for clip in clips:
        rate = clip.sample_rate
        hop = rate // 100
        for event, (audio,), labels in foreground(clip):
            power = np.pad(audio**2, (0, -len(audio) % hop)).reshape(-1, hop).sum(axis=1)
            silences = [run / 100 for run in runs(power < power.max() * 10**-4.5) if run[1] - run[0] >= 25]
            inside = np.zeros(len(audio), bool)
            for label in labels:
                onset, offset = label.onset - event.onset, label.offset - event.onset
                total["labels"] += 1
                total["labelled"] += offset - onset
                total["silent"] += sum(
                    max(min(offset, end) - max(onset, start), 0) for start, end in silences
                )
                total["on_zeros"] += not audio[round(onset * rate) : round(offset * rate)].any()
                inside[max(round((onset - 0.02) * rate), 0) : round((offset + 0.02) * rate)] = True
            shares.append(np.sum(audio[inside] ** 2) / np.sum(audio**2))
            total["at_end"] += event.onset + event.duration > clip.duration - 0.01
            total["at_end_by_chance"] += 0.01 / (clip.duration - event.duration)
    return {
        "events": len(shares),
        "labels": total["labels"],
        "silence": total["silent"] / total["labelled"],
        "energy_inside": np.mean(shares),
        "on_zeros": total["on_zeros"],
        "at_end": total["at_end"] / len(shares),
        "at_end_by_chance": total["at_end_by_chance"] / len(shares),
    }
