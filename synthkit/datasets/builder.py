"""One scene from Python calls. The calls write a recipe, so they are planned and rendered as any recipe is."""

import hashlib
import os
import secrets
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import ArrayLike
from pydantic import ValidationError

from synthkit.banks.cache import cached_file
from synthkit.banks.catalog import Catalog
from synthkit.banks.index import BankIndex
from synthkit.banks.listing import audio_files
from synthkit.banks.scan import file_stamp
from synthkit.banks.settings import BankSettings
from synthkit.clip import Clip
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.datasets.targets import check_whole_numbers
from synthkit.distributions.base import DistributionLike
from synthkit.errors import SettingError, SynthkitError, unknown
from synthkit.formats.audio import encoded_audio, write_audio
from synthkit.recipe import Recipe
from synthkit.recipe.scenes import Layer, Pool
from synthkit.runtime.files import checked_path, write_whole
from synthkit.runtime.output import check_output_files, remove_own
from synthkit.settings import Settings, described
from synthkit.store.clip_files import label_files, write_stems
from synthkit.store.layout import STEM_NAME, Layout

Sound = str | os.PathLike[str] | Clip | ArrayLike
Value = DistributionLike | tuple[Any, ...] | None


_SPLIT, _SCENE = "train", "scene"
_CLIPS = 10**9
"""The most that a split can have. A seed is the index of a clip."""
_KEPT_CATALOGS = 4
_SCAPER: dict[str, Callable[..., Any]] = {
    "const": lambda value: value,
    "choose": lambda values: {"choice": list(values)},
    "choose_weighted": lambda values, weights: {"choice": dict(zip(values, weights, strict=True))},
    "uniform": lambda low, high: {"uniform": (low, high)},
    "normal": lambda mean, std: {"normal": {"mean": mean, "std": std}},
    "truncnorm": lambda mean, std, low, high: {"normal": {"mean": mean, "std": std, "min": low, "max": high}},
}


