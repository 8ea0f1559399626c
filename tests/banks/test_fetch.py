import hashlib
import io
import json
import random
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from synthkit.banks import fetch as download
from synthkit.banks.fetch import fetch
from synthkit.banks.manifest import Manifest, load_manifest, locate
from synthkit.errors import SynthkitError
from synthkit.formats.tables import read_table
from testkit.data import real_data

SOUND = random.Random(0).randbytes(400_000)
URBAN_SOUND = {
    "UrbanSound8K/audio/fold5/100032-3-0-0.wav": SOUND,
    "UrbanSound8K/metadata/UrbanSound8K.csv": b"slice_file_name,fsID,start,end,salience,fold,classID,class\n"
    b"100032-3-0-0.wav,100032,58.5,62.5,1,5,3,dog_bark\n",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        if self.headers["User-Agent"].startswith("python-requests"):
            return self.send_error(403)
        if self.path == "/silent":
            return server.may_answer.wait(60)
        if self.path not in server.files:
            return self.send_error(404)
        start *= server.resumes
        if not (body := server.files[self.path][start:]):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.cuts.pop(0)] if server.cuts else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHKIT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY_WAITS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.cuts, server.starts, server.resumes = {}, [], [], True
        server.may_answer = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def one_file(server):
    server.files["/a"] = SOUND
    file = {
        "path": "dog/a.wav",
        "checksum": f"sha256:{hashlib.sha256(SOUND).hexdigest()}",
        "url": f"{server.url}/a",
        "rows": [{"label": "-dog", "author": "A, B"}],
    }
    return Manifest(format=1, name="mine", licence="CC0", files=[file])


def urban_sound(server, packed):
    """The built-in manifest, with a stand-in archive on the local server."""
    server.files["/u"] = packed
    data = load_manifest("urbansound8k").model_dump()
    data["archive"].update(url=f"{server.url}/u", checksum=f"md5:{hashlib.md5(packed).hexdigest()}")
    return Manifest(**data)


def tarred(files, *links):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for kind, target in links:
            link = tarfile.TarInfo("link")
            link.type, link.linkname = kind, str(target)
            archive.addfile(link)
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return packed.getvalue()


def rows(location):
    return [row.cells for row in read_table(location.table, ["path", "label"]).rows]


def test_fetch_then_locate_then_repair(server, tmp_path):
    manifest, path = one_file(server), tmp_path / "mine.json"
    path.write_text(manifest.model_dump_json())
    with pytest.raises(SynthkitError, match=r"has not been fetched: run `synthkit fetch .*mine\.json`"):
        locate(str(path))
    location = fetch(manifest)
    assert location == locate(str(path)) == fetch(manifest)
    assert rows(location) == [{"path": "dog/a.wav", "label": "-dog", "author": "A, B", "licence": "CC0"}]
    assert server.starts == [0]
    (location.folder / "dog/a.wav").write_bytes(b"damaged")
    assert (fetch(manifest).folder / "dog/a.wav").read_bytes() == SOUND


@pytest.mark.parametrize("resumes", [True, False])
def test_cut_connections(server, resumes):
    server.resumes, server.cuts = resumes, [70_000] * (4 if resumes else 2)
    assert (fetch(one_file(server)).folder / "dog/a.wav").read_bytes() == SOUND
    if resumes:
        assert len(set(server.starts)) == 5


def test_a_failed_fetch_is_carried_on_by_the_next(server):
    manifest = one_file(server)
    server.cuts = [200_000, 0, 0]
    with pytest.raises(SynthkitError, match="run the command again"):
        fetch(manifest)
    assert not (manifest.home / "files/dog/a.wav").exists()
    assert (fetch(manifest).folder / "dog/a.wav").read_bytes() == SOUND
    assert server.starts[-1] > 100_000


def test_a_leftover_longer_than_the_file_is_started_again(server):
    manifest = one_file(server)
    (manifest.home / "files/dog").mkdir(parents=True)
    (manifest.home / "files/dog/.a.wav.partial").write_bytes(SOUND * 2)
    assert (fetch(manifest).folder / "dog/a.wav").read_bytes() == SOUND


def test_wrong_hash_and_missing_file(server):
    manifest = one_file(server)
    server.files["/a"] = b"something else"
    with pytest.raises(SynthkitError, match="not the manifest's sha256:"):
        fetch(manifest)
    assert not list(manifest.home.glob("files/dog/*"))
    server.files.clear()
    with pytest.raises(SynthkitError, match="404"):
        fetch(manifest)
    assert len(server.starts) == 2


