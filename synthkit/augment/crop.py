from synthkit.augment.base import Context, register
from synthkit.augment.spans import OnSpan
from synthkit.augment.timeline import window
from synthkit.clip import Clip
from synthkit.errors import SynthkitError
from synthkit.plan import Drawn, Seconds


@register
class Crop(OnSpan):
    """Keep a span of the clip. An event that is cut keeps its remaining part. A shorter clip stays whole."""

    @property
    def sets_duration(self) -> bool:
        return True

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        kept = float(min(duration, drawn["duration"]))
        if self.start is None or self.start.mass(0, duration - kept):
            return kept
        return min(kept, max(duration - self.start.at(0), 0.0))

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        start, end = self.span(clip, drawn)
        if start == end:
            raise SynthkitError(f"crop: `start` is never before the end of a clip of {clip.duration:g} s")
        return window(clip, start, end - start)