class SceneBuilder:
    """A scene that is described one sound at a time, as with Scaper, and rendered as often as you like.

    A sound is a file, a folder to draw from, an array, or a `Clip`. A value is a number, a range `(low, high)`, a
    distribution as a recipe writes it, or one of Scaper's tuples such as `("normal", 10, 3)`.

    An array is stored as a file in the cache. The scene writes that file again if a full cache has removed it, but
    a plan or a recipe that names the file works only while it is there.

    Args:
        duration: Seconds in each clip.
        sample_rate: In hertz. Sounds are converted to it.
        channels: Without a room, events are the same in every channel.
        labels: A recipe's `labels` section. With `{"mode": "extent"}`, whole excerpts are labelled, as in Scaper.
        room: A scene's `room`, such as `{"rt60": 0.3}`, or a measured response as a sound.
        **scene: Any other key of a recipe's scene, such as `max_polyphony`.

    Raises:
        SynthkitError: If a setting is wrong.

    Example:
        >>> scene = sk.SceneBuilder(duration=4, sample_rate=8000).add_background(noise="pink")
        >>> beep = np.sin(np.arange(8000) / 2)
        >>> scene.add_event(beep, label="beep", duration=0.5, onset=3, snr=(6, 20)).render(seed=0).events
        [Event(label='beep', onset=3.0, offset=3.5, weight=1.0)]
    """

    def __init__(
        self,
        duration: Value = 10,
        sample_rate: int = 44100,
        channels: int = 1,
        *,
        labels: Mapping[str, Any] | None = None,
        room: Mapping[str, Any] | Sound | None = None,
        **scene: Any,
    ) -> None:
        audio = _values(duration=duration, sample_rate=sample_rate, channels=channels)
        self._sections, self._scene = _values(audio=audio, labels=labels), _values(**scene)
        self._banks: dict[tuple[Path, str | None], tuple[str, dict[str, Any]]] = {}
        self._listings: dict[Path, _Listing] = {}
        self._arrays: dict[Path, bytes] = {}
        self._layers: list[dict[str, Any]] = []
        self._pools: list[dict[str, Any]] = []
        self._clips: dict[bool, Soundscapes] = {}
        self.sample_rate = sample_rate
        if room is not None:
            is_settings = isinstance(room, Mapping | Settings)
            self._scene["room"] = room if is_settings else self._selection(room, None, None, "room")
        self._recipe(1, [{"noise": "pink"}])  # so that a mistake shows here

    def add_background(
        self,
        sound: Sound | None = None,
        *,
        label: str | Sequence[str] | None = None,
        source_time: Value = None,
        loudness: Value = None,
        sample_rate: int | None = None,
        **layer: Any,
    ) -> Self:
        """Add a layer of background. A sound that is shorter than the clip is looped.

        Args:
            sound: The recording. Leave it out for generated noise, and give `noise="pink"` or another colour.
            label: The labels of a folder to draw from. By default all.
            source_time: Seconds into the sound at which to start. By default anywhere.
            loudness: LUFS; by default -50. An event's SNR counts from the sum of the layers.
            sample_rate: Of an array, in hertz. By default the scene's.
            **layer: Any other key of a recipe's background.

        Returns:
            The scene itself.

        Raises:
            SynthkitError: If the sound does not exist, or a value is wrong.
        """
        chosen = {} if sound is None else self._selection(sound, label, sample_rate, "background")
        settings = _values(source_time=source_time, loudness=loudness, **layer)
        self._layers.append(_checked("add_background", Layer, chosen | settings))
        self._clips.clear()
        return self

    def add_event(
        self,
        sound: Sound,
        label: str | Sequence[str] | None = None,
        *,
        source_time: Value = None,
        duration: Value = None,
        onset: Value = None,
        snr: Value = None,
        pitch: Value = None,
        stretch: Value = None,
        sample_rate: int | None = None,
        **pool: Any,
    ) -> Self:
        """Add an event. Its values are drawn each time that the scene is rendered.

        Args:
            sound: The recording, or a folder of them with a folder for each label.
            label: Its class; by default the name of the file's folder. In a folder that has several labels, this
                chooses among them.
            source_time: Seconds into the sound at which the excerpt starts. By default anywhere that holds sound.
            duration: Seconds of the sound, before stretch. By default as much of it as fits.
            onset: Seconds into the clip, truncated to where the event fits. By default anywhere.
            snr: Decibels above the background; by default from 6 to 30. With no background, give `loudness`.
            pitch: Semitones.
            stretch: A factor of length, so above 1 is longer.
            sample_rate: Of an array, in hertz. By default the scene's.
            **pool: Any other key of a recipe's pool, such as `count`, `fade`, `steps` or `labelled`.

        Returns:
            The scene itself.

        Raises:
            SynthkitError: If the sound does not exist, or a value is wrong.
        """
        unnamed = "distractor" if pool.get("labelled") is False else None
        timing = _values(source_time=source_time, duration=duration, onset=onset)
        settings = timing | _values(snr=snr, pitch=pitch, stretch=stretch, **pool)
        chosen = self._selection(sound, label, sample_rate, unnamed)
        self._pools.append(_checked("add_event", Pool, chosen | settings))
        self._clips.clear()
        return self

    def clear_events(self) -> Self:
        """Remove the events, and keep the background. Folders that are added again are not listed again."""
        self._pools.clear()
        self._clips.clear()
        paths = {path for path, _ in self._banks_in_use(self._layers)}
        self._arrays = {path: content for path, content in self._arrays.items() if path in paths}
        return self

    def recipe(self, clips: int = 1) -> Recipe:
        """The scene as a recipe with so many clips in the split `train`. Its clip n is `render(seed=n)`."""
        self._restore_arrays()
        return self._recipe(clips, self._layers)

    def render(self, seed: int | None = None, *, stems: bool = False) -> Clip:
        """Draw the scene's values and mix it. It warns if an event does not fit, or its excerpt holds no sound.

        Args:
            seed: A whole number from 0. The same seed gives the same clip. By default each call gives a new one.
            stems: Whether to keep each sound by itself in `Clip.stems`.

        Returns:
            The audio with its labels. Its `plan` has every value that was drawn.

        Raises:
            SynthkitError: If a sound cannot be read, or an event could never fit.
        """
        check_whole_numbers(0, seed=seed)
        epoch, index = divmod(secrets.randbelow(_CLIPS) if seed is None else int(seed), _CLIPS)
        try:
            clip = self._open(stems).clip(index, epoch)
        except SynthkitError:
            # Looking first would not do, since rendering can itself trim the cache.
            if not self._restore_arrays():
                raise
            clip = self._open(stems).clip(index, epoch)
        assert clip.plan
        for count, cause in (clip.plan.unplaced, "did not fit"), (clip.erased, "had no sound in the excerpt"):
            if count:
                warnings.warn(f"{count} event(s) {cause}, and are left out of the clip", stacklevel=2)
        return clip

    def generate(
        self, path: str | Path, seed: int | None = None, *, stems: bool = False, overwrite: bool = False
    ) -> Clip:
        """Render the scene to an audio file, with its labels beside it as `.txt` and `.jams`.

        Args:
            path: A WAV or FLAC file, which gets 16 bits.
            seed: As for `render`.
            stems: Whether to write each sound by itself too, as float WAV in the folder `NAME_events`.
            overwrite: Whether to replace files that exist.

        Returns:
            The clip.

        Raises:
            SynthkitError: If one of the files exists, or as `render` does.
        """
        if (path := checked_path(path)).suffix not in (".wav", ".flac"):
            raise SynthkitError(f"{path}: the name must end in .wav or .flac")
        labels, folder = (
            [path.with_suffix(".txt"), path.with_suffix(".jams")],
            path.with_name(f"{path.stem}_events"),
        )
        earlier = [each for each in folder.glob("*.wav") if STEM_NAME.fullmatch(each.name)]
        clips = self._open(stems)
        sounds = (each.path for bank in clips.catalog.banks.values() for each in bank.index.recordings)
        check_output_files([path, *labels, *earlier], overwrite, inputs=sounds)
        clip = self.render(seed, stems=stems)
        assert clip.plan
        (folder if stems else path.parent).mkdir(parents=True, exist_ok=True)
        remove_own(earlier)
        names = write_stems(clip, folder) if stems else None
        write_audio(path, clip.audio, clip.sample_rate)
        contents = label_files(clip, clip.plan, Layout(path.parent), clips.recordings_in(clip.plan), names)
        for file, content in zip(labels, contents[:2], strict=True):
            write_whole(file, content)
        return clip

    def _recipe(self, clips: int, layers: Sequence[dict[str, Any]]) -> Recipe:
        scene = self._scene | {"background": list(layers), "events": list(self._pools)}
        banks = dict(self._banks[key] for key in self._banks_in_use(layers))
        document = {"name": _SCENE, "splits": {_SPLIT: clips}, "banks": banks, "scenes": {_SCENE: scene}}
        return Recipe.from_document(document | self._sections, "SceneBuilder")

    def _banks_in_use(self, layers: Sequence[dict[str, Any]]) -> list[tuple[Path, str | None]]:
        parts = (*layers, *self._pools, self._scene.get("room"))
        used = {each.get("bank") for each in parts if isinstance(each, dict)}
        return [key for key, (name, _) in self._banks.items() if name in used]

    def _restore_arrays(self) -> bool:
        """Whether the file of any array had been removed from the cache, or written again by another scene."""
        stale = [path for path in self._arrays if _Listing.of(path) != self._listings[path]]
        for path in stale:
            self._listings[path] = _Listing.of(_as_file(self._arrays[path]))
            self._clips.clear()
        return bool(stale)

    def _open(self, stems: bool) -> Soundscapes:
        if stems not in self._clips:
            recipe = self.recipe(_CLIPS)
            listings = tuple(self._listings[path] for path, _ in self._banks_in_use(self._layers))
            self._clips[stems] = Soundscapes(recipe, _SPLIT, stems=stems, catalog=_catalog(recipe, listings))
        return self._clips[stems]

    def _selection(
        self, sound: Any, label: str | Sequence[str] | None, sample_rate: int | None, unnamed: str | None
    ) -> dict[str, Any]:
        """The keys that choose a sound. `unnamed` is the label of an array that needs none."""
        if isinstance(sound, str | os.PathLike):
            if sample_rate is not None:
                raise SynthkitError(
                    f"{sound}: a file has its own sample rate; give `sample_rate` only with an array"
                )
            path = Path(sound).expanduser().absolute()
        elif label := label or unnamed:
            content = _as_wav(sound, sample_rate or self.sample_rate)
            path = _as_file(content)
            self._arrays[path] = content
        else:
            raise SynthkitError("an event that is given as an array needs a `label`")
        if path not in self._listings or not self._listings[path].is_folder:
            self._listings[path] = _Listing.of(path)
        own = _labels(self._listings[path])
        new_name = label if isinstance(label, str) and len(own) == 1 else None
        for name in () if new_name else [label] if isinstance(label, str) else label or ():
            if name not in own:
                raise SynthkitError(f"{path}: {unknown('label', name, own)}")
        if (path, new_name) not in self._banks:
            settings = {
                "path": path,
                "split": "shared",
                "rename": dict.fromkeys(own if new_name else (), new_name),
            }
            self._banks[path, new_name] = (
                f"sounds{len(self._banks) + 1}",
                _checked("label", BankSettings, settings),
            )
        return {"bank": self._banks[path, new_name][0]} | (
            {"labels": label} if label and not new_name else {}
        )


