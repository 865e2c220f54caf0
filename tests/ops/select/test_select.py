import json
import shutil

import numpy as np
import pytest
import soundfile

from tests.ops.podcasts import music, utterances
from tests.support import manifest, step
from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.listening import quality

RATE = 16000


def write_corpus(folder, speakers, clips=3):
    """Clip `n` lasts `n` tenths of a second."""
    for speaker in speakers:
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        for n in range(1, clips + 1):
            noise = np.random.default_rng(list(f"{folder.name}{speaker}{n}".encode()))
            soundfile.write(folder / speaker / f"{n}.wav", noise.normal(0, 0.1, n * 1600), RATE)


def select(project, *more, expect=0, **params):
    project.write(step("pick", "select", **{"input": "a"} | params), *more)
    return project.run(expect=expect).steps["pick"]


def clips_of(found, output="dataset"):
    return {clip.id: clip for clip in read_corpus(found["outputs"][output]).clips}


def test_joined_corpora_keep_two_people_of_one_name_apart(project):
    write_corpus(project.folder / "a", ["ann", "bob"], 1)
    write_corpus(project.folder / "b", ["ann", "cy"], 1)
    project.write(
        step("b", "resample", input="b"),
        step("pick", "select", input=["a", "${steps.b.dataset}"]),
    )
    found = project.run().steps["pick"]
    speakers = {id: clip.speaker for id, clip in clips_of(found).items()}
    assert speakers == {"a/ann/1": "a/ann", "a/bob/1": "bob", "b/ann/1": "b/ann", "b/cy/1": "cy"}
    assert not list((project.out / "pick").rglob("*.wav"))

    merged = project.run("--set", "pick.speakers={ann: [a/ann, b/ann]}").steps["pick"]
    assert [clip["speaker"] for clip in manifest(merged)] == ["ann", "ann"]


def test_filters_are_counted_and_raise_no_warning(project):
    write_corpus(project.folder / "a", ["ann", "7"], 4)
    found = select(project, speakers=7, min_duration=0.15, max_duration=0.35)
    assert list(clips_of(found)) == ["7/2", "7/3"]
    counts = [
        found["metrics"][f"filtered_by_{n}"] for n in ("speakers", "min_duration", "max_duration")
    ]
    assert (counts, found["warnings"]) == ([4, 1, 1], [])
    assert (
        'no speaker "anne". It has 7, ann.' in select(project, speakers="anne", expect=1)["error"]
    )
    assert '"min_duration" leaves none' in select(project, min_duration=9, expect=1)["error"]


def test_later_steps_see_audio_change_and_the_run_can_move(project, tmp_path_factory):
    write_corpus(project.folder / "a", ["ann"])
    (project.folder / "notes.txt").write_text("x")
    audio_step = step("audio", "resample", input="${steps.pick.dataset}")
    select(project, audio_step)
    samples, _ = soundfile.read(file := project.folder / "a" / "ann" / "1.wav")
    soundfile.write(file, -samples, RATE)
    assert project.run().steps["audio"]["metrics"]["processed"] == 1

    moved = type(project)(shutil.move(project.folder, tmp_path_factory.mktemp("new") / "place"))
    steps = moved.run("--locked").steps
    assert [each["status"] for each in steps.values()] == ["cached", "cached"]
    assert clips_of(steps["pick"])["ann/1"].audio == str(moved.folder / "a" / "ann" / "1.wav")


