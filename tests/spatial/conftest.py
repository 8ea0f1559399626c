import pytest

from testkit.workshop import bank, hiss, tone

RATE = 24000


@pytest.fixture(scope="session")
def noises(tmp_path_factory):
    return bank(tmp_path_factory.mktemp("noises"), RATE, {"a": hiss(2, RATE, 1), "b": hiss(2, RATE, 2)})


@pytest.fixture(scope="session")
def steady(tmp_path_factory):
    return bank(
        tmp_path_factory.mktemp("steady"), RATE, {str(each): tone(each, 2, RATE) for each in (500, 7000)}
    )
