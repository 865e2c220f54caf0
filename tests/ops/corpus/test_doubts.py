"""What could be misread is read rightly, or named, and a setting settles it."""

import os
import unicodedata

import pytest

from tests.ops.corpus.making import faults, json_lines, said, tree
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.runner.api import UserError, list_files


@pytest.fixture
def read(tmp_path):
    def read(table, name="metadata.csv", clips="a", **options):
        files = (f"{clip}.wav" for clip in clips)
        return read_corpus(tree(tmp_path, *files, **{name: table}), **options)

    return read


@pytest.mark.parametrize(
    "row", ["a|Some words here|Linda Johnson", "a|yes|ann", "a|Room 12 is here|Linda Johnson"]
)
def test_a_third_column_unlike_the_second_is_not_the_text(read, row):
    with pytest.raises(UserError, match=r'cannot tell which of 3 columns.*"columns"'):
        read(row)
    _, text, speaker = row.split("|")
    for columns in ({"text": 2, "speaker": 3}, {"speaker": 3}):
        assert said(read(row, columns=columns)) == [(speaker, text)]


@pytest.mark.parametrize("stray", ["Either this|or that", "Yes|I said the best", "the cat|the dog"])
def test_a_stray_bar_costs_its_row(read, stray):
    corpus = read(f"a|One\nb|{stray}\nc|Three\nd|4 o'clock|four o'clock\ne|Five", clips="abcde")
    assert [clip.text for clip in corpus.clips] == ["One", "Three", "four o'clock", "Five"]
    assert faults(corpus) == [("bad-row", "b", "metadata.csv:2")]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Dr. Müller paid $5.", "Doctor Muller paid five dollars."),
        ("Mrs. De Mohrenschildt", "Misess De Mohrenschildt"),
        ("in 1455, & so on", "in fourteen fifty-five, and so on"),
        ("It's the U.S.A.", "it is the u s a"),
    ],
)
def test_a_normalised_third_column_raises_no_doubt(read, text, spoken):
    corpus = read(f"a|{text}|{spoken}")
    assert (said(corpus), corpus.findings) == ([(None, spoken)], [])


@pytest.mark.parametrize(
    ("table", "text"),
    [("a|Салом дунё|Salom dunyo", "Salom dunyo"), ("id|matn\na|Bir ikki", "Bir ikki")],
)
def test_a_guessed_text_is_a_warning(read, table, text):
    corpus = read(table)
    assert (said(corpus), faults(corpus)) == ([(None, text)], [("guess", None, "metadata.csv:1")])


@pytest.mark.parametrize(
    ("name", "table", "column"),
    [
        ("metadata.csv", "file,gender\na.wav,female\n", "gender"),
        ("metadata.csv", "id,duration\na,1.9\n", "duration"),
        ("metadata.csv", "id,mood\na,happy\n", "mood"),
        ("metadata.csv", "id,accent\na,Scottish English\n", "accent"),
        ("metadata.csv", "a|1.9\n", "2"),
        ("manifest.jsonl", json_lines({"audio": "a.wav", "utterance": "Hi"}), "utterance"),
    ],
)
def test_another_column_is_no_transcript_and_is_named(read, name, table, column):
    corpus = read(table, name)
    [finding] = corpus.findings
    assert (said(corpus), finding.check) == ([(None, None)], "unused-transcript")
    assert f'"{column}"' in finding.message


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "Kim;Ovoz;text;Gap\nann;a.wav;No;Hi\n"),
        ("manifest.jsonl", json_lines({"Kim": "ann", "Ovoz": "a.wav", "text": "No", "Gap": "Hi"})),
    ],
)
def test_a_map_of_columns_settles_any_names(read, name, table):
    columns = {"audio": "ovoz", "speaker": "Kim", "text": "gap"}
    corpus = read(table, name, columns=columns)
    assert (said(corpus), corpus.findings) == ([("ann", "Hi")], [])
    assert corpus.reading.notes == ["columns not read: text"]
    with pytest.raises(UserError, match=r"(?i)takes the text from words, but .* here are .*gap"):
        read(table, name, columns=columns | {"text": "words"})


@pytest.mark.parametrize("name", ["cuts.json", "text", "labels.parquet", "b.shn", "more.tar.gz"])
def test_a_file_that_cannot_be_read_is_named(read, name):
    [finding] = read("[]", name).findings
    assert (finding.severity, finding.origin) == ("warning", name)


