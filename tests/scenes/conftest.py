import pytest

from testkit.workshop import bank, hiss, tone

RATE = 16000
PITCHES = {"low": 400, "middle": 1100, "high": 2900}


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """Three classes of four steady 3 s tones."""
    sounds = {
        f"{label}/{at}": tone(hertz + 10 * at, 3, RATE) for label, hertz in PITCHES.items() for at in range(4)
    }
    return bank(tmp_path_factory.mktemp("tones"), RATE, sounds)


@pytest.fixture(scope="session")
def places(tmp_path_factory):
    sounds = {"short": hiss(1.5, RATE, 1), "long": hiss(20, RATE, 2)}
    return {"places": bank(tmp_path_factory.mktemp("places"), RATE, sounds)}
