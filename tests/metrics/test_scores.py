import numpy as np
import pytest

from synthkit.errors import SynthkitError
from synthkit.formats.scores import FrameScores, read_scores, write_scores


def test_float32_scores_and_odd_class_names_survive_a_file(tmp_path):
    classes = ["Label", 'a "b", c', "été"]
    scores = FrameScores.regular(np.random.default_rng(0).random((50, 3), np.float32), 256 / 22050, classes)
    write_scores(tmp_path / "a.b.tsv", scores)
    read = read_scores(tmp_path)["a.b"]
    assert read.classes == tuple(classes)
    np.testing.assert_array_equal(read.values.astype(np.float32), scores.values)
    np.testing.assert_allclose(read.edges, scores.edges, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a.tsv:1: expected a header"),
        ("onset\toffset\tdog\n", "a.tsv: .*at least one frame"),
        ("onset\toffset\tdog\n0\t1\n", "a.tsv:2: expected 3 numbers"),
        ("onset\toffset\tdog\n0\t1\tnan\n", "a.tsv: the score for 'dog' at 0 s"),
        ("onset\toffset\tdog\n0\t1\t0\n2\t3\t0\n", "a.tsv:3: the frame starts at 2"),
        ("onset\toffset\tdog\n1\t0\t0\n", "a.tsv: .*and increase"),
        ("onset\toffset\tdog\tdog\n0\t1\t0\t0\n", "a.tsv: .*repeat"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "a.tsv").write_text(text)
    with pytest.raises(SynthkitError, match=message):
        read_scores(tmp_path)


def test_transposed_scores_are_refused():
    with pytest.raises(SynthkitError, match=r"\(frames, classes\)"):
        FrameScores.regular(np.zeros((2, 100)), 0.1, ["dog", "cat"])