class _Listing(NamedTuple):
    """A file or a folder as it was when it was added. What is known of it holds for as long as its digest does."""

    path: Path
    is_folder: bool
    digest: bytes

    @classmethod
    def of(cls, path: Path) -> "_Listing":
        if is_folder := os.path.isdir(path):  # noqa: PTH112 - never raises
            files = [f"{path}{os.sep}{name}" for name in audio_files(path)]
        else:
            files = [str(path)] if os.path.isfile(path) else []  # noqa: PTH113 - never raises
        stamps = "\0".join([*files, *map(file_stamp, files)])
        return cls(path, is_folder, hashlib.sha256(os.fsencode(stamps)).digest())


@lru_cache(1024)
def _labels(listing: _Listing) -> set[str]:
    try:
        return {each.label for each in BankIndex("", BankSettings(path=listing.path)).recordings}
    except SettingError as error:
        raise SynthkitError(error.cause) from None


def _catalog_key(recipe: Recipe, listings: tuple[_Listing, ...]) -> Hashable:
    banks = tuple((name, *bank.rename.items()) for name, bank in recipe.banks.items())
    return banks, listings, frozenset((use.selection.bank, use.role) for use in recipe.uses())


@cached(LRUCache(_KEPT_CATALOGS), key=_catalog_key, lock=Lock())
def _catalog(recipe: Recipe, listings: tuple[_Listing, ...]) -> Catalog:
    """Shared between scenes, since a loop that makes one for each clip mostly draws from the same folders."""
    return open_catalog(recipe)


