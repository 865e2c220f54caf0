import os
import subprocess
import sys
import unicodedata

import pytest

from tests.ops.corpus.making import faults, json_lines, tree
from tests.support import SAMPLE_CORPUS
from voxrecipe.ops.corpus import named_files, read_corpus
from voxrecipe.runner.api import UsageError, UserError


def rows(corpus, *fields):
    return [tuple(getattr(clip, field) for field in ("id", *fields)) for clip in corpus.clips]


def test_speaker_folders_take_text_from_beside_the_clip_or_from_the_chapter(tmp_path):
    texts = {
        "ann/a.txt": "\ufeffOne\r\ntwo\r\n",
        "ann/b.LAB": "Three",
        "7/2/7-2.trans.txt": "7-2-0 FOUR\n",
    }
    corpus = read_corpus(tree(tmp_path, "ann/a.wav", "ann/b.WAV", "7/2/7-2-0.flac", **texts))
    assert corpus.layout == "speakers"
    assert rows(corpus, "speaker", "text", "origin") == [
        ("7/2/7-2-0", "7", "FOUR", "7/2/7-2.trans.txt:1"),
        ("ann/a", "ann", "One two", "ann/a.wav"),
        ("ann/b", "ann", "Three", "ann/b.WAV"),
    ]
    assert corpus.clips[1].audio == str(tmp_path / "ann/a.wav")
    assert not corpus.findings


def test_hidden_files_are_not_clips_and_equal_names_stay_apart(tmp_path):
    names = "a.wav a.flac b.v2.mp3 ._a.wav .trash/c.wav __MACOSX/d.wav notes.pdf README.txt"
    corpus = read_corpus(tree(tmp_path, *names.split()))
    assert (corpus.layout, corpus.findings) == ("plain", [])
    assert rows(corpus, "speaker") == [("a.flac", None), ("a.wav", None), ("b.v2", None)]


def test_a_folder_named_for_its_content_is_no_speaker(tmp_path):
    voxceleb = read_corpus(tree(tmp_path / "1", "wav/id1/x/1.wav", "wav/id2/y/1.wav"))
    assert rows(voxceleb, "speaker") == [("id1/x/1", "id1"), ("id2/y/1", "id2")]
    splits = read_corpus(tree(tmp_path / "3", "dev-clean/7/1/a.flac", "train-clean-100/8/1/a.flac"))
    assert [clip.speaker for clip in splits.clips] == ["7", "8"]
    assert read_corpus(tree(tmp_path / "2", "wavs/a.wav")).layout == "plain"
    assert rows(read_corpus(tmp_path / "1", layout="plain"), "speaker")[0] == ("id1/x/1", None)


