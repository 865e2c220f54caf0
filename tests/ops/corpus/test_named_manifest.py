"""The files that a manifest names, whether it is given by its folder or by its own path."""

import os

import pytest

from tests.ops.corpus.making import faults, json_lines, tree
from voxrecipe.ops.corpus import named_files, read_corpus


def test_both_ways_find_the_same_clips(tmp_path):
    root = tree(tmp_path / "corpus", "a.wav", "wavs/a.wav", "ann/b.flac", "ann/c.wav", "d.txt")
    tree(tmp_path, "far/e.wav")
    (root / "link.wav").symlink_to(tmp_path / "far/e.wav")
    os.mkfifo(root / "pipe.wav")
    good = ["a.wav", "wavs/a.wav", "./ann/b.flac", f"{root}/ann/c.wav", "../far/e.wav", "link.wav"]
    rows = ({"audio": name} for name in [*good, "d.txt", "ann/B.flac", "no/f.wav", "pipe.wav"])
    (manifest := root / "manifest.jsonl").write_text(json_lines(*rows))

    corpus = read_corpus(manifest)
    expected = [os.path.normpath(root / name) for name in good]
    assert [clip.audio for clip in corpus.clips] == expected == named_files(manifest)[:6]
    assert corpus.clips == read_corpus(root).clips
    assert [check for check, _, _ in faults(corpus)] == ["missing-audio"] * 3 + ["undecodable"]


@pytest.mark.parametrize(
    ("last", "columns"),
    [
        ({"audio": "../far/e.wav", "other": ""}, None),
        ({"audio": "a.wav", "other": "", "audio_filepath": "../far/e.wav"}, None),
        ({"audio": "a.wav", "other": "../far/e.wav"}, {"audio": "other"}),
        ({"path": "../far/e.wav"}, None),
    ],
)
def test_one_line_that_leads_out_of_the_folder_is_noticed(tmp_path, last, columns):
    root, inside = tmp_path / "corpus", {"audio": "a.wav", "other": "a.wav"}
    tree(tmp_path, "far/e.wav", "corpus/a.wav")
    (root / "manifest.jsonl").write_text(json_lines(inside, inside))
    assert named_files(root, columns=columns) == []
    (root / "manifest.jsonl").write_text(json_lines(inside, last))
    assert named_files(root, columns=columns) == [str(tmp_path / "far/e.wav")]
