"""metadata.csv as people, Windows and spreadsheets save it."""

import csv
import io
import unicodedata

import pytest

from tests.ops.corpus.making import faults, tree
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.runner.api import UserError

ROWS = [
    ("clip_1", "Well, the café opens; come in."),
    ("clip_2", '"A quotation opens here,'),
    ("clip_3", "Oʻzbek tili"),
    ("clip_4", 'and closes here."'),
    ("clip_5", '"Yes," she said.'),
]


def typed(delimiter="|", name="{}", rows=ROWS):
    return "".join(delimiter.join([name.format(clip), *rest]) + "\n" for clip, *rest in rows)


def exported(delimiter, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(ROWS)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(table, **options):
        files = (f"wavs/{clip}.wav" for clip, _ in ROWS)
        return read_corpus(tree(tmp_path, *files, **{"metadata.csv": table}), **options)

    return read


SAME_AS_CLEAN = {
    "clean": typed(),
    "bom": "\ufeff" + typed(),
    "crlf": typed().replace("\n", "\r\n"),
    "cr": typed().replace("\n", "\r"),
    "no last newline": typed().rstrip(),
    "blank lines": "\n" + typed().replace("\n", "\n \n||\n"),
    "padded": typed(" | "),
    "trailing delimiter": typed().replace("\n", "|\n"),
    "decomposed": unicodedata.normalize("NFD", typed()),
    "no-break spaces": typed().replace(" ", "\u00a0"),
    "header": "id|text\n" + typed(),
    "header in words": "File Name;Transcription\n" + typed(";"),
    "header in another language": "Fayl|Matn\n" + typed(),
    "header with an unknown text column": "ID|Words\n" + typed(),
    "header of other columns": "text|n|path\n" + "".join(f"{t}|1|{c}.wav\n" for c, t in ROWS),
    "joined files": "".join(f"\ufeffid|text\n{typed(rows=[row])}" for row in ROWS),
    "title": "My recordings, May 2024\n\n" + typed(),
    "title and header": "sep=,\nRecordings 2024,,\nid,text\n" + exported(","),
    "title like a column": "Audio;\n" + exported(";"),
    "comment": typed(rows=ROWS[:2]) + "# day 2|evening\n" + typed(rows=ROWS[2:]),
    "suffix": typed(name="{}.wav"),
    "suffix in capitals": typed(name="{}.WAV"),
    "prefix": typed(name="wavs/{}"),
    "prefix and suffix": typed(name="./wavs/{}.wav"),
    "backslash": typed(name="wavs\\{}.wav"),
    "third column": typed(rows=[(clip, "Raw 1", text) for clip, text in ROWS]),
    "empty third column": typed(rows=[(clip, text, "") for clip, text in ROWS]),
    **{f"typed with {mark!r}": typed(mark) for mark in "\t,;"},
    **{f"exported with {mark!r}": exported(mark) for mark in "|\t,;"},
    **{f"all quoted with {mark!r}": exported(mark, csv.QUOTE_ALL) for mark in "|\t,;"},
}


@pytest.mark.parametrize("table", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_gives_the_clean_result(read, table):
    corpus = read(table)
    assert [(clip.id, clip.text) for clip in corpus.clips] == ROWS
    assert {finding.check for finding in corpus.findings} <= {"skipped-row"}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1251"])
def test_another_encoding_is_read_only_when_named(read, encoding):
    table = "clip_1|one\nclip_2|Салом\n".encode(encoding)
    with pytest.raises(UserError, match=r'metadata.csv:[12]: .*set "encoding"'):
        read(table)
    assert read(table, encoding=encoding).clips[1].text == "Салом"


def test_a_quoted_line_break_stays_inside_its_row(read):
    corpus = read('clip_1,"One,\r\ntwo"\r\nclip_2,Three\r\n')
    assert [(clip.text, clip.origin) for clip in corpus.clips] == [
        ("One, two", "metadata.csv:1"),
        ("Three", "metadata.csv:3"),
    ]


def test_prose_commas_do_not_hide_a_third_column(read):
    [clip] = read("clip_1,Well, take 2,Well, take two\n").clips
    assert (clip.text, clip.original_text) == ("Well, take two", "Well, take 2")


def test_the_third_column_is_preferred_and_the_second_kept(read):
    [clip] = read("clip_1|1984|nineteen eighty-four\n").clips
    assert (clip.text, clip.original_text) == ("nineteen eighty-four", "1984")


def test_each_bad_row_is_reported_with_its_line(read):
    table = (
        "clip_0|Gone\nclip_1|One\nthat wrapped\nclip_1.wav|Again\nclip_2|\nCLIP_3|x\nclip_4|a|b|c\n"
    )
    corpus = read(table)
    assert [clip.text for clip in corpus.clips] == ["One"]
    assert sorted(faults(corpus), key=lambda fault: fault[2]) == [
        ("missing-audio", "clip_0", "metadata.csv:1"),
        ("bad-row", None, "metadata.csv:3"),
        ("duplicate-id", "clip_1", "metadata.csv:4"),
        ("empty-text", "clip_2", "metadata.csv:5"),
        ("missing-audio", "CLIP_3", "metadata.csv:6"),
        ("bad-row", "clip_4", "metadata.csv:7"),
        ("no-transcript", "clip_3", "wavs/clip_3.wav"),
        ("no-transcript", "clip_5", "wavs/clip_5.wav"),
    ]
    assert "wavs/CLIP_3.wav not found (wavs/clip_3.wav exists)" in str(corpus.findings[2])


def test_an_unquoted_comma_that_could_be_a_column_is_not_guessed(read):
    corpus = read("clip_1,One\nclip_2,It costs 1,000\nclip_3,Three\n")
    assert faults(corpus)[0] == ("bad-row", "clip_2", "metadata.csv:2")
    assert "Put quotes around the text" in corpus.findings[0].message


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("clip_1|One two|ann\nclip_2|Three four|ann\n", r"cannot tell.*id\|text\|speaker"),
        ("clip_1\tOne two\t1.5\nclip_2\tThree four\t2.25\n", "cannot tell which of 3 columns"),
        ("clip_1|ann|en|One two\n", "cannot tell which of 4 columns"),
        ("clip_1,Well,come in\nclip_2,No,stay out\n", 'put quotes around text that holds ","'),
        ("ann,female,34\nbob,male,51\n", 'no row starts with.*set "layout"'),
        ("\n", "metadata.csv: empty"),
    ],
)
def test_true_ambiguity_is_named(read, table, message):
    with pytest.raises(UserError, match=message):
        read(table)


