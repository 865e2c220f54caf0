import errno
import hashlib
import json
import os
import tarfile

import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from tests.ops.corpus.making import save, tree, voice
from tests.ops.fetch.packing import tar, wav, zipped
from tests.support import step
from voxrecipe.ops.corpus import read_corpus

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


def test_parquet_with_two_audio_columns_names_the_other(tmp_path, fetch):
    samples = {"array": voice().tolist(), "sampling_rate": 16000}
    source = write_parquet(tmp_path / "a.parquet", question=[wav()], answer=[samples])
    assert '"question" is unpacked, and not answer' in fetch(source).stderr
    [clip] = read_corpus(fetch(source, audio_column="answer").folder).clips
    assert (soundfile.read(clip.audio, dtype="float32")[0] == voice()).all()
    assert 'Did you mean "answer"' in fetch(source, audio_column="answers", expect=1).stderr


def test_a_parquet_list_of_files_is_passed_on_and_read(put, fetch):
    source = put({"a.wav": wav()})
    write_parquet(source / "metadata.parquet", file_name=["a.wav"], text=["One"], speaker=["ann"])
    assert rows(fetch(source)) == [("ann", "One")]


def test_a_damaged_parquet_file_is_refused(put, fetch):
    assert "cannot be read as parquet" in fetch(put({"a.parquet": b"PAR1"}), expect=1).stderr
