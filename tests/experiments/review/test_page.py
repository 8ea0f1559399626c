"""The server that each test starts on loopback, and its page in Chromium."""

import io
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import synthkit as sk
from synthkit.datasets.answers import AnswerLog
from synthkit.experiments.review.media import View
from tests.experiments.review.season import serving
from tests.report.pages import AWKWARD, SCRIPT

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")


def answers(folder):
    return list(AnswerLog(folder).answers.values())


@pytest.fixture
def client(trained, tmp_path):
    with serving(trained / "model", trained / "season", tmp_path) as own:
        yield own


def test_only_its_own_page_with_the_token_is_served(client, tmp_path):
    card = client.card()
    body = {"candidate": card["candidate"], "verdict": "no", "label": card["label"], "onset": 1, "offset": 2}
    paths = "", "state", "summary", "picture/0", "sound/0"
    for path, sent in [*((path, None) for path in paths), ("answer", body), ("finish", {})]:
        for query in "", "token=wrong", "token=%C3%A9":
            assert client.request(path, sent, query).status_code == 403
        for origin in "http://example.invalid", "null", "http://127.0.0.1:1":
            assert client.request(path, sent, headers={"Origin": origin}).status_code == 403
        assert client.request(path, sent, headers={"Host": "example.invalid"}).status_code == 400
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert all(client.request(path, headers=tunnel).ok for path in paths)
    for path in "sound/9999", "sound/..%2Freview.json", "review.json", "static/review.js":
        assert client.request(path).status_code == 404
    for wrong in (
        {"candidate": -1},
        {"verdict": "so"},
        {"label": "cat"},
        {"onset": 3},
        {"onset": "nan"},
        {"x": 1},
    ):
        assert client.request("answer", body | wrong).status_code == 400
    assert answers(tmp_path) == []


def test_a_second_tab_or_server_loses_nothing(client, trained, tmp_path):
    card = client.card()
    first = client.answer(card, "yes").json()
    assert [each.verdict for each in answers(tmp_path)] == ["yes"] and any((tmp_path / "audacity").iterdir())
    second = client.answer(card, "no").json()
    assert second["cards"][0] == first["cards"][0] != card and not any((tmp_path / "audacity").iterdir())
    for _ in range(2):
        client.request("undo", {"line": second["last"]})
    client.request("state")
    assert [each.verdict for each in answers(tmp_path)] == ["yes"] and any((tmp_path / "audacity").iterdir())
    assert client.request("undo", {"line": first["last"]}).json()["cards"][0] == card
    with pytest.raises(sk.SynthkitError, match="another synthkit"):
        sk.review(trained / "model", trained / "season", tmp_path, budget=0)


def test_the_sound_is_that_of_the_candidate_and_of_its_examples(client):
    card = next(each for each in client.request("state").json()["cards"] if each["label"] == "low")
    for shown in card, *card["examples"]:
        audio, rate = soundfile.read(io.BytesIO(client.request(f"sound/{shown['view']}").content))
        own = audio[
            round((shown["onset"] - shown["start"]) * rate) : round((shown["offset"] - shown["start"]) * rate)
        ]
        assert np.abs(np.fft.rfft(own)).argmax() * rate / len(own) == pytest.approx(400, abs=5)
    assert card["examples"]


def test_ultrasound_is_slowed_into_hearing(tmp_path):
    soundfile.write(
        tmp_path / "bat.wav", np.sin(2 * np.pi * 60_000 * np.arange(384_000) / 384_000) / 9, 384_000
    )
    view = View.around(tmp_path / "bat.wav", 0.5, 0.51, 0.25, 384_000)
    audio, rate = soundfile.read(io.BytesIO(view.wav(view.slowdown)))
    assert len(audio) / rate == pytest.approx(2.5, abs=0.01)
    assert np.abs(np.fft.rfft(audio)).argmax() * rate / len(audio) == pytest.approx(6000, abs=2)


def test_the_page_by_keyboard_and_by_mouse(browser, trained, tmp_path):
    model = sk.learn.load_model(trained / "model")
    model.config = model.config.model_copy(update={"classes": [SCRIPT, AWKWARD]})
    model.postprocessing = dict(zip(model.config.classes, model.postprocessing.values(), strict=True))
    sk.models.save_model(model, tmp_path / "model")
    shutil.copy(trained / "season/night0.wav", night := tmp_path / "<img src=x onerror=alert(3)>.wav")
    out, complaints, page = tmp_path / "out", [], browser.new_page()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))

    def press(*keys, saved):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("#progress")).to_contain_text(f"{saved} answers saved")
        return answers(out)[-1]

    def x_of(time):
        frame, card = page.locator("#view").bounding_box(), client.card()
        return frame["x"] + frame["width"] * (time - card["start"]) / (card["end"] - card["start"]), frame[
            "y"
        ] + 60

    def drag(start, end):
        page.mouse.move(*x_of(start))
        page.mouse.down()
        page.mouse.move(*x_of(end), steps=2)
        page.mouse.up()

    with serving(tmp_path / "model", night, out) as client:
        page.on(
            "request",
            lambda sent: sent.url.startswith((client.origin, "data:")) or complaints.append(sent.url),
        )
        page.goto(client.address)
        expect(page.locator("#label")).to_have_text(f"{SCRIPT}?")
        expect(page.locator("#where")).to_have_text(night.name)
        page.wait_for_function("() => document.querySelector('#view img').naturalWidth > 0")
        assert press("Space", "t", "y", saved=1).verdict == "yes"
        expect(page.locator("#label")).to_have_text(f"{AWKWARD}?")
        assert press("n", saved=2).verdict == "no"
        assert press("u", saved=3).verdict == "unsure"
        page.reload()
        expect(page.locator("#label")).to_have_text(f"{AWKWARD}?")
        assert press("z", saved=2).verdict == "no"
        other = press("c", "i", "m", "g", "Enter", saved=3)
        assert (other.verdict, other.label, other.question.label) == ("yes", AWKWARD, SCRIPT)
        moved = press(",", ",", "ArrowUp", "y", saved=4)
        assert (moved.onset, moved.offset) == pytest.approx(
            (moved.question.onset - 0.02, moved.question.offset + 0.01)
        )
        card = client.card()
        missed = press("a", "ArrowLeft", "y", saved=5)
        assert missed.question is None and missed.onset == pytest.approx(card["onset"] - 0.02)
        drag(card["end"] - 0.4, card["end"] - 0.1)
        assert press("y", saved=6).offset == pytest.approx(card["end"] - 0.1, abs=0.01)
        card = client.card()
        drag(card["offset"], card["offset"] + 0.2)
        dragged = press("y", saved=7)
        assert dragged.question and dragged.offset == pytest.approx(card["offset"] + 0.2, abs=0.01)
        card = client.card()
        nothing = press("x", saved=8)
        assert [nothing.onset, nothing.offset] == card["passage"] and nothing.verdict == "no"
        assert {nothing.label, *nothing.also_absent} == {SCRIPT, AWKWARD}
        expect(page.locator("#summary")).to_contain_text(SCRIPT)
        assert not complaints

        page.route("**/answer?*", lambda route: route.abort())
        shown = page.locator("#candidate").get_attribute("data-candidate")
        page.keyboard.press("n")
        expect(page.locator("#problem")).to_contain_text("Not saved")
        assert page.locator("#candidate").get_attribute("data-candidate") == shown
        page.keyboard.press("Shift+Q")
        assert client.served.result(30)["given"] == 6
    page.close()
    assert {e.label for rows in sk.formats.read_labels(out / "raven").values() for e in rows} == {
        SCRIPT,
        AWKWARD,
    }
