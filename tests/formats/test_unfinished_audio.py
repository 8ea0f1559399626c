"""Files whose headers give a wrong length, or none, and files that were joined end to end."""

import io
import struct
import subprocess
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import synthkit as sk
from synthkit.datasets.recordings import load_recordings
from synthkit.errors import SynthkitError
from synthkit.formats.audio import (
    UnreadableAudioError,
    UnusableAudioError,
    audio_info,
    encoded_audio,
    read_span,
    why_unwritable,
)
from synthkit.formats.audio import parts as audio_parts

RATE = 16000
SIZED = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU"]


def noise(seconds, channels=1, seed=0):
    samples = np.random.default_rng(seed).normal(0, 3000, (round(seconds * RATE), channels))
    return (samples.round() / 2**15).astype(np.float32)


def encoded(samples, kind, subtype=None, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def decoded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def id3(content):
    return b"ID3\3\0\0" + bytes(len(content) >> shift & 127 for shift in (21, 14, 7, 0)) + content


def ape(content):
    sizes = struct.pack("<III", 2000, len(content) + 32, 1)
    return b"APETAGEX%b\0\0\0\xa0%b%bAPETAGEX%b\0\0\0\x80%b" % (sizes, bytes(8), content, sizes, bytes(8))


PICTURE = np.random.default_rng(1).bytes(100_001)
LIST = chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"Recorded at dawn. " * 30))
TAGS = {"none": b"", "ID3v1": b"TAG" + b"title".ljust(125), "APE": ape(PICTURE), "ID3v2": id3(PICTURE)}
METADATA = TAGS | {
    "LIST": LIST,
    "GUANO": chunk(b"guan", b"GUANO|Version: 1.0\nNote: " + b"bat " * 100),
    "several": chunk(b"_PMX", b"x" * 301) + LIST + chunk(b"id3 ", id3(PICTURE)) + TAGS["ID3v1"],
}


@pytest.fixture
def saved(tmp_path):
    numbers = count()

    def save(data, ending="wav"):
        (path := tmp_path / f"{next(numbers)}.{ending}").write_bytes(data)
        return path

    return save


def assert_holds(path, samples, tolerance=0.0):
    assert audio_info(path).frames == len(samples)
    np.testing.assert_allclose(read_span(path, 0, len(samples) / RATE, RATE).T, samples, 0, tolerance)
    for first in len(samples) // 2 - 50, len(samples) - 100:
        span = read_span(path, first / RATE, 100 / RATE, RATE).T
        np.testing.assert_allclose(span, samples[first : first + 100], 0, tolerance)


def under_header_of(stated, samples, kind, subtype="PCM_16"):
    """The samples, after the header of a file with `stated` frames."""
    whole, other = (encoded(each, kind, subtype) for each in (samples, np.zeros((stated, samples.shape[1]))))
    header = len(encoded(samples[:0], kind, subtype))
    return other[:header] + whole[header:]


def with_size(wav, size):
    return wav[:4] + struct.pack("<I", (size + 36) % 2**32) + wav[8:40] + struct.pack("<I", size) + wav[44:]


@pytest.mark.parametrize("stated", [0, 4000])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("kind", SIZED)
def test_a_size_that_is_zero_or_stale(saved, kind, subtype, stated):
    assert_holds(saved(under_header_of(stated, noise(1, 2), kind, subtype)), noise(1, 2))


@pytest.mark.parametrize("after", METADATA)
@pytest.mark.parametrize("size", [0, 8000, 32000, 32036, 32044, 0x7FFFF000, 2**32 - 1])
def test_metadata_is_not_audio(saved, size, after):
    assert_holds(saved(with_size(encoded(noise(1), "WAV"), size) + METADATA[after]), noise(1))


@pytest.mark.parametrize(
    "after",
    [bytes(4000), b"\x01\x02" * 9, LIST[:-100], bytes(500) + LIST, chunk(b"minf", PICTURE) + bytes(999)],
    ids=["padding", "stray", "cut-list", "padded-list", "unknown-chunk"],
)
def test_a_right_size_is_believed(saved, after):
    assert_holds(saved(encoded(noise(1), "WAV") + after), noise(1))