@pytest.mark.parametrize(
    "table", ["clip_1|ann|One two\nclip_2|ann|Three\n", "file_name,caption\nwavs/clip_1.wav,Hi\n"]
)
def test_a_column_that_goes_unread_is_mentioned(read, table):
    assert faults(read(table))[0] == ("unused-transcript", None, "metadata.csv:1")


def test_a_bare_id_means_the_wav_and_is_otherwise_not_guessed(tmp_path):
    files = "wavs/a.WAV", "wavs/a.flac", "wavs/b.mp3", "wavs/c.flac", "wavs/c.mp3"
    corpus = read_corpus(tree(tmp_path, *files, **{"metadata.csv": "a|One\nb|Two\nc|Three\n"}))
    assert [clip.audio[-5:] for clip in corpus.clips] == ["a.WAV", "b.mp3"]
    assert faults(corpus) == [
        ("bad-row", "c", "metadata.csv:3"),
        ("no-transcript", "a", "wavs/a.flac"),
    ]


@pytest.mark.parametrize("mark", "\t,;")
@pytest.mark.parametrize("columns", [2, 3])
def test_real_ljspeech_survives_a_change_of_delimiter(data, tmp_path, mark, columns):
    clean = [(clip.id, clip.text) for clip in read_corpus(data / "ljspeech").clips]
    table = typed(mark, rows=[(clip, *[text] * (columns - 1)) for clip, text in clean])
    tree(tmp_path, *(f"wavs/{clip}.wav" for clip, _ in clean), **{"metadata.csv": table})
    assert [(clip.id, clip.text) for clip in read_corpus(tmp_path).clips] == clean
