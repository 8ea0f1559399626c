import os
from pathlib import Path

from synthkit.runtime.cache_place import cache_folder
from synthkit.runtime.workers import in_parallel


def test_workers_follow_a_change_of_folder_or_cache(tmp_path, monkeypatch):
    def surroundings():
        return set(in_parallel(lambda _: (os.getpid(), Path.cwd(), cache_folder()), range(4), 2))

    surroundings()
    for change in (
        lambda: monkeypatch.chdir(tmp_path),
        lambda: monkeypatch.setenv("SYNTHKIT_CACHE", "other"),
    ):
        change()
        seen = surroundings()
        assert os.getpid() not in {each[0] for each in seen}
        assert {each[1:] for each in seen} == {(Path.cwd(), cache_folder())}