def test_a_part_of_a_file_stays_that_part(project):
    (project.folder / "a").mkdir()
    stereo = np.random.default_rng(0).normal(0, 0.1, (RATE, 2))
    soundfile.write(project.folder / "a" / "call.wav", stereo, RATE, "FLOAT")
    (project.folder / "a" / "wav.scp").write_text("call call.wav\n")
    (project.folder / "a" / "segments").write_text("one call 0.25 0.5\n")
    (clip,) = clips_of(select(project)).values()
    np.testing.assert_allclose(audio.load(clip.audio), stereo[4000:8000].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("by", ["clip", "speaker"])
def test_new_clips_and_corpora_move_nothing_across_the_split(project, by):
    write_corpus(project.folder / "a", [f"s{n}" for n in range(30)], 2)
    first = select(project, held_out=0.3, held_out_by=by)
    kept, held = (clips_of(first, output) for output in ("dataset", "held_out"))
    assert len(kept) + len(held) == 60 and 8 < len(held) < 30
    if by == "speaker":
        assert not {c.speaker for c in kept.values()} & {c.speaker for c in held.values()}

    write_corpus(project.folder / "a", [f"s{n}" for n in range(35)], 3)
    write_corpus(project.folder / "b", ["s1", "s2"])
    second = select(project, input=["a", "b"], held_out=0.3, held_out_by=by)
    for before, output in ((kept, "dataset"), (held, "held_out")):
        assert {f"a/{id}" for id in before} <= clips_of(second, output).keys()


def test_copies_of_a_file_are_held_out_together(project):
    write_corpus(project.folder / "a", ["ann"], 12)
    for n in range(1, 13):
        shutil.copy(project.folder / f"a/ann/{n}.wav", project.folder / f"a/ann/{n} copy.wav")
    held = clips_of(select(project, held_out=0.5), "held_out")
    originals = {id.removesuffix(" copy") for id in held}
    assert 0 < len(originals) < 12 and len(held) == 2 * len(originals)


def test_faults_in_a_list_point_at_their_entry(project):
    write_corpus(project.folder / "a", ["ann"])
    project.recipe.write_text(
        "version: 1\nsteps:\n- id: pick\n  op: select\n  with:\n    input:\n    - a\n    - gone\n"
    )
    assert "recipe.yaml:8:7" in project.cli("validate", project.recipe, expect=2).stderr


@pytest.mark.slow
def test_quality_is_dnsmos_and_is_measured_once(project, data, monkeypatch):
    from speechmos import dnsmos

    clean = next(utterances(data, "3080", longest=3))
    noisy = clean + 0.025 * music(len(clean), np.random.default_rng(0))
    (project.folder / "a").mkdir()
    for name, samples in (("clean", clean), ("music", noisy)):
        soundfile.write(project.folder / "a" / f"{name}.wav", samples, RATE)
    found = select(project, min_quality=2)
    (clip,), theirs = manifest(found), dnsmos.run(clean, RATE)
    assert (clip["id"], clip["quality"]) == ("clean", pytest.approx(theirs["ovrl_mos"], abs=0.15))
    assert quality.p808(clean) == pytest.approx(theirs["p808_mos"], abs=0.1)
    report = (project.out / "report.html").read_text()
    assert "Kept at " in report and "Left out at " in report

    monkeypatch.delattr(quality, "overall")
    select(project, step("audio", "resample", input="${steps.pick.dataset}"), min_quality=1)
    lines = (project.out / "audio" / "dataset" / "manifest.jsonl").read_text().splitlines()
    assert json.loads(lines[0])["quality"] == clip["quality"]


@pytest.mark.slow
def test_like_keeps_one_voice_under_one_name(project, data):
    for folder, reader, numbers in [
        ("a/x", "3080", (0, 1)),
        ("a/y", "3080", (2,)),
        ("a/z", "1998", (0, 1)),
        ("me", "3080", (3, 4, 5, 6, 7)),
    ]:
        (project.folder / folder).mkdir(parents=True)
        for n, samples in enumerate(utterances(data, reader, longest=4)):
            if n in numbers:
                soundfile.write(project.folder / folder / f"{n}.wav", samples, RATE)
    found = select(project, like="me", speaker_encoder=data / "models" / "campplus.onnx")
    assert {c["id"]: c["speaker"] for c in manifest(found)} == {"x/0": "x", "x/1": "x", "y/2": "x"}
