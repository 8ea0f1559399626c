"""A kind of room from another package works wherever ours do."""

import numpy as np
import pytest
import soundfile
import yaml

import synthkit as sk
from synthkit.augment import Reverb
from synthkit.recipe.json_schema import schema
from synthkit.rooms import ROOMS, CustomRoomPlan, RenderContext, Room, register
from tests.extensions import run_with_package

ECHO = """
import numpy as np

from synthkit.distributions import Value
from synthkit.rooms import CustomRoomPlan, Room


class Echo(Room):
    name = "echo"
    delay: Value
    gain: float = 0.5

    def draw(self, rng, pool):
        values = {"delay": self.delay.draw(rng), "gain": self.gain}
        return CustomRoomPlan(self.name, values=values), [(1.0, 2.0, 1.5)]

    @classmethod
    def impulse_response(cls, plan, position, context):
        response = np.zeros(round(plan.values["delay"] * context.sample_rate) + 1)
        response[[0, -1]] = 1, plan.values["gain"]
        return response
"""
RECIPE = """
extends: demo
splits: {train: 4, validate: null, test: null}
audio: {duration: 4}
scenes: {anywhere: {room: null}}
output: {stems: true}
"""


@pytest.fixture
def echo():
    exec(ECHO, scope := {"__name__": "outside"})
    yield register(scope["Echo"])
    del ROOMS["echo"]


def with_room(room):
    return sk.load_recipe({"scenes": {"hall": {"background": {"noise": "pink"}, "room": room}}})


def test_an_installed_room_is_generated_stored_replayed_and_audited(tmp_path):
    def synthkit(*arguments):
        points = {"synthkit.rooms": {"echo": "outside:Echo"}}
        return run_with_package(tmp_path, ECHO, points, "-m", "synthkit", *arguments)

    (tmp_path / "dry.yaml").write_text(RECIPE)
    room = "scenes.anywhere.room={echo: {delay: {uniform: [0.1, 0.2]}}}"
    synthkit("generate", "dry.yaml", "--set", room, "-j", 2, "-o", "made")
    stored = yaml.safe_load((tmp_path / "made/recipe.yaml").read_text())["scenes"]["anywhere"]["room"]
    assert stored["echo"] == {"delay": {"uniform": [0.1, 0.2]}, "gain": 0.5}

    script = "import synthkit as sk; print(sk.Dataset('made').split('train').plan(0))"
    plan = run_with_package(tmp_path, ECHO, {"synthkit.rooms": {"echo": "outside:Echo"}}, "-c", script)
    assert "values={'delay': 0.1" in plan and "position=(1.0, 2.0, 1.5)" in plan

    synthkit("audit", "made", "-j", 1)
    synthkit("replay", "made/annotations", "-j", 1, "-o", "again")
    made, again = (next((tmp_path / name).rglob("train_000000.wav")) for name in ("made", "again"))
    np.testing.assert_array_equal(soundfile.read(made)[0], soundfile.read(again)[0])


def test_the_reverb_transform_takes_a_registered_room(echo):
    click = np.zeros(4000)
    click[100] = 0.5
    (wet,) = Reverb(echo={"delay": 0.1})(sk.Clip(click, 8000), np.random.default_rng(0)).audio
    assert wet[900] / wet[100] == pytest.approx(0.5, abs=1e-3)


def test_the_json_schema_lists_it(echo):
    room = schema()["$defs"]["RoomSettings"]
    assert "echo" in room["properties"] and room["additionalProperties"] is False


@pytest.mark.parametrize(
    ("room", "message"),
    [
        ({"eco": {"delay": 1}}, "room.eco.*'echo'"),
        ({"echo": {"delay": 1, "gain": "loud"}}, "room.echo.gain.*must be a number"),
        ({"echo": {"delay": 1, "gian": 1}}, "room.echo.gian.*'gain'"),
        ({"echo": {"delay": 1}, "rt60": 1}, "cannot be given together with `rt60`"),
        ({"statistical": {"rt60": 1}}, "unknown key"),
    ],
)
def test_a_mistake_names_its_key(echo, room, message):
    with pytest.raises(sk.SynthkitError, match=message):
        with_room(room)


@pytest.mark.parametrize("response", [np.ones((3, 9)), np.zeros(9), np.full(9, np.nan), np.ones(0), None])
def test_an_unusable_response_is_refused(echo, monkeypatch, response):
    monkeypatch.setattr(echo, "impulse_response", lambda *_: response)
    with pytest.raises(sk.SynthkitError, match="the room 'echo' gave a response"):
        echo.response(CustomRoomPlan("echo", values={}), None, RenderContext(8000, 2))


@pytest.mark.parametrize("kind", [int, Room, type("Box", (Room,), {"name": "shoebox", "__module__": "mine"})])
def test_only_a_room_with_a_name_of_its_own_is_registered(kind):
    with pytest.raises(sk.SynthkitError):
        register(kind)


def test_an_edited_room_is_noticed(echo, tmp_path):
    def generate():
        recipe = with_room({"echo": {"delay": 0.1}}).with_overrides({"splits": {"train": 1}})
        sk.generate(recipe, tmp_path, jobs=1)

    generate()
    generate()
    exec(ECHO.replace("= 1, plan", "= 2, plan"), scope := {"__name__": "outside"})
    register(scope["Echo"])
    with pytest.raises(sk.SynthkitError, match="holds another dataset"):
        generate()
