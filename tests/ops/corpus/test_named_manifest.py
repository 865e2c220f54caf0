"""A manifest that is given by its own path, so that no folder is walked."""

import os

from tests.ops.corpus.making import faults, json_lines, tree
from voxrecipe.ops.corpus import named_files, read_corpus


def test_it_finds_the_clips_that_its_folder_does(tmp_path):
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