def test_w64_metadata_is_not_audio(saved):
    summary = b"levl" + encoded(noise(1), "W64")[44:56] + struct.pack("<Q", 824) + PICTURE[:800]
    assert_holds(saved(encoded(noise(1), "W64") + summary), noise(1))


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize("kind", ["WAV", "AIFF", "AU", "RF64", "W64", "CAF"])
def test_a_file_of_over_4_gb(saved, kind, wrapped):
    path = saved(under_header_of(RATE if wrapped else 0, noise(1), kind))
    with path.open("r+b") as file:
        file.seek(2**32 - 2 * RATE, io.SEEK_END)
        file.write(encoded(noise(1, seed=1), kind)[-2 * RATE :] + TAGS["ID3v1"])
    assert audio_info(path).frames == 2**31 + RATE
    assert np.array_equal(read_span(path, 0, 1, RATE).T, noise(1))
    assert np.array_equal(read_span(path, 2**31 / RATE, 1, RATE).T, noise(1, seed=1))


def flac_stating(frames, samples):
    data = encoded(samples, "FLAC")
    return data[:22] + struct.pack(">I", frames) + data[26:]


@pytest.mark.parametrize("after", ["none", "ID3v1", "APE"])
@pytest.mark.parametrize("stated", [0, 4096, 12288, 15999, 16000, 32000])
def test_a_flac_file_of_unknown_or_wrong_length(saved, stated, after):
    assert_holds(saved(flac_stating(stated, noise(1, 2)) + TAGS[after]), noise(1, 2))


def without_xing(mp3):
    return mp3[mp3.index(mp3[:2], 100) :]


