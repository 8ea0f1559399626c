"""One clip as a matplotlib figure, or as a player in a notebook."""

import io
from functools import partial
from html import escape
from typing import TYPE_CHECKING

from synthkit.clip import Clip
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds
from synthkit.report.page import render
from synthkit.report.player import RANGE, SHADES, Player, Spectrogram, boxes_of, lanes_of, setting_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_INCHES, _ROW_INCHES, _MOST_ROW_INCHES = 2.4, 0.24, 16
_LONGEST_NAME = 32


def _require_clip(clip: object) -> None:
    if not isinstance(clip, Clip):
        raise SynthkitError(f"only a Clip can be shown, not {type(clip).__name__}")


def _png(figure: "Figure") -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def plot_clip(clip: Clip) -> "Figure":
    """Draw a clip's spectrogram above one lane of labels for each class. `Clip.plot()` calls this.

    Args:
        clip: Any clip, rendered or made from your own audio.

    Returns:
        A matplotlib figure with two axes: the spectrogram, then the lanes. pyplot does not know of it.

    Raises:
        SynthkitError: If `clip` is not a `Clip`.

    Example:
        >>> clip = sk.Clip(np.zeros(8000), 8000, [sk.Event("dog", 0.2, 0.6)])
        >>> [label.get_text() for label in clip.plot().axes[1].get_yticklabels()]
        ['dog']
    """
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.figure import Figure

    _require_clip(clip)
    picture, lanes = Spectrogram(clip.audio, clip.sample_rate), lanes_of(boxes_of(clip))
    rows = max(sum(len(lane.rows) for lane in lanes), 1)
    heights = [_PICTURE_INCHES, min(rows * _ROW_INCHES, _MOST_ROW_INCHES)]
    figure = Figure(figsize=(10, sum(heights) + 0.9), layout="constrained")
    # A notebook draws figures by itself only once pyplot is in use, and pyplot would keep each one alive.
    vars(figure)["_repr_png_"] = partial(_png, figure)
    above, below = figure.subplots(2, sharex=True, height_ratios=heights)
    above.imshow(
        picture.levels,
        cmap=LinearSegmentedColormap.from_list("synthkit", SHADES),
        vmin=picture.peak - RANGE,
        vmax=picture.peak,
        extent=(0, clip.duration, 0, 1),
        origin="upper",
        aspect="auto",
    )
    above.set_yticks([height for height, _ in picture.ticks], [text for _, text in picture.ticks])
    above.tick_params(bottom=False)
    title = ", ".join(filter(None, [clip.plan.id if clip.plan else None, clip.scene]))
    above.set_title(title, loc="left", parse_math=False)

    row, middles = 0, []
    for lane in lanes:
        middles.append(row + (len(lane.rows) - 1) / 2)
        for boxes in lane.rows:
            for box in boxes:
                event, fill = box.event, 0 if box.flaw else 0.25 + 0.75 * box.event.weight
                length = event.offset - event.onset
                below.barh(
                    row, length, 0.7, event.onset, facecolor=(lane.colour, fill), edgecolor=lane.colour
                )
            row += 1
    for onset, offset in clip.unreviewed:
        below.axvspan(onset, offset, fill=False, hatch="///", edgecolor="0.7", linewidth=0)
    below.set_yticks(middles, [lane.label[:_LONGEST_NAME] for lane in lanes], parse_math=False)
    below.set(xlim=(0, clip.duration), ylim=(rows - 0.5, -0.5), xlabel="Time (s)", axisbelow=True)
    below.grid(axis="x", color="0.9")
    below.tick_params(left=False)
    below.spines[["top", "right", "left"]].set_visible(False)
    return figure


_LONGEST: Seconds = 300
"""The audio is saved with the notebook."""


def clip_html(clip: Clip) -> str:
    """Make the player with which a notebook shows a clip.

    Args:
        clip: Any clip. Only its first 300 seconds are shown.

    Returns:
        HTML with the audio inside. It is an `<iframe>`, so that its styles and the notebook's stay apart.

    Raises:
        SynthkitError: If `clip` is not a `Clip`.

    Example:
        >>> sk.Clip(np.zeros(8000), 8000)._repr_html_().startswith("<iframe")
        True
    """
    _require_clip(clip)
    tags = [*setting_of(clip), f"{clip.sample_rate / 1000:g} kHz"]
    if clip.channels > 1:
        tags.append(f"{clip.channels} channels")
    player = Player(clip.plan.id if clip.plan else "Clip", clip, _LONGEST, tags).encode()
    # Where a notebook lets it, the page then fits the frame to itself.
    height = 300 + 22 * sum(len(lane.rows) for lane in player.groups[""])
    page = escape(render("clip.html", player=player))
    return f'<iframe title="Clip" style="width:100%;height:{height}px;border:0" srcdoc="{page}"></iframe>'
