"""Measured responses with directions, from tables and SOFA files."""

import h5py
import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.formats.sofa import read_sofa
from testkit.directions import artefacts, label_errors, vector
from testkit.workshop import recipe

RATE = 24000
GRID = [(azimuth, elevation) for elevation in (0, 30) for azimuth in range(0, 360, 10)]


def response(azimuth, elevation):
    """Ambisonic, with a delay before the direct sound."""
    x, y, z = vector(azimuth, elevation)
    return np.outer([1, y, z, x], np.eye(256)[60]) / 2


def table(folder, grid=GRID, rooms=("hall",), sign=1):
    rows = ["path,label,azimuth,elevation,distance"]
    for room in rooms:
        for azimuth, elevation in grid:
            name = f"{room}{azimuth}x{elevation}.wav"
            soundfile.write(folder / name, response(azimuth, elevation).T / len(room), RATE, "FLOAT")
            rows.append(f"{name},{room},{sign * azimuth},{elevation},1.5")
    (folder / "rooms.csv").write_text("\n".join(rows))
    return {"table": str(folder / "rooms.csv"), "split": "shared"}


def sofa(path, kind="spherical", **variables):
    own = {
        "Data.IR": [response(*each) for each in GRID],
        "Data.SamplingRate": [RATE],
        "SourcePosition": [(*each, 1.5) for each in GRID],
    }
    with h5py.File(path, "w") as file:
        for name, values in (own | variables).items():
            if values is not None:
                file[name] = values
                file[name].attrs["Type"] = np.bytes_(kind if name == "SourcePosition" else "cartesian")
    return {"path": str(path), "split": "shared"}


@pytest.fixture(scope="module", params=["table", "sofa"])
def rooms(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rooms")
    return table(folder) if request.param == "table" else sofa(folder / "hall.sofa")


def in_rooms(sounds, rooms, position=None, array="foa", pool=None, **sections):
    scene = {"events": {"position": position} | (pool or {}), "room": {"bank": "rooms"}}
    return recipe(
        sounds, scene, rate=RATE, duration=2, clips=3, array=array, banks={"rooms": rooms}, **sections
    )


def test_a_label_has_the_direction_of_the_nearest_response(noises, rooms):
    clip = sk.Soundscapes(in_rooms(noises, rooms, {"azimuth": -63, "elevation": 22}))[0]
    assert clip.events[0].direction == sk.Direction(-60, 30, 1.5)
    assert max(label_errors(clip.audio, clip.events[0], "foa", RATE)) < 0.1
    assert {source.bank for source in clip.plan.sources()} == {"sounds", "rooms"}


@pytest.mark.parametrize("pool", [{}, {"duration": 0.37, "bout": {"repeats": 4, "interval": 0.45}}])
def test_a_source_moves_through_the_responses(noises, rooms, pool):
    clip = sk.Soundscapes(in_rooms(noises, rooms, {"azimuth": 130, "speed": 60}, pool=pool))[0]
    assert max(max(label_errors(clip.audio, event, "foa", RATE)) for event in clip.events) < 2
    last = clip.events[-1]
    assert last.direction.azimuth[-1] == pytest.approx(
        -230 + 60 * (last.offset - clip.events[0].onset), abs=5
    )


def test_a_moving_tone_stays_pure(steady, rooms):
    clip = sk.Soundscapes(in_rooms(steady, rooms, {"speed": 60}, pool={"labels": [500]}))[0]
    assert artefacts(clip.audio[:, RATE // 10 : -RATE // 10], 500, RATE) < -50


def test_no_source_jumps_across_a_gap(noises, tmp_path):
    sparse = table(tmp_path, [(0, 0), (90, 0)])
    assert sk.Soundscapes(in_rooms(noises, sparse, {"azimuth": 0, "speed": 45})).plan(0).unplaced == 1


def test_splits_share_no_room(noises, tmp_path):
    bank = table(tmp_path, GRID[:10], ("a", "bb", "ccc")) | {"split": "auto", "ungroup": {"audio": "*"}}
    splits = {"train": 4, "test": 4}
    with pytest.raises(sk.SynthkitError, match=r"divides the directions of the room .* `group: label`"):
        sk.Soundscapes(in_rooms(noises, bank, splits=splits))
    grouped = in_rooms(noises, bank | {"group": "label"}, splits=splits)
    train, test = (
        {
            source.file[0]
            for at in range(4)
            for source in sk.Soundscapes(grouped, split).plan(at).sources()
            if source.bank == "rooms"
        }
        for split in splits
    )
    assert train and test and not train & test


def test_binaural_audio_has_the_files_delays_and_levels(noises, tmp_path):
    ears = np.eye(64)[8] * np.array([[[1], [0.3]], [[0.3], [1]]])
    variables = {
        "Data.IR": ears,
        "Data.Delay": [[5, 20], [20, 5]],
        "SourcePosition": [(90, 0, 1), (270, 0, 1)],
    }
    head = sofa(tmp_path / "head.sofa", **variables)
    left, right = sk.Soundscapes(in_rooms(noises, head, {"azimuth": -80}, "binaural"))[0].audio
    assert np.allclose(left[15:], 0.3 * right[:-15], atol=1e-6) and right.any()


def test_directions_are_those_that_the_listener_sees(tmp_path):
    variables = {
        "Data.IR": np.ones((3, 2, 8)),
        "SourcePosition": [(3, 1, 1)],
        "ListenerPosition": [(1, 1, 1), (1, 1, 1), (3, 3, 3)],
        "ListenerView": [(1, 0, 0), (0, 2, 0), (1, 0, 0)],
    }
    sofa(tmp_path / "turning.sofa", "cartesian", **variables)
    read = read_sofa(tmp_path / "turning.sofa")
    assert np.allclose(
        [read.azimuth, read.elevation, read.distance], [[0, -90, -90], [0, 0, -45], [2, 2, 8**0.5]]
    )
    assert read.listeners.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"Data.IR": None}, "no `Data.IR`"),
        ({"Data.IR": np.ones((2, 4, 8, 3))}, "for one emitter"),
        ({"Data.IR": np.full((72, 4, 8), np.nan)}, "NaN"),
        ({"Data.IR": np.ones((72, 2, 8))}, r"has 2 channel\(s\), and the array has 4"),
        ({"Data.SamplingRate": [0]}, "SamplingRate"),
        ({"Data.Delay": [[0, 0, 0, 1e9]]}, "differ by over"),
        ({"SourcePosition": None}, "no `SourcePosition`"),
        ({"SourcePosition": np.ones((5, 3))}, "there are 72 measurements"),
        ({"SourcePosition": [(0, 0, 0)]}, "has no direction"),
        ({"kind": "polar"}, "not cartesian or spherical"),
    ],
)
def test_a_bad_sofa_file_is_named_with_its_cause(noises, tmp_path, variables, cause):
    with pytest.raises(sk.SynthkitError, match=f"bad.*{cause}"):
        sk.Soundscapes(in_rooms(noises, sofa(tmp_path / "bad.sofa", **variables)))


