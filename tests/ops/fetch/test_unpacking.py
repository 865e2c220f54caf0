import errno
import hashlib
import json
import os
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from tests.ops.corpus.making import save, tree, voice
from tests.ops.fetch.packing import tar, wav, zipped
from tests.support import manifest, step
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.runner.api import UsageError

CORPUS = {"ann/a.wav": wav(0), "ann/a.txt": b"One", "José/b.wav": wav(1), "José/b.txt": b"Two"}
WRAPPED = {f"corpus-1.0/{name}": content for name, content in CORPUS.items()}
ARCHIVES = {
    "c.tar": tar(CORPUS),
    "c.tar.gz": tar(WRAPPED, "gz"),
    "c.tar.bz2": tar({f"./{name}": content for name, content in WRAPPED.items()}, "bz2"),
    "c.tar.xz": tar(WRAPPED, "xz"),
    "c.ZIP": zipped(WRAPPED | {"__MACOSX/corpus-1.0/._a.wav": b"fork"}),
    "download": zipped(CORPUS),
}


@pytest.fixture
def put(tmp_path):
    return lambda files: tree(tmp_path / "source", **files)


def rows(fetched):
    return [(clip.speaker, clip.text) for clip in read_corpus(fetched.folder).clips]


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_gives_its_files_without_their_wrapper(put, fetch, name):
    assert fetch(put({name: ARCHIVES[name]}) / name).files == CORPUS


def test_later_steps_read_the_files_and_a_rerun_does_nothing(put, fetch):
    source, then = (
        put(ARCHIVES) / "c.tar.gz",
        [step("audio", "resample", input="${steps.get.files}")],
    )
    assert fetch(source, then=then).steps["audio"]["metrics"]["speakers"] == 2
    assert {each["status"] for each in fetch(source, then=then).steps.values()} == {"cached"}


def test_the_parts_of_a_corpus_are_merged_and_only_a_changed_one_is_unpacked(put, fetch):
    def part(split, speaker, seed):
        clip = f"Libri/{split}/{speaker}/1/{speaker}-1-0.wav"
        return {f"{split}.tgz": tar({"Libri/README": b"Same", clip: wav(seed)}, "gz")}

    source = put(part("dev", 7, 0) | part("test", 8, 1))
    assert rows(fetch(source)) == [("7", None), ("8", None)]
    fetched = fetch(put(part("test", 9, 2)))
    assert (fetched.metrics["processed"], fetched.metrics["reused"]) == (1, 1)
    assert sorted(fetched.files) == ["README", "dev/7/1/7-1-0.wav", "test/9/1/9-1-0.wav"]


def test_archives_of_loose_files_get_a_folder_each(put, fetch):
    source = put({"ann.zip": zipped({"1.wav": wav(0)}), "bob.zip": zipped({"1.wav": wav(1)})})
    assert rows(fetch(source)) == [("ann", None), ("bob", None)]


@pytest.mark.parametrize("keys", ["ab", "aa"])
def test_webdataset_shards_give_text_and_speakers(put, fetch, keys):
    first = {
        ".wav": wav(0),
        ".json": json.dumps({"text": "One", "speaker": "ann", "end": 9}).encode(),
    }
    second = {".wav": wav(1), ".txt": b"Two"}
    shards = {
        f"train-00000{number}.tar": tar({key + suffix: data for suffix, data in sample.items()})
        for number, (key, sample) in enumerate(zip(keys, (first, second), strict=True))
    }
    assert rows(fetch(put(shards))) == [("ann", "One"), (None, "Two")]


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize("name", ["../out.wav", "a/../../../../../out.wav", "..\\out.wav", None])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, put, fetch, pack, name):
    source = put({"c": pack({"a.wav": wav(), name or f"{tmp_path}/out.wav": wav()})})
    assert "outside its folder" in fetch(source / "c", expect=1).stderr
    assert not list(tmp_path.rglob("*.wav"))


def test_links_become_copies_or_are_named(tmp_path, put, fetch):
    private = tree(tmp_path / "private", "key")
    members = {
        "a.wav": wav(),
        "soft/b.wav": (tarfile.SYMTYPE, "../a.wav"),
        "c.wav": (tarfile.LNKTYPE, "a.wav"),
        "door": (tarfile.SYMTYPE, str(private)),
        "door/d.wav": wav(),
        "key": (tarfile.SYMTYPE, "../" * 20 + f"{private}/key"),
        "pipe": (tarfile.FIFOTYPE, ""),
    }
    fetched = fetch(put({"c.tar": tar(members)}))
    assert fetched.files == dict.fromkeys(["a.wav", "soft/b.wav", "c.wav", "door/d.wav"], wav())
    assert "3 links to no file inside it left out: door, key, pipe" in fetched.stderr
    assert os.listdir(private) == ["key"]


