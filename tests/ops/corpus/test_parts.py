"""Clips that are parts of files, and the toolkits' lists that name them."""

import gzip
import json

import numpy as np
import pytest
import soundfile

from tests.ops.corpus.making import cut, faults, json_lines, said, save, tree, voice
from tests.support import step
from voxrecipe.ops.corpus import audio, ffmpeg, named_files, read_corpus

RATE = 16000
NOISE = np.random.default_rng(0).integers(-9000, 9000, (3 * RATE, 2)).astype(np.int16)
TALK = NOISE[:, 0] / np.float32(32768)
SPANS = [(0, 1.25), (1.25, 3)]


def recording(source="talk.wav", channels=(0,), type="file", **more):
    sources = [{"type": type, "channels": channels, "source": source}]
    return {"id": "r", "sources": sources, "sampling_rate": RATE, "duration": 3, **more}


def supervision(number, shift=0, **more):
    start, end = SPANS[number]
    times = {"start": start - shift, "duration": end - start}
    return {
        "id": f"u{number}",
        "recording_id": "r",
        **times,
        "text": "Hi",
        "speaker": "ann",
        **more,
    }


def lines(make):
    common = {"audio_filepath": "talk.wav", "text": "Hi", "speaker": "ann"}
    return json_lines(*(common | make(*span) for span in SPANS))


def table(header, make):
    return header + "\n" + "".join(make(n, *span) + "\n" for n, span in enumerate(SPANS))


KALDI = {
    "wav.scp": "r talk.wav\n",
    "segments": "u0 r 0 1.25\nu1 r 1.25 -1\n",
    "text": "u0 Hi\nu1\tHi\n",
    "utt2spk": "u0 ann\nu1 ann\n",
    "spk2utt": "ann u0 u1\n",
}
LHOTSE = {
    "x_recordings_dev.jsonl.gz": gzip.compress(json_lines(recording()).encode()),
    "x_supervisions_dev.jsonl.gz": gzip.compress(json_lines(*map(supervision, (0, 1))).encode()),
}
CUTS = [
    {"id": "c", "start": shift, "recording": recording(), "supervisions": [supervision(n, shift)]}
    for n, shift in enumerate((0, 1))
]
LISTS = {
    "start and end": {"manifest.jsonl": lines(lambda a, b: {"start": a, "end": b})},
    "nemo": {"manifest.json": lines(lambda a, b: {"offset": a, "duration": b - a})},
    "milliseconds": {
        "manifest.jsonl": lines(lambda a, b: {"start_ms": a * 1e3, "end_ms": b * 1e3})
    },
    "spreadsheet": {
        "metadata.csv": table(
            "File;Start;End;Speaker;Text",
            lambda _, a, b: f"talk.wav;00:{a};{str(b).replace('.', ',')};ann;Hi",
        )
    },
    "speechbrain": {
        "train.csv": table(
            "ID,duration,wav,start,stop,spk_id,wrd",
            lambda n, a, b: f"u{n},3.0,$data_root/talk.wav,{a * RATE:.0f},{b * RATE:.0f},ann,Hi",
        )
    },
    "speechbrain from a spreadsheet": {
        "train.csv": table(
            "wav;ID;duration;start;stop;spk_id;wrd",
            lambda n, a, b: f"talk.wav;u{n};3;{a * RATE:,.0f};{b * RATE:,.0f};ann;Hi",
        )
    },
    "stop in seconds": {"manifest.jsonl": lines(lambda a, b: {"start": a, "stop": b})},
    "kaldi": KALDI,
    "supervisions": LHOTSE,
    "cuts": {"cuts.json": json.dumps(CUTS, indent=2)},
}


@pytest.fixture
def corpus(tmp_path):
    return save(tmp_path / "corpus/talk.wav", NOISE[:, 0]).parent


def assert_is_the_talk(corpus):
    assert (said(corpus), corpus.findings) == ([("ann", "Hi")] * 2, [])
    for clip, (start, end) in zip(corpus.clips, SPANS, strict=True):
        expected = TALK[int(start * RATE) : int(end * RATE)]
        assert np.array_equal(audio.load(clip.audio), expected)
        assert np.array_equal(audio.load(clip.audio, start=100, frames=10**6), expected[100:])
        assert audio.probe(clip.audio) == (RATE, 1, len(expected))


@pytest.mark.parametrize("name", LISTS)
def test_each_list_gives_its_segments(corpus, name):
    assert_is_the_talk(read_corpus(tree(corpus, **LISTS[name])))


@pytest.mark.parametrize("files", [KALDI, LHOTSE], ids=["kaldi", "lhotse"])
def test_a_toolkits_paths_start_above_its_lists_and_all_its_files_are_watched(corpus, files):
    folder = tree(corpus / "data/dev", **files)
    index, *siblings = (folder / name for name in files if name != "spk2utt")
    for path in (folder, index):
        assert_is_the_talk(read_corpus(path))
    assert named_files(folder) == [str(corpus / "talk.wav")]
    assert set(named_files(index)) == set(map(str, [corpus / "talk.wav", *siblings]))