def test_a_cut_sofa_file_and_a_bank_with_no_directions_are_refused(noises, tmp_path):
    bank, path = sofa(tmp_path / "cut.sofa"), tmp_path / "cut.sofa"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(sk.SynthkitError, match=r"cut\.sofa: cannot be read"):
        sk.Soundscapes(in_rooms(noises, bank))
    path.unlink()
    table(tmp_path, GRID[:2])
    with pytest.raises(sk.SynthkitError, match="has no directions"):
        sk.Soundscapes(in_rooms(noises, {"path": str(tmp_path), "split": "shared"}))


def test_a_table_may_have_decimal_commas_and_a_bad_cell_is_named(noises, tmp_path):
    bank, path = table(tmp_path, [(0, 0)]), tmp_path / "rooms.csv"
    path.write_text("path;label;Azimuth;elevation\nhall0x0.wav;hall;-22,5;10")
    assert sk.Soundscapes(in_rooms(noises, bank))[0].events[0].direction == sk.Direction(-22.5, 10)
    path.write_text("path;label;azimuth;elevation\nhall0x0.wav;hall;0;135")
    with pytest.raises(sk.SynthkitError, match=r"rooms\.csv:2: elevation is 135"):
        sk.Soundscapes(in_rooms(noises, bank))


@pytest.mark.parametrize("sign", [1, -1])
def test_audit_finds_a_table_whose_azimuths_run_clockwise(noises, tmp_path, sign):
    bank = table(tmp_path, [(60, 0), (90, 30)], sign=sign)
    sk.generate(in_rooms(noises, bank), tmp_path / "out", jobs=1)
    audit = sk.audit(tmp_path / "out", jobs=1)
    assert audit.directions and audit.passed == (sign == 1)
    assert all("its direct sound fits" in each.cause for each in audit.breaches)
