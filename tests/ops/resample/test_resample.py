import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile

from tests.ops.corpus.making import json_lines, save, tree, voice
from tests.support import SAMPLE_CORPUS, step
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.ops.corpus.text import TextRules

HALF_A_STEP = 0.5 / 32768 + 2e-6
"""16-bit rounding, and float32's own."""


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_makes_a_mono_dataset_and_leaves_the_originals(corpus, resample, format):
    names = ["ann/a.wav", "ann/a.flac", "bob/a.WAV", "Боб/a b?.ogg"]
    for seed, name in enumerate(names):
        save(corpus / name, np.stack([voice(0.5, 44100, seed)] * 2, axis=1), 44100)
    before = contents(corpus)
    result = resample(corpus, sample_rate=16000, format=format)

    assert contents(corpus) == before
    assert list(result.clips) == ["ann/a.flac", "ann/a.wav", "bob/a", "Боб/a b?"]
    assert len(list(result.folder.rglob(f"*.{format}"))) == 4
    for clip in result.clips.values():
        info = soundfile.info(result.folder / clip["audio"])
        assert (info.format.lower(), info.channels, info.samplerate) == (format, 1, 16000)
        assert (clip["duration"], clip["sample_rate"]) == (info.duration, 16000)
        assert clip["speaker"] == clip["id"].split("/")[0]
    assert (result.metrics["processed"], result.metrics["failed"]) == (4, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "rate"), [("formats", 22050), ("ljspeech", 16000)])
def test_matches_librosa(data, resample, folder, rate):
    import librosa

    result = resample(data / folder, sample_rate=rate)
    overshot = 0
    clips = read_corpus(data / folder).clips
    assert len(result.clips) == len(clips) >= 28
    for clip in clips:
        actual = result.samples(clip.id)
        if clip.id.startswith(("flac/22 ", "flac/45 ")):  # librosa cannot read these two.
            assert len(actual) == {"22": 109333, "45": 154539}[clip.id[5:7]]
            continue
        expected, _ = librosa.load(clip.audio, sr=rate, mono=True)
        if (peak := max(-expected.min(), expected.max() * 32768 / 32767)) > 1:
            expected, overshot = expected / peak, overshot + 1
        np.testing.assert_allclose(actual, expected, rtol=0, atol=HALF_A_STEP, err_msg=clip.id)
    assert result.metrics["scaled_down"] == overshot


def test_overshoot_is_scaled_down_and_counted(corpus, resample):
    save(corpus / "square.wav", np.sign(voice()) * 0.98)
    save(corpus / "quiet.wav")
    result = resample(corpus)
    assert result.metrics["scaled_down"] == 1
    loud = np.abs(result.samples("square"))
    assert loud.max() > 0.9999
    assert np.mean(loud > 0.9999) < 0.002


def test_16_bit_audio_at_the_right_rate_is_unchanged(corpus, resample):
    samples = np.random.default_rng(0).integers(-32768, 32768, 4000).astype(np.int16)
    samples[:2] = -32768, 32767
    save(corpus / "a.wav", samples)
    result = resample(corpus, sample_rate=16000)
    assert np.array_equal(result.samples("a") * 32768, samples)
    assert result.metrics["scaled_down"] == 0


@pytest.mark.parametrize(("trim", "seconds"), [(True, 1.2), ({"below": 10, "margin": 0}, 0.5)])
def test_trims_silence_from_the_ends(corpus, resample, trim, seconds):
    hush = voice(1, level=0.001)
    save(corpus / "a.wav", np.concatenate([hush, voice(0.5), voice(0.5, level=0.03), hush]))
    clip = resample(corpus, trim_silence=trim).clips["a"]
    assert clip["duration"] == pytest.approx(seconds, abs=0.001)


def test_peak_normalisation(corpus, resample):
    save(corpus / "a.wav", voice(level=0.05))
    peak = np.abs(resample(corpus, peak=-3).samples("a")).max()
    assert 20 * np.log10(peak) == pytest.approx(-3, abs=0.01)


