"""Trees and lists as other people's apps and training scripts leave them."""

import shutil

import pytest

from tests.ops.corpus.making import faults, json_lines, said, tree
from tests.support import SAMPLE_CORPUS, step
from voxrecipe.ops.corpus import read_corpus


def two_levels(root, tops, inner):
    return tree(root, *(f"{top}/{each}/1.flac" for top in tops for each in inner))


def test_the_users_of_two_apps_are_four_speakers(tmp_path):
    corpus = read_corpus(two_levels(tmp_path, ["appA", "appB"], ["user1", "user2"]))
    names = ["appA-user1", "appA-user2", "appB-user1", "appB-user2"]
    assert ([clip.speaker for clip in corpus.clips], corpus.findings) == (names, [])


@pytest.mark.parametrize(
    ("tops", "inner", "is_doubtful"),
    [
        (["north", "south"], ["ann", "bob"], True),
        (["north", "south"], ["p225", "p226"], True),
        (["ann", "bob"], ["session1", "2024-01-02", "7"], False),
        (["ann"], ["chapter1", "chapter2"], False),
        (["ann_part1", "bob_part1"], ["1", "2"], False),
        (["speaker1", "speaker2"], ["happy", "sad"], False),
    ],
)
def test_two_levels_that_could_each_be_the_speakers_are_a_doubt(tmp_path, tops, inner, is_doubtful):
    corpus = read_corpus(two_levels(tmp_path, tops, inner))
    assert {clip.speaker for clip in corpus.clips} == set(tops)
    assert faults(corpus) == [("guess", None, f"{tops[0]}/")] * is_doubtful
    assert read_corpus(tmp_path, speaker_pattern="{speaker}/**").findings == []


def test_ops_and_the_audit_refuse_to_guess_between_two_levels(project):
    for folder in ("north/ann", "north/bob", "south/cy", "south/di"):
        shutil.copytree(SAMPLE_CORPUS / "uz-female", project.folder / "c" / "wav" / folder)
    project.write(step("pick", "select", input="c"))
    advice = 'to "*/*/{speaker}/**", and if not, to "*/{speaker}/**"'
    assert advice in project.run(expect=1).stderr
    assert advice in project.cli("audit", project.folder / "c", expect=2).stderr
    for pattern, speakers in (("*/*/{speaker}/**", 4), ("*/{speaker}/**", 2)):
        project.write(step("pick", "select", input="c", speaker_pattern=pattern))
        assert project.run().steps["pick"]["metrics"]["speakers"] == speakers


def test_speakers_that_the_clips_name_leave_no_doubt(tmp_path):
    root = two_levels(tmp_path, ["north"], ["x", "y"])
    tree(root, **{f"north/{each}/1.speaker": each for each in "xy"})
    assert [clip.speaker for clip in read_corpus(root, guess_speakers=False).clips] == ["x", "y"]


def test_a_part_with_an_index_for_each_speaker_is_no_speaker(tmp_path):
    folders = [f"{part}/{name}" for part in ("disc1", "disc2") for name in ("ann", "bob")]
    tree(
        tmp_path, *(f"{f}/1.wav" for f in folders), **{f"{f}/metadata.csv": "1|A" for f in folders}
    )
    assert said(read_corpus(tmp_path)) == [("ann", "A"), ("bob", "A")] * 2


@pytest.mark.parametrize(
    ("audio", "fields"),
    [
        ("k.audio.wav", {"k.txt": "One", "k.speaker": "ann"}),
        ("k.audio.wav", {"k.transcript.txt": "One", "k.speaker_id.txt": "ann\n"}),
        ("k.audio.flac", {"k.json": '{"text": "One", "speaker": "ann"}'}),
        ("k.wav", {"k.text": "One", "k.meta.json": '{"speaker": "ann"}'}),
    ],
)
def test_the_fields_of_a_webdataset_sample(tmp_path, audio, fields):
    corpus = read_corpus(tree(tmp_path, audio, **fields))
    assert (said(corpus), corpus.findings) == ([("ann", "One")], [])