def test_kaldis_text_is_read_without_the_rest_of_its_folder(read):
    assert said(read("a One two\n", "text")) == [(None, "One two")]


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.lab", "0 100000 sil\n100000 5000000 good -12.5\n5000000 9000000 day\n", "good day"),
        ("a.lab", "0\u00a09000000 good day\n", "good day"),
        ("a.txt", "0.500000\t1.250000\tgood day\n", "good day"),
        ("a.txt", "1914 1918 were the years\n", "1914 1918 were the years"),
        ("a.txt", "0 1 2 3\n", "0 1 2 3"),
    ],
)
def test_times_are_not_words(read, name, content, text):
    assert said(read(content, name)) == [(None, text)]


def test_hts_labels_are_no_transcript(read):
    assert faults(read("0 500000 x^x-sil+hh=ax@x_x", "a.lab")) == [("bad-transcript", "a", "a.wav")]


def test_a_name_is_one_speaker_however_it_is_stored(tmp_path, read):
    names = ["José", unicodedata.normalize("NFD", "José"), "José "]
    folders = read_corpus(tree(tmp_path / "1", *(f"{n}/{at}.wav" for at, n in enumerate(names))))
    lines = ({"audio": f"{a}.wav", "speaker": name} for a, name in zip("abc", names, strict=True))
    listed = read(json_lines(*lines), "manifest.jsonl", "abc")
    assert [clip.speaker for clip in folders.clips + listed.clips] == ["José"] * 6


def test_utf8_under_another_encoding_is_reported(read):
    assert faults(read("a|Салом", encoding="cp1251")) == [("wrong-encoding", None, "metadata.csv")]
    assert not read("a|Салом".encode("cp1251"), encoding="cp1251").findings
    with pytest.raises(UserError, match="UTF-8 text, not cp1251"):
        read("a|Иван", encoding="cp1251")


@pytest.mark.parametrize(
    ("file", "row", "clip"),
    [("Wavs/a.wav", "a", "a"), ("Jose\u0301/x/a.wav", "José/x/a.wav", "Jose\u0301/x/a")],
)
def test_a_folder_is_found_in_another_case_or_form(tmp_path, file, row, clip):
    corpus = read_corpus(tree(tmp_path, file, **{"metadata.csv": f"{row}|Hi"}))
    assert ([each.id for each in corpus.clips], corpus.findings) == ([clip], [])


def test_a_fifo_is_no_clip(tmp_path):
    os.mkfifo(tree(tmp_path, "a.wav", **{"metadata.csv": "a|One\nb|Two"}) / "b.wav")
    for path in (tmp_path, tmp_path / "metadata.csv"):
        assert faults(read_corpus(path)) == [("undecodable", "b", "metadata.csv:2")]


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    names = "abcdefg"
    corpus = tree(tmp_path / "corpus", *(f"{name}/1.wav" for name in names))
    tree(tmp_path, "far/1.wav")
    for name in names:
        for other in (*names, "..", "../far"):
            (corpus / name / f"to-{other[-1]}").symlink_to(f"../{other}")
    assert list_files(corpus) == ["a/1.wav", "a/to-r/1.wav", *(f"{n}/1.wav" for n in names[1:])]
    assert "is not followed" in read_corpus(corpus).reading.notes[0]


def test_a_lone_top_folder_is_doubted_and_the_advice_works(tmp_path):
    tree(tmp_path, "train/set/ann/1.wav", "train/set/bob/x/1.wav")
    corpus = read_corpus(tmp_path)
    assert said(corpus) == [("set", None)] * 2
    corpus = read_corpus(tmp_path, speaker_pattern=corpus.findings[0].message.split('"')[-4])
    assert (said(corpus), corpus.findings) == ([("ann", None), ("bob", None)], [])


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("*_{speaker}_*.wav", "recordings/7_jackson_3.wav"),
        ("{speaker}-*", "x/jackson-1-2.flac"),
        ("{speaker}/*/*", "a/b/jackson/c/1.wav"),
        ("{speaker}/**", "jackson/b/c/1.wav"),
        ("*_{speaker}", "take_jackson.wav"),
    ],
)
def test_a_pattern_names_the_speaker(tmp_path, pattern, path):
    corpus = read_corpus(tree(tmp_path, path, "0.wav"), speaker_pattern=pattern)
    assert [clip.speaker for clip in corpus.clips] == [None, "jackson"]
    assert faults(corpus) == [("no-speaker", "0", "0.wav")]
    with pytest.raises(UserError, match="fits none of 2 clips"):
        read_corpus(tmp_path, speaker_pattern="{speaker}/nowhere")