@pytest.mark.slow
def test_loudness_agrees_with_pyloudnorm_and_never_clips(corpus, resample):
    import pyloudnorm

    save(corpus / "uneven.wav", np.concatenate([voice(2), voice(2, level=0.01), voice(1.03)]))
    save(corpus / "brief.wav", voice(0.2))
    save(corpus / "spiky.wav", np.concatenate([voice(1, level=0.01), [0.9]]))
    result = resample(corpus, loudness=-23)
    meter = pyloudnorm.Meter(22050)
    assert meter.integrated_loudness(result.samples("uneven")) == pytest.approx(-23, abs=0.1)
    brief = np.tile(result.samples("brief"), 5)
    assert meter.integrated_loudness(brief) == pytest.approx(-23, abs=0.2)
    assert result.metrics["scaled_down"] == 1


def test_duration_limits_leave_clips_out_with_a_warning(corpus, resample):
    for seconds in (0.2, 1, 3):
        save(corpus / f"{seconds}.wav", voice(seconds))
    result = resample(corpus, min_duration=0.5, max_duration=2)
    assert list(result.clips) == ["1"]
    assert len(list(result.folder.rglob("*.wav"))) == 1
    found = [(finding["check"], finding["clip"]) for finding in result.audit["findings"]]
    assert found == [("too-short", "0.2"), ("too-long", "3")]
    assert "no clip is left" in resample(corpus, min_duration=5, expect=1).stderr


def test_changing_a_duration_limit_converts_nothing_again(project, corpus, resample):
    for seconds in (0.2, 1, 3):
        save(corpus / f"{seconds}.wav", voice(seconds))
    resample(corpus, min_duration=0.5, max_duration=2)
    for limits, kept in [({"min_duration": 2}, ["3"]), ({}, ["0.2", "1", "3"])]:
        result = resample(corpus, **limits)
        assert (list(result.clips), result.metrics["processed"]) == (kept, 0)
        assert len(list(result.folder.rglob("*.wav"))) == len(kept)
        assert len(list(project.out.rglob("*.wav"))) == 3
        assert [len(result.samples(clip)) for clip in kept] == [float(s) * 22050 for s in kept]


def test_an_id_of_dots_keeps_its_suffix_and_its_folder(corpus, resample):
    ids = ["..", " ", "../../x"]
    for seed in range(len(ids)):
        save(corpus / f"{seed}.wav", voice(seed=seed))
    lines = ({"id": clip, "audio": f"{seed}.wav"} for seed, clip in enumerate(ids))
    result = resample(tree(corpus, **{"manifest.jsonl": json_lines(*lines)}))
    assert len(list(result.folder.glob("audio/**/[!.]*.wav"))) == len(result.clips) == 3


@pytest.mark.slow
def test_a_long_file_streams_in_bounded_memory(corpus, resample):
    minutes, minute = 60, voice(60, 8000)
    corpus.mkdir()
    with soundfile.SoundFile(corpus / "hour.flac", "w", 8000, 1) as file:
        for _ in range(minutes):
            file.write(minute)
    import pyloudnorm  # noqa: F401  (So that importing it is not counted.)

    tracemalloc.start()
    result = resample(corpus, sample_rate=12000, trim_silence=True, loudness=-23)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 70e6  # The hour's output alone is 173 MB as float32.

    [clip] = result.clips.values()
    assert clip["duration"] == minutes * 60
    with soundfile.SoundFile(result.folder / clip["audio"]) as file:
        minutes_read = file.blocks(720_000, dtype="int16")
        next(minutes_read)
        second = next(minutes_read).astype(int)
        # No seam between blocks: every inner minute is the same.
        assert all(np.abs(next(minutes_read) - second).max() <= 1 for _ in range(minutes - 3))