@pytest.mark.parametrize("name", ["c.tgz", "c.zip"])
def test_an_archive_that_expands_too_far_is_refused(project, put, fetch, name):
    files = {"zeros.wav": bytes(3_000_000)}
    source = put({name: zipped(files) if name == "c.zip" else tar(files, "gz")})
    assert "past the limit of 0.002 GB" in fetch(source, max_unpacked_gb=0.002, expect=1).stderr
    assert not list(project.out.rglob("zeros.wav"))
    assert fetch(source, max_unpacked_gb=0.004).files == files


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, content[: len(content) // 2]) for name, content in ARCHIVES.items()),
        ("between-members.tar", tar({"a": bytes(512), "b": b"x"})[:1024]),
        ("checksum.tar.gz", ARCHIVES["c.tar.gz"][:-8] + bytes(8)),
        ("page.tar.gz", b"<html>Sign in</html>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_archive_is_refused(put, fetch, name, content):
    assert f"{name}: is cut short, damaged" in fetch(put({name: content}), expect=1).stderr


def test_sha256_of_several_files_is_that_of_their_sha256sum_lines(put, fetch):
    lines = "".join(f"{hashlib.sha256(CORPUS[n]).hexdigest()}  {n}\n" for n in sorted(CORPUS))
    right = hashlib.sha256(lines.encode()).hexdigest()
    assert f"its sha256 is {right}" in fetch(put(CORPUS), sha256="0" * 64, expect=1).stderr
    assert fetch(put(CORPUS), sha256=right).files == CORPUS


def test_an_edited_output_is_restored(put, fetch):
    source = put(ARCHIVES) / "c.tar"
    (fetch(source).folder / "ann/a.txt").write_text("Edited")
    assert fetch(source).files == CORPUS


def test_a_drive_without_hard_links_gets_copies(put, fetch, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert fetch(put(ARCHIVES) / "c.tar").files == CORPUS


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=2)
    return path


def test_parquet_gives_an_audiofolder_with_every_column(tmp_path, fetch):
    flac = save(tmp_path / "made.flac").read_bytes()
    cells = [
        {"bytes": wav(0), "path": "/home/me/../a.mp3"},
        {"bytes": flac, "path": "a.flac"},
        {"bytes": None, "path": "gone.wav"},
        {"bytes": wav(2), "path": None},
    ]
    for split, audio in (("test", cells[:1]), ("train", cells)):
        number = range(len(audio))
        write_parquet(
            tmp_path / f"set/{split}-00000-of-00001.parquet",
            id=list(number),
            audio=audio,
            sentence=[f"{split} {n}" for n in number],
            speaker_id=[7 + n for n in number],
            begin_time=[100.0 + n for n in number],
        )
    fetched = fetch(tmp_path / "set")
    corpus = read_corpus(fetched.folder)
    assert [(c.speaker, c.text, os.path.basename(c.audio)) for c in corpus.clips] == [
        ("7", "test 0", "a.wav"),
        ("7", "train 0", "a.wav"),
        ("8", "train 1", "a-2.flac"),
        ("10", "train 3", "000004.wav"),
    ]
    assert fetched.files["train-00000-of-00001/a-2.flac"] == flac
    assert (corpus.findings, corpus.reading.notes) == (
        [],
        ["columns not read: source_id, source_begin_time"],
    )
    assert "1 row left out for holding no audio, first row 3" in fetched.stderr


def test_parquet_with_two_audio_columns_needs_a_choice(tmp_path, fetch):
    samples = {"array": voice().tolist(), "sampling_rate": 16000}
    source = write_parquet(tmp_path / "a.parquet", question=[wav()], answer=[samples])
    assert "in question and answer. Set audio_column" in fetch(source, expect=1).stderr
    plain = write_parquet(tmp_path / "b.parquet", noisy_audio=[wav()], audio=[samples])
    assert '"audio" is unpacked, and not noisy_audio' in fetch(plain).stderr
    [clip] = read_corpus(fetch(source, audio_column="answer").folder).clips
    assert (soundfile.read(clip.audio, dtype="float32")[0] == voice()).all()
    assert 'Did you mean "answer"' in fetch(source, audio_column="answers", expect=1).stderr


def test_a_parquet_list_of_files_is_passed_on_and_read(put, fetch):
    source = put({"a.wav": wav()})
    write_parquet(source / "metadata.parquet", file_name=["a.wav"], text=["One"], speaker=["ann"])
    assert rows(fetch(source)) == [("ann", "One")]


def test_a_damaged_parquet_file_is_refused(put, fetch):
    assert "cannot be read as parquet" in fetch(put({"a.parquet": b"PAR1"}), expect=1).stderr


STRUCT = ["array", "sampling_rate"]
PCM = (voice() * 32767).astype(np.int16)


@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize(
    "samples",
    [
        pyarrow.array([PCM]),
        pyarrow.array([PCM.tolist()]),
        pyarrow.array([PCM.astype(np.int32) << 16]),
        pyarrow.array([PCM / 32768], pyarrow.large_list(pyarrow.float32())),
        pyarrow.array([[PCM, PCM]]),
    ],
    ids=["int16", "python", "int32", "float", "stereo"],
)
def test_parquet_with_lists_of_samples(tmp_path, fetch, samples, is_bare):
    columns = {"audio": samples, "sampling_rate": [22050]}
    if not is_bare:
        columns = {"audio": pyarrow.StructArray.from_arrays([samples, [22050]], STRUCT)}
    source = write_parquet(tmp_path / "a.parquet", **columns, text=["One"], codes=[[1, 2]])
    [clip] = read_corpus(fetch(source).folder).clips
    heard, rate = soundfile.read(clip.audio, always_2d=True)
    assert (clip.text, rate) == ("One", 22050)
    assert np.array_equal(heard.mean(axis=1) * 32768, PCM)


def test_samples_without_a_rate_are_refused(tmp_path, fetch):
    source = write_parquet(tmp_path / "a.parquet", audio=[PCM])
    assert 'row 1 of "audio" has samples, but no rate' in fetch(source, expect=1).stderr


def packed(name, number):
    if name.endswith(".tar"):
        return tar({f"wavs/{number}.wav": wav(number), f"wavs/{number}.txt": name.encode()})
    columns = {"audio": [{"bytes": wav(number), "path": None}], "text": [name]}
    pyarrow.parquet.write_table(pyarrow.table(columns), sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "pattern",
    ["data/{}-00000-of-00001.parquet", "en/{}/0000.parquet", "{}-000.tar", "talk_{}.tar"],
)
def test_the_splits_of_a_download_stay_apart(put, fetch, pattern):
    names = [pattern.format(split) for split in ("train", "validation", "test")]
    source = put({name: packed(name, number) for number, name in enumerate(names)})
    then = [
        step(f"s{number}", "resample", input="${steps.get.files}", split=split)
        for number, split in enumerate([None, "validation", "test", "all"])
    ]
    steps = fetch(source, then=then).steps
    found = [[(c["text"], c.get("speaker")) for c in manifest(steps[each["id"]])] for each in then]
    assert found[:3] == [[(name, None)] for name in names]
    assert len(found[3]) == 3


def test_several_configs_need_a_choice(put, fetch):
    names = [f"{c}/{s}-00000-of-00001.parquet" for c in ("de", "en") for s in ("test", "train")]
    folder = fetch(put({name: packed(name, at) for at, name in enumerate(names)})).folder
    with pytest.raises(UsageError, match=r'several configs.*"split" to one, such as de/train'):
        read_corpus(folder, split=None)
    for split, wanted in {"en": [3], "de/test": [0], "train": [1, 3]}.items():
        texts = [clip.text for clip in read_corpus(folder, split=split).clips]
        assert texts == [names[at] for at in wanted]


@pytest.mark.parametrize("pattern", ["part{}.tar", "corpus_part_{}.tar", "talk-00000{}.tar"])
@pytest.mark.parametrize("do_clash", [False, True])
def test_the_speakers_are_the_folders_inside_parts_and_shards(put, fetch, pattern, do_clash):
    def part(number):
        name = 0 if do_clash else number
        return tar({f"ann/{name}.wav": wav(number), f"bob/{name}.wav": wav(number + 2)})

    corpus = read_corpus(fetch(put({pattern.format(n): part(n) for n in (1, 2)})).folder)
    assert sorted(clip.speaker for clip in corpus.clips) == ["ann", "ann", "bob", "bob"]
    assert corpus.findings == []
