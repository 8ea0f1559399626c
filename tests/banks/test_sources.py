import os
import sys

import numpy as np
import pytest
import soundfile
import soxr

import synthkit as sk
from synthkit.banks import scan, sources
from synthkit.runtime.cache_place import cache_folder

FORMS = [
    ("a.wav", 8000, 1, "PCM_U8", "WAV"),
    ("a.WAV", 11025, 2, "PCM_16", "WAV"),
    ("a.wav", 96000, 6, "PCM_24", "WAVEX"),
    ("a.wav", 384000, 1, "PCM_32", "WAV"),
    ("a.wav", 44100, 2, "FLOAT", "WAV"),
    ("a.wav", 44101, 1, "DOUBLE", "WAV"),
    ("a.wav", 22050, 1, "IMA_ADPCM", "WAV"),
    ("a.wav", 22050, 2, "MS_ADPCM", "WAV"),
    ("a.Flac", 4000, 3, "PCM_24", "FLAC"),
    ("a.ogg", 44100, 2, "VORBIS", "OGG"),
    ("a.opus", 48000, 1, "OPUS", "OGG"),
    ("a.MP3", 32000, 2, "MPEG_LAYER_III", "MP3"),
    ("a.aiff", 16000, 1, "PCM_16", "AIFF"),
]


@pytest.mark.parametrize(("name", "rate", "channels", "subtype", "kind"), FORMS)
def test_a_tone_has_the_same_pitch_and_level_in_any_form(studio, name, rate, channels, subtype, kind):
    studio.write(
        name, np.tile(studio.tone(440, 1, rate)[:, None], channels), rate, subtype=subtype, format=kind
    )
    (source,) = studio.sources()
    audio = source.read(0.25, 8000, 16000)[0]
    spectrum = np.abs(np.fft.rfft(audio * np.hanning(8000), 160_000))
    assert spectrum.argmax() / 10 == pytest.approx(440, abs=0.1)
    assert 20 * np.log10(audio.std() / (0.25 / np.sqrt(2))) == pytest.approx(0, abs=0.2)


def test_channels_that_cancel_still_sound(studio):
    studio.write("a.wav", np.stack([studio.tone(440, 1), -studio.tone(440, 1)], axis=1))
    assert studio.sources()[0].read(0, 8000, 8000).std() == pytest.approx(0.25 / np.sqrt(2), rel=0.01)
    assert studio.clips()[0].events[0].offset - studio.clips()[0].events[0].onset == pytest.approx(
        1, abs=0.01
    )


@pytest.mark.parametrize(("offset", "sound", "padding"), [(0.4, 0.3, 0), (0.01, 1.6, 0), (-0.2, 0.3, 0.3333)])
@pytest.mark.parametrize("rate", [8000, 44100])
def test_a_dc_offset_is_not_sound(studio, offset, sound, padding, rate):
    pause = np.zeros(round(0.4 * rate))
    recorded = np.concatenate([pause, studio.tone(130, sound, rate), pause]) + offset
    studio.write("a.wav", np.pad(recorded, (0, round(padding * rate))), rate)
    clip = studio.clips()[0]
    (event,) = clip.events
    assert event.offset - event.onset == pytest.approx(sound, abs=0.025)
    assert abs(clip.audio.mean()) < 0.01 * clip.audio.std()


