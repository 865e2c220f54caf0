"""Well-known corpora, in the trees that they are downloaded in."""

import pytest

from tests.ops.corpus.making import faults, said, tree
from voxrecipe.ops.corpus import read_corpus

VCTK = {
    **dict.fromkeys(
        f"wav48_silence_trimmed/{name}.flac"
        for name in ("p225/p225_001_mic1", "p225/p225_001_mic2", "p280/p280_001_mic1")
    ),
    "txt/p225/p225_001.txt": "Please call Stella.\n",
    "txt/p280/p280_001.txt": "Ask her.\n",
    "speaker-info.txt": "ID  AGE  GENDER\n",
}
CLIENTS = "client_id\tpath\tsentence_id\tsentence\tgender\n"
FLEURS = '9\t101.wav\t"Two, 2."\ttwo 2\tt w o | 2 |\t8000\tMALE\n'
TREES = {
    "voxceleb2": (
        dict.fromkeys(["dev/aac/id00012/x/1.m4a", "dev/aac/id00015/y/1.m4a"]),
        [("id00012", None), ("id00015", None)],
    ),
    "voxceleb1": (
        dict.fromkeys(["vox1_dev_wav/wav/id10001/x/1.wav", "vox1_test_wav/id10270/y/1.wav"]),
        [("id10001", None), ("id10270", None)],
    ),
    "vctk": (VCTK, [("p225", "Please call Stella."), ("p280", "Ask her.")]),
    "vctk 0.80": (
        {"wav48/p225/p225_001.wav": None, "txt/p225/p225_001.txt": "Please."},
        [("p225", "Please.")],
    ),
    "timit": (
        {
            "TEST/DR2/MABW0/SA1.WAV": None,
            "TEST/DR2/MABW0/SA1.TXT": "0 9000 10 20 times.\n",
            "TRAIN/DR1/FCJF0/SA1.WAV": None,
            "TRAIN/DR1/FCJF0/SA1.TXT": "0 46797 She had your dark suit.\n",
            "TRAIN/DR1/FCJF0/SA1.PHN": "0 3050 h#\n",
        },
        [("MABW0", "10 20 times."), ("FCJF0", "She had your dark suit.")],
    ),
    "librispeech": (
        {"dev-clean/84/12/84-12-0.flac": None, "dev-clean/84/12/84-12.trans.txt": "84-12-0 GO\n"},
        [("84", "GO")],
    ),
    "m-ailabs": (
        {
            "by_book/female/judy/oz/wavs/oz_01.wav": None,
            "by_book/female/judy/oz/metadata.csv": "oz_01|Chapter 1.|Chapter one.\n",
            "by_book/male/elliot/poe/wavs/poe_01.wav": None,
            "by_book/male/elliot/poe/metadata.csv": "poe_01|Never.|Never.\n",
            "by_book/mix/tales/wavs/tales_01.wav": None,
            "by_book/mix/tales/metadata.csv": "tales_01|Once.|Once.\n",
        },
        [("judy", "Chapter one."), ("elliot", "Never."), (None, "Once.")],
    ),
    "mls": (
        {
            "dev/audio/12/7/12_7_000000.opus": None,
            "dev/transcripts.txt": "12_7_000000\tdzień dobry\n",
            "dev/segments.txt": "12_7_000000\tbook.mp3\t1.0\t2.0\n",
            "train/audio/34/8/34_8_000001.flac": None,
            "train/transcripts.txt": "34_8_000001\ttak\n",
            "metainfo.txt": "SPEAKER | GENDER\n",
        },
        [("12", "dzień dobry"), ("34", "tak")],
    ),
    "fleurs": ({"dev.tsv": FLEURS, "audio/dev/101.wav": None}, [(None, "two 2")]),
    "fleurs from lhotse": (
        {"metadata/uz_uz/dev.tsv": FLEURS, "uz_uz/dev/101.wav": None},
        [(None, "two 2")],
    ),
    "css10": (
        {"de/transcript.txt": "buch/buch_0.wav|Um 3.|Um drei.|1.52\n", "de/buch/buch_0.wav": None},
        [("de", "Um drei.")],
    ),
    "common voice": (
        {
            **dict.fromkeys(f"clips/cv_{number}.mp3" for number in range(3)),
            "validated.tsv": f'{CLIENTS}c1\tcv_0.mp3\ts\t"Quoted"\t\nc2\tcv_1.mp3\ts\t"Open\tm\n',
            "train.tsv": f'{CLIENTS}c1\tcv_0.mp3\ts\t"Quoted"\t\n',
            "invalidated.tsv": f"{CLIENTS}c3\tcv_2.mp3\ts\tWrong\t\n",
            "clip_durations.tsv": "clip\tduration[ms]\n",
        },
        [("c1", '"Quoted"'), ("c2", '"Open')],
    ),
}


def make(root, files):
    return tree(root, **{name: text or "" for name, text in files.items()})


@pytest.mark.parametrize("wrapper", ["", "release-1.0"])
@pytest.mark.parametrize("name", TREES)
def test_speakers_and_text(tmp_path, name, wrapper):
    files, expected = TREES[name]
    make(tmp_path / wrapper, files)
    corpus = read_corpus(tmp_path)
    assert (said(corpus), corpus.findings) == (expected, [])


@pytest.mark.parametrize(("microphone", "takes"), [("mic1", "11"), ("mic2", "21"), ("both", "121")])
def test_vctk_takes_one_microphone_and_says_so(tmp_path, microphone, takes):
    corpus = read_corpus(make(tmp_path, VCTK), microphone=microphone)
    assert "".join(clip.id[-1] for clip in corpus.clips if clip.text) == takes
    assert ("1 file left out" in corpus.reading.notes[0]) == (microphone != "both")


def test_common_voice_counts_what_is_not_validated_and_takes_another_list(tmp_path):
    folder = make(tmp_path, TREES["common voice"][0])
    notes = " ".join(read_corpus(folder).reading.notes)
    assert "1 audio file left out" in notes
    assert "invalidated.tsv" in notes
    assert said(read_corpus(folder / "invalidated.tsv")) == [("c3", "Wrong")]


@pytest.mark.parametrize(("name", "index"), [("mls", "dev/transcripts.txt"), ("fleurs", "dev.tsv")])
def test_one_split_is_read_by_its_list(tmp_path, name, index):
    files, expected = TREES[name]
    assert said(read_corpus(make(tmp_path, files) / index)) == expected[:1]


def test_a_row_of_a_release_that_lacks_its_audio_or_a_column_is_reported(tmp_path):
    files = TREES["fleurs"][0] | {"dev.tsv": FLEURS + FLEURS.replace("101", "102") + "9\t103.wav\n"}
    assert faults(read_corpus(make(tmp_path, files))) == [
        ("missing-audio", "dev/102", "dev.tsv:2"),
        ("bad-row", None, "dev.tsv:3"),
    ]