def test_a_command_is_refused_and_never_run(corpus):
    command = f"touch {corpus}/ran"
    cuts = [{"id": "c", "duration": 1, "recording": recording(command, type="command")}]
    tree(
        corpus,
        **{
            "wav.scp": f"r {command} |\n",
            "cuts.jsonl": json_lines(*cuts).replace("{", '{"type":"MonoCut",', 1),
        },
    )
    for index in ("wav.scp", "cuts.jsonl"):
        [finding] = read_corpus(corpus / index).findings
        assert (finding.check, finding.origin) == ("bad-row", f"{index}:1")
        assert "never runs" in finding.message
    assert not (corpus / "ran").exists()


def test_kaldis_faults_are_reported_at_their_lines(corpus):
    segments = "u0 r 0 1\nu1 other 0 1\nu2 r 2 1\nu3 r x 1\nu0 r 1 2\nu4 r 1 2\n"
    found = read_corpus(tree(corpus, **KALDI | {"segments": segments, "text": "u0 Hi\nu9 Lost\n"}))
    assert [(check, origin) for check, _, origin in faults(found)] == [
        ("duplicate-id", "segments:5"),
        *(("bad-segment", f"segments:{line}") for line in "234"),
        ("no-speaker", "segments:6"),
        ("unused-transcript", "text:2"),
        ("no-transcript", "segments:6"),
    ]


def test_lists_from_another_machine_do_not_hide_the_folders(corpus):
    found = read_corpus(tree(corpus, **{"kaldi/wav.scp": "r /far/away.wav\n"}))
    assert (found.layout, faults(found)) == (
        "plain",
        [("unused-transcript", None, "kaldi/wav.scp")],
    )


def test_a_supervision_takes_its_channel_and_what_needs_lhotse_is_refused(corpus):
    save(corpus / "call.sph", NOISE, format="NIST")
    call, faster = recording("call.sph", (0, 1)), recording(transforms=[{"name": "Speed"}])
    cuts = [
        {"id": "a", "recording": call, "supervisions": [supervision(1, channel=1)]},
        {"id": "b", "recording": faster, "supervisions": [supervision(0)]},
        {"id": "c", "type": "MixedCut", "tracks": []},
    ]
    found = read_corpus(tree(corpus, **{"cuts.jsonl": json_lines(*cuts)}) / "cuts.jsonl")
    assert np.array_equal(audio.load(found.clips[0].audio) * 32768, NOISE[20000:, 1])
    assert faults(found) == [("bad-row", "u0", "cuts.jsonl:2"), ("bad-row", "c", "cuts.jsonl:3")]


def test_times_can_be_turned_off(corpus):
    tree(corpus, **{"manifest.jsonl": json_lines({"audio": "talk.wav", "start": 90, "end": 93})})
    [clip] = read_corpus(corpus, columns={"start": None, "end": None}).clips
    assert clip.audio == str(corpus / "talk.wav")


@pytest.mark.parametrize(
    ("name", "part", "check"),
    [
        ("a.wav", "3,4", "bad-segment"),
        ("a.wav", "2,3.6", "bad-segment"),
        ("a.mp3", "2", "truncated"),
    ],
)
def test_a_part_that_is_not_in_its_file_is_refused(tmp_path, name, part, check):
    path = save(tmp_path / name, TALK)
    assert audio.probe(f"{path}#t=2,3.4").duration == 1
    if check == "truncated":
        assert audio.probe(f"{cut(path)}#t=0,1").duration == 1
    with pytest.raises(audio.AudioError) as caught:
        audio.load(f"{path}#t={part}")
    assert caught.value.check == check


@pytest.mark.slow
def test_a_thousand_clips_decode_their_mp3_once(project, tmp_path, monkeypatch):
    files = [save(tmp_path / f"corpus/{n}.mp3", voice(51, seed=n)) for n in range(2)]
    whole = [audio.load(file) for file in files]
    rows = [
        {"id": f"{n % 2} {n // 2}", "audio": f"{n % 2}.mp3", "offset": n // 2 / 10, "duration": 0.2}
        for n in reversed(range(1000))
    ]
    manifest = tree(tmp_path / "corpus", **{"manifest.jsonl": json_lines(*rows)})
    passes, blocks = [], ffmpeg._Ffmpeg.blocks
    monkeypatch.setattr(ffmpeg._Ffmpeg, "blocks", lambda *all: passes.append(1) or blocks(*all))
    project.write(step("audio", "resample", input=manifest, sample_rate=RATE, workers=4))
    dataset = read_corpus(project.run().steps["audio"]["outputs"]["dataset"])
    assert (len(dataset.clips), len(passes)) == (1000, 2)
    for clip in dataset.clips[::37]:
        file, tenth = map(int, clip.id.split())
        expected = whole[file][tenth * 1600 :][:3200]
        np.testing.assert_allclose(soundfile.read(clip.audio)[0], expected, atol=2e-5)

    rows[0]["duration"] = 0.3
    tree(manifest, **{"manifest.jsonl": json_lines(*rows)})
    assert project.run().steps["audio"]["metrics"]["processed"] == 1
    save(files[0], voice(51, seed=5))
    assert project.run().steps["audio"]["metrics"]["processed"] == 500
    assert len(passes) == 3