def test_unusable_files_are_named_in_one_message_before_anything_is_written(studio):
    studio.fill("dog/good.wav")
    whole = studio.write("dog/cut.wav").read_bytes()
    studio.write("dog/cut.wav", whole[:500])
    studio.write("dog/empty.wav", b"")
    studio.write("dog/header.wav", np.zeros(0))
    studio.write("dog/silent.wav", np.zeros(800))
    studio.write("dog/offset.wav", np.pad(np.full(1234, 0.3), 500))
    studio.write("dog/nan.wav", np.array([0.1, np.nan] * 400), subtype="FLOAT")
    studio.write("dog/phone.M4A", b"\0\0\0\x20ftypM4A " + bytes(100))
    studio.write("dog/gsm.wav", subtype="GSM610")
    (studio.folder / "dog/link.wav").symlink_to("nowhere")
    with pytest.raises(sk.SynthkitError, match=r"--set banks\.b\.unusable=skip") as error:
        sk.generate(studio.recipe(), studio.root / "out")
    assert not (studio.root / "out").exists()
    causes = {
        "cut.wav": "truncated",
        "empty.wav": "the file is empty",
        "header.wav": "holds no audio",
        "silent.wav": "is silent",
        "offset.wav": "is silent",
        "nan.wav": "holds NaN",
        "phone.M4A": "damaged, or not a format",
        "gsm.wav": "its encoding, GSM610",
        "link.wav": "cannot be read",
    }
    for name, cause in causes.items():
        assert f"{name}: {cause}" in str(error.value)
    assert len(studio.catalog("unusable: skip").banks["b"].problems) == len(causes)
    assert list(studio.labels("unusable: skip")) == ["dog/good.wav"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_no_table_could_hold_is_unusable(studio):
    studio.write("a.wav").rename(studio.folder / os.fsdecode(b"caf\xe9.wav"))
    assert "its name is not UTF-8" in studio.mistake()


def test_both_caches_are_used_and_notice_a_change_that_keeps_size_and_date(studio, monkeypatch):
    path = studio.write("a.wav", studio.tone(440, 1))
    before = studio.sources()[0]
    audio, status = before.read(0, 8000, 8000).copy(), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(soundfile, "SoundFile", None)
        assert np.array_equal(studio.sources()[0].read(0, 8000, 8000), audio)
    studio.write("a.wav", studio.tone(440, 1) / 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = studio.sources()[0]
    assert after.scan.peak == pytest.approx(before.scan.peak / 4, rel=0.01)
    np.testing.assert_allclose(after.read(0, 8000, 8000), audio / 2, atol=1e-4)
    with pytest.raises(sk.SynthkitError, match="changed while it was in use"):
        before.read(0, 100, 16000)


def test_a_damaged_cache_mends_itself_or_says_what_to_do(studio, monkeypatch):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(studio.root / "cache"))
    studio.fill("a.wav")
    audio = studio.sources()[0].read(0, 800, 8000).copy()
    next(cache_folder().rglob("*.f32")).write_bytes(b"")
    assert np.array_equal(studio.sources()[0].read(0, 800, 8000), audio)
    (cache_folder() / "scans.sqlite").write_text("junk" * 100)
    assert np.array_equal(studio.sources()[0].read(0, 800, 8000), audio)
    monkeypatch.setenv("SYNTHKIT_CACHE", str(studio.folder / "a.wav"))
    assert "set SYNTHKIT_CACHE" in studio.mistake()


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("rate", [22050, 16000])
def test_pieces_of_a_long_file_join_exactly(studio, monkeypatch, name, rate):
    for module in (scan, sources):
        monkeypatch.setattr(module, "PIECE", 2)
    path = studio.write(name, studio.noise(20, name), 22050)
    whole = soxr.resample(soundfile.read(path, dtype="float32")[0], 22050, rate)
    (source,) = studio.sources()
    assert source.span.pieces(rate) == 4
    np.testing.assert_allclose(source.read(0, len(whole), rate)[0], whole, atol=1e-4)
    np.testing.assert_allclose(source.read(3.9, 4000, rate)[0], whole[round(3.9 * rate) :][:4000], atol=1e-4)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize(("rate", "channels"), [(22050, 1), (22050, 2), (16000, 1), (44100, 2)])
def test_what_a_scan_kept_is_what_decoding_gives(studio, monkeypatch, name, rate, channels):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(studio.root / "cache"))
    studio.write(name, np.stack([studio.noise(2.001, side) + 0.2 for side in "lr"], axis=1), 22050)
    (source,) = studio.sources()
    with monkeypatch.context() as patch:
        patch.delattr(scan, "read_span")
        kept = source.read(0, rate, rate, channels).copy()
    for path in studio.root.rglob("*.f32"):
        path.unlink()
    (source,) = studio.sources()
    assert np.array_equal(kept, source.read(0, rate, rate, channels))
    assert kept.std() > 0.03 > abs(kept.mean())


@pytest.mark.parametrize("short", [1 << 21, 0], ids=["kept by the scan", "too long for that"])
def test_an_mp3_shorter_than_it_says_is_the_same_whatever_the_cache_holds(studio, monkeypatch, short):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(studio.root / "cache"))
    monkeypatch.setattr(scan, "_SHORT", short)
    path = studio.write("a.mp3", studio.noise(20), 44100, bitrate_mode="CONSTANT", compression_level=0.5)
    # Without its header frame, the length is estimated from the size, which includes the tag.
    path.write_bytes(path.read_bytes().replace(b"Info", bytes(4), 1) + b"TAG" + bytes(1000))
    assert len(soundfile.read(path)[0]) < soundfile.info(path).frames
    found = []
    for rates in ([16000], [44100, 16000]):
        (source,) = studio.sources()
        found.append([source.read(0, 4 * rate, rate).copy() for rate in rates][-1])
        for cached in studio.root.rglob("*.f32"):
            cached.unlink()
    assert found[0].std() > 0.03
    assert np.array_equal(*found)


def test_every_excerpt_holds_sound(studio):
    audio = np.zeros(10 * studio.rate)
    audio[8000:8160] = audio[60000:60160] = studio.tone(1000, 0.02)
    studio.write("a.wav", audio)
    (source,) = studio.sources()
    starts = [source.excerpt_start(0.5, fraction) for fraction in np.linspace(0, 0.999, 50)]
    assert all(np.abs(source.read(start, 4000, 8000)).max() > 0.2 for start in starts)
    assert min(starts) < 1 < 7 < max(starts)


@pytest.mark.parametrize("channels", [1, 2])
def test_any_excerpt_of_a_long_file_whatever_the_cache_holds(studio, monkeypatch, channels):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(studio.root / "cache"))
    for module in (scan, sources):
        monkeypatch.setattr(module, "PIECE", 1)
    rate, rng = studio.rate, np.random.default_rng(0)
    audio = np.stack([studio.noise(3.5, str(channel)) for channel in range(channels)]).astype(np.float32)
    studio.write("dog/a.wav", audio.T, subtype="FLOAT")
    (source,), padded = studio.sources(), np.pad(audio, ((0, 0), (0, 5 * rate)))
    for turn, (first, samples) in enumerate(rng.integers(1, 4.2 * rate, (60, 2)).tolist()):
        excerpt = source.read(first / rate, samples, rate, channels)
        assert np.array_equal(excerpt, padded[:, first : first + samples])
        if turn % 10 == 9:
            missing, empty, *_ = studio.root.rglob("*.f32")
            missing.unlink(), empty.write_bytes(b"")
