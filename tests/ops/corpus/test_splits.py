import shutil

import pytest

from tests.ops.corpus.making import faults, json_lines, tree
from tests.support import SAMPLE_CORPUS, manifest, step
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.runner.api import UsageError

SPLITS = {"train": "a", "dev": "b", "test": "c"}


def each(**files):
    """These files for each split, whose one clip is a, b or c."""
    return {
        name.format(split=split, clip=clip): text.replace("CLIP", clip)
        for split, clip in SPLITS.items()
        for name, text in files.items()
    }


VOICE = "client_id\tpath\tsentence\n"
CORPORA = {
    "folders": each(**{"{split}/ann/{clip}.wav": ""}),
    "wrapped": each(**{"my-test-set/{split}-clean/ann/{clip}.wav": ""}),
    "in speakers": each(**{"ann/{split}/{clip}.wav": ""}),
    "an index each": each(**{"{split}/{clip}.wav": "", "{split}/metadata.csv": "CLIP|One"}),
    "one index": each(**{"{split}/{clip}.wav": ""})
    | {"metadata.jsonl": json_lines(*({"file_name": f"{s}/{c}.wav"} for s, c in SPLITS.items()))},
    "a column": each(**{"{clip}.wav": ""})
    | {"metadata.csv": "file_name,Split,text\na.wav,Train,A\nb.wav,valid,B\nc.wav,test,C"},
    "a key": each(**{"{clip}.wav": ""})
    | {"manifest.jsonl": json_lines(*({"audio": c, "subset": s} for s, c in SPLITS.items()))},
    "kaldi": each(**{"{clip}.wav": "", "data/{split}/wav.scp": "CLIP CLIP.wav"}),
    "wenet": each(**{"w/{clip}.wav": "", "{split}/data.list": '{"key":"CLIP","wav":"w/CLIP.wav"}'}),
    "speechbrain": each(
        **{"{clip}.wav": "", "{split}.csv": "ID,duration,wav,wrd\nCLIP,1,CLIP.wav,A"}
    ),
    "common voice": each(**{"clips/{clip}.mp3": "", "{split}.tsv": VOICE + "1\tCLIP.mp3\tOne"})
    | {"validated.tsv": VOICE + "".join(f"1\t{clip}.mp3\tOne\n" for clip in "abc")},
}


def clips(root, split=None, **options):
    return "".join(sorted(c.audio[-5] for c in read_corpus(root, split=split, **options).clips))


@pytest.mark.parametrize("name", CORPORA)
def test_what_a_corpus_holds_out_is_read_only_when_asked_for(tmp_path, name):
    root = tree(tmp_path, **CORPORA[name])
    assert [clips(root, split) for split in (None, "validation", "test", "all")] == [*"abc", "abc"]
    assert clips(root, held_out=True) == "c"
    corpus = read_corpus(root, split=None)
    assert corpus.findings == []
    assert any("left out for their split" in note for note in corpus.reading.notes)


@pytest.mark.parametrize(
    ("folders", "trained", "tested"),
    [
        (["vox1_dev_wav/wav", "vox1_test_wav/wav"], "a", "b"),
        (["train.100", "train.360", "val"], "ab", "c"),
        (["ann", "test"], "a", "b"),
        (["test-clean", "test-other"], "ab", "ab"),
        (["Dev", "Val", "Ernest", "trainer"], "abcd", "abcd"),
        (["ann/monday", "ann/mic_test"], "ab", "ab"),
    ],
)
def test_which_names_are_held_out(tmp_path, folders, trained, tested):
    root = tree(tmp_path, *(f"{f}/{clip}.wav" for f, clip in zip(folders, "abcd", strict=False)))
    assert (clips(root), clips(root, held_out=True)) == (trained, tested)


def test_a_fault_in_another_split_is_no_concern(tmp_path):
    root = tree(tmp_path, **CORPORA["an index each"])
    (root / "test/c.wav").unlink()
    (root / "test/metadata.csv").write_text("file_name,text\nc.wav,One\nd.wav,Two")
    tree(root, "test/d.wav")
    assert faults(read_corpus(root, split=None)) == []
    assert faults(read_corpus(root, split="test"))[0][0] == "missing-audio"


def test_a_split_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r'has no split "tset"\. It has dev, test, train'):
        clips(tree(tmp_path, **CORPORA["folders"]), "tset")


def test_a_dataset_is_read_whole_whatever_it_was_made_from(project):
    for split, speaker in (("train", "uz-male"), ("test", "uz-female")):
        (project.folder / "corpus" / split).mkdir(parents=True)
        shutil.copy(SAMPLE_CORPUS / speaker / "01.flac", project.folder / "corpus" / split)
    project.write(
        step("all", "resample", input="corpus", split="all"),
        step("again", "resample", input="${steps.all.dataset}"),
    )
    assert [clip["id"] for clip in manifest(project.run().steps["again"])] == [
        "test/01",
        "train/01",
    ]
    assert "plain, only train" in project.cli("audit", "corpus").stdout


def test_a_clip_is_held_out_if_its_row_or_its_folder_says_so(tmp_path):
    cells = {"train/a": "train", "train/b": "test", "test/c": "train", "train/d": "fold3"}
    rows = "".join(f"{clip}.wav,{cell},One\n" for clip, cell in cells.items())
    table = f"file_name,split,text\n{rows}train/gone.wav,test,Two"
    root = tree(tmp_path, *(f"{clip}.wav" for clip in cells), **{"metadata.csv": table})
    assert (clips(root), clips(root, held_out=True)) == ("ad", "bc")
    corpus = read_corpus(root, split=None)
    assert corpus.findings == [] and any("fold3" in note for note in corpus.reading.notes)
    assert clips(root, columns={"split": None}) == "abd"
    assert clips(root / "metadata.csv") == "acd"
