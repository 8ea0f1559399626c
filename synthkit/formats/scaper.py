"""The parser of JAMS files from Scaper 0.1 to 1.6.5. A key that a file lacks has Scaper's default."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from synthkit.errors import SynthkitError
from synthkit.plan import Seconds
from synthkit.runtime.files import taking_apart

_NAMESPACES = ("scaper", "sound_event")
"""The second is Scaper 0.1's."""
_LONGEST: Seconds = 24 * 3600
_Time = Annotated[float, Field(ge=0, le=_LONGEST)]
_Length = Annotated[float, Field(gt=0, le=_LONGEST)]
_Level = Annotated[float, Field(ge=-200, le=200)]


class _Lenient(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ScaperSound(_Lenient):
    """An observation. `time` and `duration` are those after any trim, and the other times those before."""

    role: Literal["foreground", "background"]
    label: str
    time: Seconds
    duration: Seconds
    source_file: str
    source_time: _Time = 0.0
    event_time: _Time
    event_duration: _Length
    """Before stretch."""
    snr: _Level = 0.0
    pitch_shift: Annotated[float, Field(ge=-36, le=36)] | None = None
    time_stretch: Annotated[float, Field(ge=0.1, le=10)] | None = None


class Trim(_Lenient):
    slice_start: _Time
    slice_end: _Length


class ScaperScene(_Lenient):
    placed: list[ScaperSound]
    trims: list[Trim]
    duration: _Length
    """Before any trim."""
    sr: Annotated[int, Field(ge=4000, le=384_000)] = 44100
    n_channels: Annotated[int, Field(ge=1, le=64)] = 1
    ref_db: _Level
    ref_db_change: float = 0.0
    fade_in_len: _Time = 0.01
    fade_out_len: _Time = 0.01
    reverb: Annotated[float, Field(ge=0, le=1)] | None = None
    fix_clipping: bool = False
    peak_normalization: bool = False
    peak_normalization_scale_factor: Annotated[float, Field(gt=0, le=1e10)] | None = None
    fg_path: str = ""
    bg_path: str = ""
    polyphony_max: int | None = None
    txt_path: str = ""
    isolated_events_audio_path: tuple[str, ...] = ()

    @property
    def kept(self) -> tuple[Seconds, Seconds]:
        """The span that is left after the trims, each of which counts from the one before."""
        start, end = 0.0, self.duration
        for trim in self.trims:
            start, end = start + trim.slice_start, min(start + trim.slice_end, end)
        return start, end

    @model_validator(mode="after")
    def _leaves_audio(self) -> Self:
        if (self.kept[1] - self.kept[0]) * self.sr < 1:
            raise ValueError("its duration and trims leave no audio")
        return self

    def of(self, role: str) -> list[ScaperSound]:
        return [each for each in self.placed if each.role == role]

    def places(self, each: ScaperSound, jams: Path, roots: Sequence[Path]) -> Iterator[Path]:
        """Where a source may be: under the roots of its moved bank if there are any, and else as written."""
        file = _portable(each.source_file)
        old_root = _portable(self.fg_path if each.role == "foreground" else self.bg_path)
        for root in roots:
            yield root / file.parent.name / file.name
            if file.is_relative_to(old_root):
                yield root / file.relative_to(old_root)
        if not roots:
            yield from (Path(file), jams.parent / file)


def _portable(path: str) -> PurePosixPath:
    return PurePosixPath(path.replace("\\", "/"))


def scaper_layer(document: Any) -> Any:
    """The annotation that lists the placed sounds, or None."""
    return next((layer for layer in document["annotations"] if layer["namespace"] in _NAMESPACES), None)


def scaper_sounds(layer: Any) -> list[dict[str, Any]]:
    """Each observation's value, with its time and duration."""
    return [each["value"] | {"time": each["time"], "duration": each["duration"]} for each in layer["data"]]


def scaper_scene(path: Path, document: Any) -> ScaperScene:
    with taking_apart(path, "a JAMS file from Scaper"):
        if not (layer := scaper_layer(document)):
            raise SynthkitError(
                f"{path}: has no `scaper` annotation, so it does not say how to make the audio"
            )
        settings = {key: value for key, value in layer["sandbox"]["scaper"].items() if value is not None}
        placed, trims = scaper_sounds(layer), layer["sandbox"].get("slice", [])
        duration = settings.get("original_duration", settings.get("duration", layer.get("duration")))
        if trims and "original_duration" not in settings:
            # A trim overwrote the duration, but a background still lasts as long as the whole did.
            ends = (each["event_duration"] for each in placed if each["role"] == "background")
            duration = max(ends, default=trims[0]["slice_end"])
    try:
        return ScaperScene.model_validate(settings | {"placed": placed, "trims": trims, "duration": duration})
    except ValidationError as error:
        problem = error.errors()[0]
        place = [str(part) for part in problem["loc"]]
        if len(place) > 1 and place[0] == "placed":
            place[:2] = [f"observation {int(place[1]) + 1}"]
        cause = problem["msg"].removeprefix("Value error, ")
        raise SynthkitError(": ".join((str(path), *place, cause))) from None