def _as_wav(sound: Any, sample_rate: int) -> bytes:
    if not isinstance(sound, Clip):
        check_whole_numbers(1, sample_rate=sample_rate)
        sound = Clip(np.asarray(sound.detach().cpu() if hasattr(sound, "detach") else sound), sample_rate)
    return encoded_audio(sound.audio, sound.sample_rate, "wav", "float")


def _as_file(content: bytes) -> Path:
    """In the cache, named by its content. As a file it is measured, cut and labelled like any other sound."""
    return cached_file(f"arrays/{hashlib.sha256(content).hexdigest()[:32]}.wav", content)


def _values(**given: Any) -> dict[str, Any]:
    """Without those that are None, and with Scaper's tuples as a recipe writes them."""
    values = {name: value for name, value in given.items() if value is not None}
    for name, value in values.items():
        if isinstance(value, tuple) and value and isinstance(value[0], str) and value[0] in _SCAPER:
            try:
                values[name] = _SCAPER[value[0]](*value[1:])
            except (TypeError, ValueError):
                raise SynthkitError(
                    f"{name}: {value!r} does not have the values that {value[0]!r} takes"
                ) from None
    return values


def _checked(call: str, kind: type[Settings], settings: dict[str, Any]) -> dict[str, Any]:
    try:
        kind.model_validate(settings)
    except ValidationError as error:
        key, cause = described(error.errors()[0])
        raise SynthkitError(": ".join(filter(None, (call, ".".join(map(str, key)), cause)))) from None
    return settings