def test_text_is_normalised_and_editing_it_redoes_no_audio(corpus, resample):
    save(corpus / "a.wav")
    tree(corpus, **{"a.txt": "Ўн 5%"})
    assert resample(corpus).clips["a"]["text"] == "Ўн 5%"

    result = resample(corpus, language="uz", text_rules={"words": {"o'n": "yana", "O'n": "Yana"}})
    assert (result.clips["a"]["text"], result.clips["a"]["original_text"]) == (
        "Yana besh foiz",
        "Ўн 5%",
    )
    assert (result.metrics["processed"], result.metrics["reused"]) == (0, 1)

    tree(corpus, **{"a.txt": "Olti"})
    result = resample(corpus, language="uz")
    assert (result.clips["a"]["text"], result.metrics["processed"]) == ("Olti", 0)


@pytest.mark.parametrize(("language", "kept"), [("uzb", "ac"), ("de-DE", "c"), (None, "abc")])
def test_a_clip_is_left_out_if_no_rule_is_sure_of_its_text(corpus, resample, language, kept):
    for seed, (name, text) in enumerate({"a": "Hisob 3", "b": "Hisob 3:1", "c": "Hisob"}.items()):
        save(corpus / f"{name}.wav", voice(seed=seed))
        tree(corpus, **{f"{name}.txt": text})
    result = resample(corpus, language=language)
    unsure = [each for each in result.audit["findings"] if each["check"] == "unsure-text"]
    assert "".join(result.clips) == kept
    assert sorted(kept + "".join(each["clip"] for each in unsure)) == ["a", "b", "c"]
    assert ('how "3:1" was said' in result.stderr) == bool(language)


def test_a_second_step_keeps_text_rules_and_replies(corpus, project):
    for seed, side in enumerate(("user", "assistant")):
        save(corpus / f"d/d-1-{side}.wav", voice(seed=seed))
        tree(corpus, **{f"d/d-1-{side}.txt": "7 kun"})
    project.write(
        step(
            "one",
            "resample",
            input=corpus,
            language="uz",
            text_rules={"words": {"kun": "kun uzoq"}},
        ),
        step("two", "resample", input="${steps.one.dataset}", sample_rate=8000, language="uz"),
    )
    dataset = read_corpus(project.run().steps["two"]["outputs"]["dataset"])
    assert dataset.text_rules == TextRules(language="uz", words={"kun": "kun uzoq"})
    answer = dataset.clips[1]
    assert (answer.text, answer.original_text) == ("yetti kun uzoq", "7 kun")
    assert (answer.reply_to, answer.sample_rate, dataset.findings) == ("d/d-1-user", 8000, [])


def test_audio_named_by_a_table_is_watched(corpus, resample):
    save(corpus / "wavs/a.wav")
    table = tree(corpus, **{"train.txt": "a|One\n"}) / "train.txt"
    resample(table)
    save(corpus / "wavs/a.wav", voice(1))
    assert resample(table).clips["a"]["duration"] == 1


def test_the_result_is_the_same_wherever_the_corpus_lies(tmp_path, project, resample):
    outputs = []
    for place in ("here", "there"):
        corpus = shutil.copytree(SAMPLE_CORPUS / "uz-female", tmp_path / place)
        tree(corpus, **{"metadata.csv": "01|Bir\n02|Ikki\n09|Yo'q\n"})
        shutil.rmtree(project.out, ignore_errors=True)
        result = resample(corpus, on_error="skip")
        outputs.append((contents(result.folder), result.audit))
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"peak": -1, "loudness": -23}, "Keep one"),
        ({"min_duration": 3, "max_duration": 2}, "no clip fits"),
        ({"encoding": "ansi8"}, 'unknown encoding "ansi8"'),
        ({"speaker_pattern": "*/x"}, "must hold {speaker} once"),
        ({"columns": {"txt": "a"}}, 'Did you mean "text"?'),
        ({"sample_rate": 16}, "sample_rate"),
    ],
)
def test_bad_settings_are_refused_before_any_work(project, params, message):
    project.write(step("audio", "resample", input=SAMPLE_CORPUS, **params))
    assert message in project.cli("run", project.recipe, expect=2).stderr