def test_folder_faults_are_reported_where_they_are(tmp_path):
    texts = {"a.txt": "Fine", "c.txt": " \n", "d.txt": b"caf\xe9", "gone.txt": "Lost"}
    corpus = read_corpus(tree(tmp_path, "a.wav", "b.wav", "c.wav", "d.wav", **texts))
    assert rows(corpus) == [("a",), ("b",)]
    assert sorted(faults(corpus), key=str) == [
        ("bad-transcript", "d", "d.wav"),
        ("empty-text", "c", "c.wav"),
        ("no-transcript", "b", "b.wav"),
        ("unused-transcript", None, "gone.txt"),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
def test_a_name_that_is_not_utf8_is_reported(tmp_path):
    corpus = read_corpus(tree(tmp_path, "a.wav", os.fsdecode(b"caf\xe9.wav")))
    assert faults(corpus) == [("bad-name", None, "caf\\udce9.wav")]
    assert rows(corpus) == [("a",)]


def test_a_slow_drive_gives_the_same_transcripts(monkeypatch):
    expected = read_corpus(SAMPLE_CORPUS)
    monkeypatch.setattr("voxrecipe.runner.contract.pool._FIRST_SLACK_SECONDS", -1)
    assert read_corpus(SAMPLE_CORPUS) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", 'speaker_id,file_name,sentence\n7,data/a.wav,"Hi, ""you"""\n'),
        (
            "metadata.jsonl",
            json_lines({"file_name": "data/a.wav", "transcription": 'Hi, "you"', "speaker": 7}),
        ),
    ],
)
def test_audiofolder(tmp_path, name, text):
    corpus = read_corpus(tree(tmp_path, "data/a.wav", **{name: text}))
    assert (corpus.layout, corpus.findings) == ("audiofolder", [])
    assert rows(corpus, "speaker", "text") == [("data/a", "7", 'Hi, "you"')]


def test_subfolders_with_their_own_tables_are_splits_or_speakers(tmp_path):
    tables = {f"{name}/metadata.csv": "a|Hi\n" for name in ("ann", "train")}
    files = "ann/wavs/a.wav", "train/a.wav", "bob/a.wav"
    corpus = read_corpus(tree(tmp_path, *files, **tables, **{"bob/a.txt": "Ho"}))
    assert rows(corpus, "speaker", "text") == [
        ("ann/wavs/a", "ann", "Hi"),
        ("train/a", None, "Hi"),
        ("bob/a", "bob", "Ho"),
    ]
    assert not corpus.findings


def test_nemo_manifest_may_name_audio_elsewhere(tmp_path):
    outside, inside = tmp_path / "far/x/a.wav", tmp_path / "set/b.wav"
    manifest = json_lines(
        {"audio_filepath": outside, "duration": 1.5, "text": "One", "label": "ann"},
        {"audio_filepath": inside, "duration": "2", "text": "Two", "offset": 0},
        {"audio_filepath": "../far/x/c.wav", "text": "Three"},
    )
    tree(tmp_path, "far/x/a.wav", "far/x/c.wav", "set/b.wav", **{"set/manifest.json": manifest})
    folder = tmp_path / "set"
    for path in (folder, folder / "manifest.json"):
        corpus = read_corpus(path)
        assert (corpus.layout, corpus.findings) == ("manifest", [])
        assert rows(corpus, "duration", "speaker") == [
            ("x/a", 1.5, "ann"),
            ("b", 2, None),
            ("x/c", None, None),
        ]
    far = [str(outside), str(outside.with_name("c.wav"))]
    assert named_files(folder) == far
    assert sorted(named_files(folder / "manifest.json")) == [*far, str(inside)]


def test_absolute_paths_are_recognised_through_a_link(tmp_path):
    real = tmp_path / "real"
    tree(real, "a.wav", **{"manifest.jsonl": json_lines({"audio_filepath": real / "a.wav"})})
    (tmp_path / "link").symlink_to(real)
    corpus = read_corpus(tmp_path / "link")
    assert (rows(corpus), corpus.findings) == ([("a",)], [])


def test_a_bad_json_line_costs_only_itself(tmp_path):
    lines = [
        '{"id": "x", "audio": "a.wav"}',
        '{"audio": "b.wav",',
        '{"text": "no audio"}',
        '{"audio": "b.wav", "duration": -1}',
        "",
        '{"id": "x", "audio": "b.wav"}',
        '{"audio": "/moved/away/a.wav"}',
    ]
    corpus = read_corpus(tree(tmp_path, "a.wav", "b.wav", **{"manifest.jsonl": "\r\n".join(lines)}))
    assert rows(corpus) == [("x",)]
    assert [(check, origin[-1]) for check, _, origin in faults(corpus)] == [
        *(("bad-row", line) for line in "234"),
        ("missing-audio", "7"),
        ("duplicate-id", "6"),
    ]
    assert "(a.wav exists)" in corpus.findings[3].message
    assert corpus.findings[3].path == "/moved/away/a.wav"


def test_a_manifest_of_blank_transcripts_is_untranscribed(tmp_path):
    manifest = json_lines(*({"audio_filepath": name, "text": "-"} for name in ("a.wav", "b.wav")))
    corpus = read_corpus(tree(tmp_path, "a.wav", "b.wav", **{"manifest.jsonl": manifest}))
    assert (rows(corpus, "text"), corpus.errors) == ([("a", None), ("b", None)], [])


def test_instructs2s_pairs_by_name(tmp_path):
    turns = [f"d/d-{k}-{side}.wav" for k in (1, 10) for side in ("user", "assistant")]
    corpus = read_corpus(tree(tmp_path, *turns, "d/d-2-user.wav"))
    assert corpus.layout == "instructs2s"
    assert rows(corpus, "reply_to") == [
        ("d/d-1-user", None),
        ("d/d-1-assistant", "d/d-1-user"),
        ("d/d-2-user", None),
        ("d/d-10-user", None),
        ("d/d-10-assistant", "d/d-10-user"),
    ]
    assert faults(corpus) == [("half-pair", "d/d-2-user", "d/d-2-user.wav")]


@pytest.mark.parametrize("name", ["pairs.txt", "other.lst"])
def test_instructs2s_pairs_by_file(tmp_path, name):
    pairs = f"user assistant\nq.wav\ta 1.wav\n{tmp_path}/q.wav  ./b.wav\nc.wav gone.wav\nd.wav\n"
    tree(tmp_path, "q.wav", "a 1.wav", "b.wav", "c.wav", "d.wav", **{name: pairs})
    corpus = read_corpus(tmp_path, pairs_file=None if name == "pairs.txt" else str(tmp_path / name))
    assert rows(corpus, "reply_to") == [
        ("q", None),
        ("a 1", "q"),
        ("b", "q"),
        ("c", None),
        ("d", None),
    ]
    assert faults(corpus) == [
        ("skipped-row", None, f"{name}:1"),
        ("missing-audio", "gone", f"{name}:4"),
        ("half-pair", "d", f"{name}:5"),
    ]


def test_layout_settles_a_doubt(tmp_path):
    indexes = {
        "metadata.csv": "a|From the table\n",
        "manifest.jsonl": '{"audio": "a.wav", "text": "From JSON"}',
    }
    tree(tmp_path, "a.wav", **indexes)
    with pytest.raises(UsageError, match=r'both manifest.jsonl and metadata.csv.*"layout"'):
        read_corpus(tmp_path)
    assert read_corpus(tmp_path, layout="ljspeech").clips[0].text == "From the table"
    assert read_corpus(tmp_path, layout="manifest").clips[0].text == "From JSON"
    assert read_corpus(tmp_path, layout="plain").clips[0].text is None


def test_a_name_typed_with_composed_accents_finds_a_file_saved_without(tmp_path):
    tree(
        tmp_path, unicodedata.normalize("NFD", "wavs/café 1.wav"), **{"metadata.csv": "café 1|Oui"}
    )
    corpus = read_corpus(tmp_path)
    assert (len(corpus.clips), corpus.findings) == (1, [])


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"notes.pdf": ""}, {}, "holds no audio files"),
        ({"a.wav": ""}, {"layout": "ljspeech"}, "needs metadata.csv"),
        ({"a.wav": ""}, {"encoding": "utf-9"}, 'unknown encoding "utf-9"'),
        ({"a.wav": "", "manifest.json": '[{"audio": "a.wav"}]'}, {}, "JSON Lines"),
        (
            {"dataset.json": '{"format": "voxrecipe-dataset", "version": 2}'},
            {},
            "version 2 is newer",
        ),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, files, options, message):
    with pytest.raises(UserError, match=message):
        read_corpus(tree(tmp_path, **files), **options)
    assert named_files(tmp_path, **options) == []


@pytest.mark.parametrize(("name", "advice"), [("a.tar.gz", "Unpack it"), ("a.xlsx", "as CSV")])
def test_an_archive_or_a_workbook_gets_advice(tmp_path, name, advice):
    with pytest.raises(UsageError, match=advice):
        read_corpus(tree(tmp_path, name) / name)


def test_one_audio_file_is_a_corpus():
    [clip] = read_corpus(SAMPLE_CORPUS / "uz-male/01.flac").clips
    assert (clip.id, clip.text) == ("01", "Salom, yaxshimisiz?")


def test_the_sample_corpus_is_small_and_whole():
    corpus = read_corpus(SAMPLE_CORPUS)
    assert not corpus.findings
    assert len({clip.speaker for clip in corpus.clips}) == 6
    assert all(clip.text for clip in corpus.clips)
    assert sum(path.stat().st_size for path in SAMPLE_CORPUS.rglob("*")) < 2_000_000


@pytest.mark.slow
def test_declarations_and_reruns_import_no_audio_library():
    code = (
        "import sys, voxrecipe.ops.resample.work, voxrecipe.ops.resample.audit_command;"
        "print(*{'numpy', 'av', 'soundfile', 'num2words', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
