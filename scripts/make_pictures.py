"""Draw the manual's pictures, from the starter bank's synthesised sounds.

python scripts/make_pictures.py [NAME ...]

A name is that of a picture or of a transform. By default, all are drawn.
"""

import io
import sys
from pathlib import Path

import numpy as np
from manual.gallery import pictured
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from PIL import Image

import synthkit as sk
from synthkit.augment.rotation import Turning
from synthkit.banks import starter
from synthkit.datasets import frame_targets
from synthkit.report.clips import Spectrogram

IMAGES = Path(__file__).parent.parent / "docs/images"
RATE = 16000
COLOURS = {"dog_bark": "#d55e00", "siren": "#0072b2", "birdsong": "#009e73", "knock": "#cc79a7"}
GREY = "#555a66"
rcParams.update({"font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left", "axes.linewidth": 0.5})


def save(figure, name, colours):
    """A palette makes the file several times smaller."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=100, pil_kwargs={"compress_level": 0})
    path = IMAGES / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.open(drawn).convert("RGB").quantize(colours, Image.Quantize.FASTOCTREE)
    picture.putpalette([255 if value > 251 else value for value in picture.getpalette()])  # a white page
    picture.save(path, optimize=True)


def draw_spectrogram(axes, clip, peak=None):
    spectrogram = Spectrogram(clip.audio, clip.sample_rate)
    peak = spectrogram.peak if peak is None else peak
    # Coarse levels compress well.
    levels = np.round(spectrogram.levels / 4) * 4
    place = {"extent": (0, clip.duration, 0, 1), "aspect": "auto", "interpolation_stage": "data"}
    axes.imshow(levels, cmap="magma", vmin=peak - 64, vmax=peak, interpolation="nearest", **place)
    axes.set_yticks(*zip(*spectrogram.ticks, strict=True))
    axes.tick_params(bottom=False, labelbottom=False)


def draw_labels(axes, clip, classes):
    for event in clip.events:
        row, colour = classes.index(event.label), COLOURS[event.label]
        axes.barh(row, event.offset - event.onset, 0.75, event.onset, color=colour, alpha=event.weight)
        if event.weight < 1:
            middle = (event.onset + event.offset) / 2
            axes.text(middle, row, f"{event.weight:.1f}", ha="center", va="center_baseline", size=8)
    axes.set(yticks=range(len(classes)), yticklabels=classes, ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)


def scene_of(duration, events, **options):
    """Each event is a label, an onset, a length and the seed of its sound."""
    scene = sk.SceneBuilder(duration, RATE, **options).add_background(noise="pink")
    for label, onset, length, seed in events:
        sound = getattr(starter, label)(np.random.default_rng(seed))[: round(length * starter.RATE)]
        scene.add_event(0.5 * sound / abs(sound).max(), label, onset=onset, snr=22, sample_rate=starter.RATE)
    return scene


def bank_pool_scene():
    """The clip is rendered from the very recipe that the boxes describe."""
    pools = [
        {"bank": "sounds", "labels": ["dog_bark", "birdsong"], "count": 2, "snr": {"uniform": [10, 25]}},
        {"bank": "sounds", "labels": ["siren"], "count": 1, "snr": 15, "duration": 2},
    ]
    scene = {"background": {"bank": "places", "labels": ["wind"]}, "events": pools, "room": {"rt60": 0.3}}
    recipe = sk.load_recipe("demo", {"scenes": {"street": scene | {"max_polyphony": 1}}, "audio.duration": 8})
    clip = next(each for each in sk.Soundscapes(recipe, "train") if len({e.label for e in each.events}) == 3)

    figure = Figure(figsize=(10, 3.7))
    canvas = figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(0, 37))
    canvas.axis("off")

    def box(x, y, width, height, title, text, fill):
        canvas.add_patch(
            FancyBboxPatch((x, y), width, height, "round,pad=0,rounding_size=0.8", fc=fill, ec=GREY)
        )
        canvas.text(x + 1, y + height - 1, title, va="top", weight="bold")
        canvas.text(x + 1, y + height - 3.2, text, va="top", linespacing=1.4)

    def arrow(start, end):
        canvas.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "shrinkA": 0})

    for x, title, text in (
        (1, "Banks", "hold your recordings"),
        (25, "A scene", "says what to draw from them"),
        (67, "A clip", "is one random draw, with its labels"),
    ):
        canvas.text(x, 34.3, title, size=12, weight="bold")
        canvas.text(x, 32.2, text, color=GREY)
    box(
        1,
        14.2,
        18,
        13.8,
        "Bank: sounds",
        "dog_bark/*.wav\nbirdsong/*.wav\nsiren/*.wav\nknock/*.wav",
        "#fdf0e0",
    )
    box(1, 4.5, 18, 8.2, "Bank: places", "wind/*.wav\ntraffic/*.wav", "#e6f1f8")
    box(25, 1, 30, 30, "Scene: street", "", "#f5f5f7")
    box(26.5, 21.6, 27, 6.2, "Pool of events", "2 of dog_bark or birdsong, 10 to 25 dB", "#fdf0e0")
    box(26.5, 14.2, 27, 6.2, "Pool of events", "1 siren, at an SNR of 15 dB", "#fdf0e0")
    box(26.5, 6.8, 27, 6.2, "Background", "wind, for the whole clip", "#e6f1f8")
    box(26.5, 2, 27, 3.6, "Room", "", "white")
    canvas.text(33, 4.6, "reverberation of 0.3 s", va="top")
    for height in 24.7, 17.3, 9.9:
        arrow((19, height), (26.5, height))
    arrow((55, 21), (61.5, 21))
    draw_spectrogram(figure.add_axes((0.67, 0.35, 0.32, 0.48)), clip)
    draw_labels(lanes := figure.add_axes((0.67, 0.13, 0.32, 0.2)), clip, ["dog_bark", "birdsong", "siren"])
    lanes.set(xlim=(0, clip.duration), xlabel="Time (s)")
    save(figure, "bank-pool-scene", 128)


def frames_and_labels():
    classes, hop = ["siren", "birdsong"], 0.25
    clip = scene_of(3, [("siren", 0.43, 1.26, 1), ("birdsong", 1.32, 1.25, 2)]).render(seed=0)
    targets = frame_targets(clip.events, classes, clip.duration, hop)
    centres = (np.arange(len(targets)) + 0.5) * hop

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    audio, labels, matrix = figure.subplots(3, sharex=True, height_ratios=(2, 1, 1))
    draw_spectrogram(audio, clip)
    audio.set_title("Audio")
    draw_labels(labels, clip, classes)
    labels.set_title(
        "Labels: each event has an onset and an offset. The dotted lines are the centres of the frames."
    )
    labels.vlines(centres, -0.5, 1.5, "black", ":", linewidth=0.8)
    for (frame, row), value in np.ndenumerate(targets):
        fill = COLOURS[classes[row]] if value else "white"
        matrix.barh(row, hop, 1, frame * hop, color=fill, edgecolor="0.6", linewidth=0.6)
        matrix.text(
            centres[frame], row, f"{value:g}", ha="center", va="center", color="white" if value else GREY
        )
    matrix.set_title(f"Targets: a frame is 1 where an event covers its centre. The hop here is {hop} s.")
    matrix.set(yticks=[0, 1], yticklabels=classes, ylim=(1.5, -0.5), xlim=(0, 3), xlabel="Time (s)")
    save(figure, "frames-and-labels", 128)


def transform(name, settings, clip, partner):
    if "bank" in settings:
        settings = settings | {"bank": starter.starter_folder() / "ambiences/rain"}
    context = sk.augment.Context(partners=[partner])
    changed = sk.augment.TRANSFORMS[name](**settings)(clip, np.random.default_rng(0), context)
    present = {event.label for event in (*clip.events, *changed.events)}
    classes = [label for label in COLOURS if label in present]
    peak = Spectrogram(clip.audio, RATE).peak

    figure = Figure(figsize=(8, 2.6))
    margins = {"left": 0.1, "right": 0.98, "top": 0.9, "bottom": 0.1, "hspace": 0.05, "wspace": 0.11}
    grid = figure.subplots(2, 2, sharex=True, sharey="row", height_ratios=(2, 1), gridspec_kw=margins)
    for (above, below), shown, title in zip(
        grid.T, (clip, changed), ("Before", f"After {name}"), strict=True
    ):
        draw_spectrogram(above, shown, peak)
        draw_labels(below, shown, classes)
        above.set_title(title)
        below.set_xlim(0, max(clip.duration, changed.duration))
        below.xaxis.set_major_formatter("{x:g} s")
        below.locator_params("x", integer=True)
    save(figure, f"transforms/{name}", 96)


def turning(name, settings):
    """A spectrogram would not show the change, so this draws the scene from above."""
    places = {"dog_bark": 20, "siren": 100, "birdsong": -120}
    pools = [
        {"bank": "sounds", "labels": [label], "position": {"azimuth": at}} for label, at in places.items()
    ]
    events = [pool | {"count": 1, "duration": 1, "snr": 30} for pool in pools]
    scene = {"background": {"noise": "pink"}, "events": events, "max_polyphony": 1}
    clip = sk.Soundscapes(sk.load_recipe("demo", {"audio.array": "foa", "scenes": {"s": scene}}), "train")[0]
    changed = sk.augment.TRANSFORMS[name](**settings)(clip, np.random.default_rng(2))

    figure = Figure(figsize=(8, 2.9), layout="constrained")
    views = figure.subplots(1, 2, subplot_kw={"projection": "polar", "theta_offset": np.pi / 2})
    for axes, shown, title in zip(views, (clip, changed), ("Before", f"After {name}"), strict=True):
        for event in {event.label: event for event in shown.events}.values():
            w, y, _, x = shown.audio[:, round(event.onset * RATE) : round(event.offset * RATE)]
            measured, colour = np.arctan2(w @ y, w @ x), COLOURS[event.label]
            axes.plot([measured] * 2, [0, 0.8], color=colour, linewidth=2)
            axes.plot(np.radians(event.direction.azimuth), 0.8, "o", color=colour, ms=10, label=event.label)
        axes.set_thetagrids([0, 90, 180, 270], ["ahead", "left", "behind", "right"])
        axes.set(ylim=(0, 1), yticks=[], title=title)
    note = "Dots are the labels.\nLines are measured\nin the audio.\n"
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", title=note, frameon=False)
    save(figure, f"transforms/{name}", 64)


if __name__ == "__main__":
    others = {"bank-pool-scene": bank_pool_scene, "frames-and-labels": frames_and_labels}
    transforms = pictured()
    if unknown := set(sys.argv[1:]) - {*others, *transforms}:
        sys.exit(f"there is no picture called {', '.join(sorted(unknown))}")
    events = [("dog_bark", 0.2, 0.8, 3), ("siren", 1.1, 1.4, 1), ("birdsong", 2.6, 1.2, 2)]
    clip = scene_of(4, events).render(seed=0, stems=True)
    partner = scene_of(4, [("knock", 2.7, 1.1, 0)]).render(seed=1, stems=True)
    for name in sys.argv[1:] or [*others, *transforms]:
        if name in others:
            others[name]()
        elif issubclass(sk.augment.TRANSFORMS[name], Turning):
            turning(name, transforms[name])
        else:
            transform(name, transforms[name], clip, partner)