def loud_then_quiet(seconds):
    tone = 0.2 * np.sin(np.arange(seconds * RATE, dtype=np.float32) / 9)
    tone[: RATE // 2] += noise(0.5)[:, 0]
    return tone


@pytest.mark.parametrize("after", TAGS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_variable_mp3_without_its_xing_frame(saved, order, after):
    mp3 = encoded(loud_then_quiet(4)[::order], "MP3", bitrate_mode="VARIABLE")
    path = saved(TAGS["ID3v2"] + without_xing(mp3) + TAGS[after], "mp3")
    assert 4 < audio_info(path).duration < 4.15
    # The Xing frame is what tells a decoder to drop the encoder's delay and its own.
    for start in 0, 3:
        found = read_span(path, start + 1105 / RATE, 1, RATE).T
        np.testing.assert_allclose(found, decoded(mp3)[start * RATE :][:RATE], atol=1e-5)


def test_a_constant_mp3_without_its_info_frame_is_read_as_libsndfile_reads_it(saved):
    mp3 = encoded(noise(4), "MP3", rate=44100, bitrate_mode="CONSTANT", compression_level=0.5)
    path = saved(without_xing(mp3), "mp3")
    assert audio_info(path).frames == soundfile.info(path).frames


def test_an_mp3_that_goes_on_after_its_stated_length(saved):
    mp3 = encoded(loud_then_quiet(2), "MP3")
    path = saved(mp3 + without_xing(mp3), "mp3")
    assert 4 < audio_info(path).duration < 4.15
    np.testing.assert_allclose(read_span(path, 0, 2, RATE).T, decoded(mp3), atol=1e-5)
    assert read_span(path, 3.9, 0.1, RATE).std() > 0.1


@pytest.mark.parametrize("second", [1, 1.5, "same"])
@pytest.mark.parametrize(
    ("kind", "subtype", "tag"),
    [
        *(("MP3", None, tag) for tag in TAGS),
        *(("OGG", "VORBIS", "none"), ("OGG", "OPUS", "ID3v1"), ("FLAC", None, "none")),
        *(("WAV", None, "LIST"), ("AIFF", None, "none")),
    ],
)
def test_joined_files_are_read_one_after_the_other(saved, kind, subtype, tag, second):
    one = encoded(noise(1), kind, subtype)
    two = one if second == "same" else encoded(noise(second, seed=1), kind, subtype)
    path = saved(one + METADATA[tag] + two + METADATA[tag], kind)
    assert_holds(path, np.concatenate([decoded(one), decoded(two)]), 2e-3 if subtype == "OPUS" else 1e-5)


@pytest.mark.parametrize(("kind", "copies"), [("FLAC", 2), ("FLAC", 40), ("OGG", 170)])
def test_joins_are_found_in_large_files(saved, kind, copies):
    seconds = max(40 // copies, 1)
    path = saved(encoded(noise(seconds, 2), kind) * copies)
    assert path.stat().st_size > 2**20
    assert audio_info(path).duration == seconds * copies


def refused_files():
    for kind in *SIZED, "FLAC", "MP3", "OGG", "NIST", "VOC":
        data = encoded(noise(6), kind)
        yield kind, data[: len(data) * 9 // 10], "truncated", 5.4
    yield "FLAC", flac_stating(0, noise(6))[:-100], "never finished", 5.9
    yield "WAV", encoded(noise(6), "WAV", "GSM610"), "does not support seeking", 6
    for kind in "MP3", "OGG":
        yield (
            kind,
            encoded(noise(3), kind) + encoded(noise(3, 2), kind, rate=8000),
            "2 channel.s. at 8,000",
            9,
        )


@pytest.mark.parametrize(
    ("kind", "data", "cause", "seconds"), [pytest.param(*each, id=each[0]) for each in refused_files()]
)
def test_a_refusal_gives_the_cause_and_a_command_that_repairs_it(
    tmp_path, monkeypatch, request, kind, data, cause, seconds
):
    monkeypatch.chdir(tmp_path)
    (path := Path(f"-it's $(a) `b`: 100%d.{kind}")).write_bytes(data)
    with pytest.raises(UnusableAudioError, match=cause) as refusal:
        audio_info(path)
    command = refusal.value.cause.partition("the result of: ")[2]
    request.getfixturevalue("ffmpeg")
    subprocess.run(["sh", "-c", command], check=True, capture_output=True)
    (repaired,) = set(tmp_path.iterdir()) - {tmp_path / path}
    assert audio_info(repaired).duration == pytest.approx(seconds, abs=0.9)


def test_a_failing_disk_is_not_taken_for_silence(saved, monkeypatch):
    path, read_at = saved(with_size(encoded(noise(1), "WAV"), 0)), audio_parts.read_at
    audio_info(path)

    def failing(file, at, size):
        if size > 20_000:
            raise OSError(5, "Input/output error")
        return read_at(file, at, size)

    monkeypatch.setattr(audio_parts, "read_at", failing)
    with pytest.raises(UnreadableAudioError, match="Input/output error"):
        read_span(path, 0, 1, RATE)


def test_a_file_that_grows_is_measured_again(saved):
    path = saved(data := with_size(encoded(noise(1), "WAV"), 0))
    assert audio_info(path).duration == 1
    path.write_bytes(data + data[44:])
    assert audio_info(path).duration == 2


SHORT = {kind: encoded(noise(0.3), kind) for kind in [*SIZED, "FLAC", "MP3", "OGG"]}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    kind=st.sampled_from(list(SHORT)),
    at=st.integers(0, 120),
    junk=st.binary(max_size=4) | st.sampled_from([b"\xff" * 8, bytes(8)]),
    kept=st.none() | st.integers(1, 200),
    twice=st.booleans(),
)
def test_any_damage_gives_audio_or_our_error(saved, kind, at, junk, kept, twice):
    data = (SHORT[kind][:at] + junk + SHORT[kind][at + len(junk) :])[:kept]
    path = saved(SHORT[kind] * twice + data, kind)
    try:
        audio_info(path)
        assert read_span(path, 0, 0.01, 8000, channels=1).shape == (1, 80)
    except UnusableAudioError as error:
        assert error.path == path


def test_banks_and_recordings_have_the_whole_length(tmp_path):
    (folder := tmp_path / "bank/x").mkdir(parents=True)
    (folder / "a.wav").write_bytes(with_size(encoded(noise(2), "WAV"), 8000))
    (folder / "b.flac").write_bytes(flac_stating(0, noise(2, seed=1)))
    (folder / "c.ogg").write_bytes(encoded(noise(1, seed=2), "OGG") * 2)
    (folder / "d.mp3").write_bytes(encoded(noise(1, seed=3), "MP3") * 2)
    assert {file.duration for file in load_recordings(folder, supervision="none").files} == {2}
    (tmp_path / "r.yaml").write_text(
        f"audio: {{sample_rate: {RATE}, duration: 3}}\nsplits: {{train: 20}}\nbanks: {{b: {{path: bank}}}}\n"
        "scenes: {s: {events: [{bank: b, count: 1}]}}"
    )
    clips = sk.Soundscapes(sk.load_recipe(tmp_path / "r.yaml"), "train")
    assert len({clip.plan.events[0].source.file for clip in clips}) == 4
    assert all(clip.events[0].offset - clip.events[0].onset > 1.95 for clip in clips)


@pytest.mark.parametrize("rate", [65_535, 65_536, 65_540, 78_125, 250_000, 655_350, 655_360])
@pytest.mark.parametrize("channels", [8, 9])
def test_flac_is_refused_just_where_libsndfile_cannot_write_it(rate, channels):
    audio = np.zeros((channels, 9), np.float32)
    if why_unwritable("flac", rate, channels):
        with pytest.raises(soundfile.LibsndfileError):
            encoded(audio.T, "FLAC", rate=rate)
        with pytest.raises(SynthkitError, match="FLAC"):
            encoded_audio(audio, rate, "flac", 16)
    else:
        assert soundfile.info(io.BytesIO(encoded_audio(audio, rate, "flac", 16))).samplerate == rate
