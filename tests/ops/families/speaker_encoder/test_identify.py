"""`identify` and AS-norm, held to plain arithmetic on what `embed` gives."""

import itertools
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_curve
from sklearn.metrics.pairwise import cosine_similarity

from tests.cpp_check.encoders import export, random_weights, save_checkpoint
from tests.support import SAMPLE_CORPUS, step

PEOPLE = ("en-gb-male", "en-us-female", "uz-male")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    return export(save_checkpoint(folder / "weights", random_weights()), folder, ["f32"])["f32"]


@pytest.fixture
def people(project):
    for name, clip in itertools.product(PEOPLE, ("01.flac", "02.flac")):
        (project.folder / "people" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE_CORPUS / name / clip, project.folder / "people" / name)
    return project.folder / "people"


def vectors(project, model, *clips):
    return np.array(
        [row["embedding"] for row in project.cli("embed", model, *clips, "--json").json]
    )


def test_a_clip_goes_to_the_nearest_person_if_near_enough(project, model, people):
    clips = sorted(SAMPLE_CORPUS.glob("*/03.flac"))
    heard = vectors(project, model, *clips)
    means = [
        cosine_similarity(heard, vectors(project, model, people / name)).mean(axis=1)
        for name in PEOPLE
    ]
    best, nearest = np.max(means, axis=0), np.array(PEOPLE)[np.argmax(means, axis=0)]
    threshold = np.median(best)
    expected = np.where(best >= threshold, nearest, "unknown").tolist()

    options = ("identify", model, *clips, "--enrol", people, "--threshold", threshold)
    assert [line.split("\t")[1] for line in project.cli(*options).stdout.splitlines()] == expected
    rows = project.cli(*options, "--json").json
    assert [row["speaker"] or "unknown" for row in rows] == expected
    assert [row["score"] for row in rows] == pytest.approx(best, abs=1e-5)


def test_the_threshold_comes_from_evaluates_report(project, model, people):
    project.write(step("score", "evaluate", model=model, data=SAMPLE_CORPUS))
    score = project.run().steps["score"]
    options = ("identify", model, SAMPLE_CORPUS, "--enrol", people, "--json", "--threshold")
    rows = project.cli(*options, score["outputs"]["report"]).json
    accepted = [row["score"] >= score["metrics"]["threshold"] for row in rows]
    assert accepted == [row["speaker"] is not None for row in rows]
    assert 0 < sum(accepted) < len(rows)
    for given in ("50", "nan", "absent.json", project.recipe):
        assert "neither a cosine" in project.cli(*options, given, expect=2).stderr


def test_bad_clips_are_named_and_the_rest_answered(project, model, people):
    good, options = SAMPLE_CORPUS / "uz-male" / "03.flac", ("--enrol", people, "--threshold", 0)
    (project.folder / "bad.wav").write_text("no audio")
    result = project.cli("identify", model, "bad.wav", good, *options, expect=1)
    assert ("bad.wav" in result.stderr, len(result.stdout.splitlines())) == (True, 1)

    shutil.copy(project.folder / "bad.wav", people / "uz-male")
    assert "bad.wav" in project.cli("identify", model, good, *options, expect=1).stderr
    project.cli("identify", model, good, *options, "--on-error", "skip")
    (people / "uz-male").rename(people / "unknown")
    assert "Rename that person" in project.cli("identify", model, good, *options, expect=2).stderr


def test_as_norm_equals_a_plain_one(project, model):
    strangers = sorted(SAMPLE_CORPUS.glob("*/0[1-4].flac"))
    for index, clip in enumerate(strangers):
        (folder := project.folder / "cohort" / f"{index // 2:02}").mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(clip, folder)
    clips = sorted((test := SAMPLE_CORPUS.with_name("test-speakers")).glob("*/*.flac"))
    heard = vectors(project, model, *clips)
    cohort = vectors(project, model, *strangers).reshape(12, 2, -1).mean(axis=1)
    nearest = np.sort(cosine_similarity(heard, cohort))[:, -5:]
    one_sided = (cosine_similarity(heard) - nearest.mean(axis=1)) / nearest.std(axis=1)
    pairs = np.triu_indices(len(clips), 1)
    same = [clips[a].parent == clips[b].parent for a, b in zip(*pairs, strict=True)]
    false_accepts, hits, _ = roc_curve(
        same, (one_sided + one_sided.T)[pairs], drop_intermediate=False
    )

    options = ("evaluate", model, "--data", test, "--json", "--cohort")
    found = project.cli(*options, "cohort", "--cohort-size", 5).json["metrics"]
    assert found["as_norm_eer"] == pytest.approx(
        np.maximum(false_accepts, 1 - hits).min(), abs=3e-3
    )
    assert abs(found["as_norm_eer"] - found["eer"]) > 1e-2
    assert "has 6 speakers" in project.cli(*options, SAMPLE_CORPUS, expect=1).stderr
    bound = ("evaluate", model, "--data", test, "--at-most", "as_norm_eer=0.1")
    assert "needs a cohort" in project.cli(*bound, expect=2).stderr