@pytest.mark.parametrize("audio", [["k.1.wav"], ["k.audio.wav", "k.noise.wav"]])
def test_a_text_that_may_be_another_clips_is_not_taken(tmp_path, audio):
    corpus = read_corpus(tree(tmp_path, *audio, **{"k.txt": "One"}))
    assert said(corpus) == [(None, None)] * len(audio)
    assert faults(corpus) == [("unused-transcript", None, "k.txt")]


@pytest.mark.parametrize(
    ("index", "content", "speakers"),
    [
        ("filelists/val.txt", "DUMMY1/a.wav|One two.\nDUMMY1/b.wav|Two one.\n", [None, None]),
        ("filelists/a.txt.cleaned", "DUMMY1/a.wav|4|One two.\nDUMMY1/b.wav|4|Two one.", ["4", "4"]),
        (
            "data/train/data.list",
            json_lines(
                {"key": "a", "wav": "DUMMY1/a.wav", "txt": "One two."},
                {"key": "b", "wav": "DUMMY1/b.wav", "txt": "Two one."},
            ),
            [None, None],
        ),
    ],
)
def test_a_list_whose_paths_start_above_it(tmp_path, index, content, speakers):
    tree(tmp_path, "LJ/wavs/a.wav", "LJ/wavs/b.wav", **{index: content})
    (tmp_path / "DUMMY1").symlink_to("LJ/wavs")
    corpus = read_corpus(tmp_path / index)
    assert said(corpus) == list(zip(speakers, ["One two.", "Two one."], strict=True))
    assert [clip.audio for clip in corpus.clips] == [f"{tmp_path}/LJ/wavs/{c}.wav" for c in "ab"]
    assert corpus.findings == []


@pytest.mark.parametrize(
    ("speakers", "texts"),
    [
        (["4", "", "5"], ["One two.", "Is it?", "Go on."]),
        (["4", "5", "6"], ["One two.", "Is it?", "Go on."]),
        (["", "", "4"], ["every reader was given this same sentence"] * 3),
    ],
)
def test_a_vits_list_keeps_the_speakers_that_it_names(tmp_path, speakers, texts):
    rows = "".join(map("{}.wav|{}|{}\n".format, "abc", speakers, texts))
    corpus = read_corpus(tree(tmp_path, "a.wav", "b.wav", "c.wav", **{"l.txt": rows}) / "l.txt")
    assert said(corpus) == [(who or None, text) for who, text in zip(speakers, texts, strict=True)]


def test_speakers_that_pandas_wrote_as_floats_are_pointed_out(tmp_path):
    table = {"l.txt": "a.wav|4.0|One two.\nb.wav||Go on.\n"}
    corpus = read_corpus(tree(tmp_path, "a.wav", "b.wav", **table) / "l.txt")
    assert [finding.check for finding in corpus.findings] == ["unused-transcript"]


def test_numbers_that_are_read_aloud_are_no_speakers(tmp_path):
    table = {"l.txt": "a.wav|21|twenty one\nb.wav|4|four\n"}
    corpus = read_corpus(tree(tmp_path, "a.wav", "b.wav", **table) / "l.txt")
    assert said(corpus) == [(None, "twenty one"), (None, "four")]


def test_one_missing_file_is_not_looked_for_above(tmp_path):
    table = {"mine/metadata.csv": "wavs/a.wav|One\nwavs/b.wav|Two"}
    corpus = read_corpus(tree(tmp_path, "mine/wavs/a.wav", "wavs/b.wav", **table) / "mine")
    assert faults(corpus) == [("missing-audio", "b", "metadata.csv:2")]


@pytest.mark.parametrize("texts", [["_", "_"], ["infer", "-"], ["N/A", None], ["<unk>"], ["?", ""]])
def test_a_speaker_manifest_with_placeholders_for_text(tmp_path, texts):
    rows = [{"audio_filepath": f"{n}.wav", "label": "a", "text": t} for n, t in enumerate(texts)]
    tree(tmp_path, *(row["audio_filepath"] for row in rows), **{"manifest.json": json_lines(*rows)})
    corpus = read_corpus(tmp_path)
    assert (said(corpus), corpus.findings) == ([("a", None)] * len(texts), [])