@pytest.mark.parametrize("pack", [tarred, zipped])
@pytest.mark.parametrize("source", [None, "u.pack", "copy", "copy/UrbanSound8K"])
def test_urbansound8k_layout(server, tmp_path, pack, source):
    manifest = urban_sound(server, pack(URBAN_SOUND))
    (tmp_path / "u.pack").write_bytes(server.files["/u"])
    for name, contents in URBAN_SOUND.items():
        (tmp_path / "copy" / name).parent.mkdir(parents=True)
        (tmp_path / "copy" / name).write_bytes(contents)
    before = set(tmp_path.rglob("*"))
    location = fetch(manifest, source and tmp_path / source)
    (row,) = rows(location)
    assert [row[name] for name in ("label", "fold", "recording")] == ["dog_bark", "5", "100032"]
    assert "BY-NC" in row["licence"] and "onset" not in row
    assert (location.folder / row["path"]).read_bytes() == SOUND
    assert fetch(manifest) == location
    assert len(server.starts) == (source is None)
    assert {path for path in tmp_path.rglob("*") if not path.is_relative_to(tmp_path / "data")} == before


def test_a_wrong_or_incomplete_copy_is_refused(server, tmp_path):
    manifest = urban_sound(server, tarred(URBAN_SOUND))
    (tmp_path / "u.pack").write_bytes(server.files["/u"][:-9])
    with pytest.raises(SynthkitError, match="is incomplete"):
        fetch(manifest, tmp_path / "u.pack")
    shutil.copytree(fetch(manifest).folder / "metadata", tmp_path / "copy/metadata")
    with pytest.raises(SynthkitError, match=r"lacks 1 of the files.*100032-3-0-0\.wav"):
        fetch(manifest, tmp_path / "copy")


def test_members_cannot_leave_their_folder(server, tmp_path):
    outside = ["../escaped", "a/../../../escaped", "..\\escaped", str(tmp_path / "escaped")]
    archives = [pack({**URBAN_SOUND, name: b"x"}) for name in outside for pack in (tarred, zipped)]
    archives.append(tarred({"link/escaped": b"x"}, (tarfile.SYMTYPE, tmp_path)))
    archives.append(tarred({"link": b"x"}, (tarfile.LNKTYPE, tmp_path / "escaped")))
    for packed in archives:
        manifest = urban_sound(server, packed)
        with pytest.raises(SynthkitError, match="refused, since its member"):
            fetch(manifest)
        assert not (manifest.home / "files").exists()
    assert not list(tmp_path.rglob("*escaped"))


def test_broken_and_swollen_archives(server):
    with pytest.raises(SynthkitError, match="not a complete tar or zip"):
        fetch(urban_sound(server, tarred(URBAN_SOUND)[:100_000]))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("zeros", bytes(2_000_000))
    with pytest.raises(SynthkitError, match="times its size"):
        fetch(urban_sound(server, packed.getvalue()))


def test_esc10_manifest_matches_the_real_files():
    location = fetch(load_manifest("esc10"), real_data("esc10"))
    assert location == locate("esc10")
    published = [row.cells for row in read_table(location.folder / "clips.csv", []).rows]
    assert len(published) == 400
    assert all(ours.items() <= theirs.items() for ours, theirs in zip(rows(location), published, strict=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2, "new": 1}, "format version 2.*upgrade synthkit"),
        ({"format": None}, "not a manifest"),
        ({"name": "../up"}, "name: "),
        ({"files": []}, "either `files` or `archive`"),
        ({"files": [{"path": "../a.wav", "checksum": "md5:" + "0" * 32}]}, r"files\.0\.path: .*outside"),
        ({"license": "x"}, "did you mean 'licence'"),
    ],
)
def test_bad_manifests(server, tmp_path, change, message):
    (tmp_path / "m.json").write_text(json.dumps(one_file(server).model_dump() | change))
    with pytest.raises(SynthkitError, match=message):
        load_manifest(str(tmp_path / "m.json"))


def test_a_misspelled_name_gets_the_nearest():
    with pytest.raises(SynthkitError, match="did you mean 'esc10'"):
        locate("esc-10")


def test_a_silent_server_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.05)
    with pytest.raises(SynthkitError, match=r"timed out.*timeout=0\.05"):
        download.download(f"{server.url}/silent", "md5:0", tmp_path / "a.wav")


def test_an_archive_is_not_lost_with_the_folder_that_it_replaces(server):
    manifest = urban_sound(server, packed := tarred(URBAN_SOUND))
    (archive := fetch(manifest).folder / "mine.tar.gz").write_bytes(packed)
    with pytest.raises(SynthkitError, match="move it out first"):
        fetch(manifest, archive)
    assert archive.exists()
