import pytest

from tests.ops.corpus.making import tree
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.ops.families.speaker_encoder.trial_lists import read_trials
from voxrecipe.runner.api import UserError


def read(folder, content):
    corpus = read_corpus(tree(folder / "corpus", "0.wav", "1.wav", "a.wav", "b.wav"))
    trials = read_trials(str(tree(folder, trials=content) / "trials"), "utf-8", corpus)
    ids = [clip.id for clip in corpus.clips]
    return [(ids[a], ids[b], same) for a, b, same in zip(*trials, strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        "a b tgt\n0 1 imp",
        "a b target\n0 1 non-target\n",
        "a b TARGET\r\n0 1 Impostor\r\n",
        "a b 1\n0 1 0",
        "1 a b\n0 0 1",
        "True a b\nFalse 0 1",
        "label,enrol,test\nsame,a.wav,b.wav\n,,\ndifferent,0.wav,1.wav",
        '"a";"b";"yes"\n"0";"1";"no"',
        "modelid\tsegmentid\tside\ttargettype\na\tb\ta\ttarget\n0\t1\ta\tnontarget",
    ],
)
def test_the_usual_spellings(tmp_path, content):
    assert read(tmp_path, content) == [("a", "b", True), ("0", "1", False)]


@pytest.mark.parametrize("content", ["a b maybe\na 0 imp\nb 1 tgt", "a b 0.73\na 0 0\nb 1 1"])
def test_an_unknown_label_is_no_header(tmp_path, content):
    with pytest.raises(UserError, match="trials:1: expected"):
        read(tmp_path, content)
