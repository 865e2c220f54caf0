"""`evaluate` on speaker encoders. scikit-learn is the independent scorer."""

import itertools
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import det_curve, roc_curve
from sklearn.metrics.pairwise import cosine_similarity

from tests.ops.training.support import encoder_step
from tests.support import SAMPLE_CORPUS, Project, step
from voxrecipe.ops.families.speaker_encoder import scores

CLIPS = sorted(f"{file.parent.name}/{file.name}" for file in SAMPLE_CORPUS.glob("*/0[1-4].flac"))
PAIRS = [(a, b, a.split("/")[0] == b.split("/")[0]) for a, b in itertools.combinations(CLIPS, 2)]


def by_sklearn(labels, values, prior):
    false_accepts, hits, _ = roc_curve(labels, values, drop_intermediate=False)
    costs = (prior * (1 - hits) + (1 - prior) * false_accepts) / min(prior, 1 - prior)
    return np.maximum(false_accepts, 1 - hits).min(), costs.min()


def voxceleb(pairs=PAIRS):
    return "".join(f"{int(same)} {a} {b}\n" for a, b, same in pairs)


def kaldi(pairs=PAIRS):
    def id(name):
        return name.removesuffix(".flac").replace("/", "-")

    return "".join(f"{id(a)} {id(b)} {'target' if same else 'nontarget'}\n" for a, b, same in pairs)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Barely trained, so that it makes errors. Gives its checkpoint and its GGUF file."""
    project = Project(tmp_path_factory.mktemp("encoder"))
    export = step("gguf", "export", checkpoint="${steps.train.checkpoint}", dtype="f32")
    project.write(encoder_step(processes=1, max_steps=2), export)
    found = project.run().steps
    return found["train"]["outputs"]["checkpoint"], found["gguf"]["outputs"]["model"]


@pytest.fixture
def evaluate(project, encoder):
    def evaluate(*options, trials=None, model=encoder[1], data=SAMPLE_CORPUS, expect=0):
        if trials is not None:
            content = trials if isinstance(trials, bytes) else trials.encode()
            (project.folder / "trials.txt").write_bytes(content)
            options = (*options, "--trials", "trials.txt")
        return project.cli("evaluate", model, "--data", data, "--json", *options, expect=expect)

    return evaluate


@pytest.mark.parametrize("prior", [0.01, 0.05, 0.9])
def test_eer_and_min_dcf_equal_an_independent_scorers(project, encoder, evaluate, prior):
    rows = project.cli("embed", encoder[1], *(SAMPLE_CORPUS / c for c in CLIPS), "--json").json
    table = cosine_similarity([row["embedding"] for row in rows])
    values = np.array([table[CLIPS.index(a), CLIPS.index(b)] for a, b, _ in PAIRS])
    labels = np.array([same for *_, same in PAIRS])
    eer, min_dcf = by_sklearn(labels, values, prior)
    assert 0.01 < eer < 0.5

    found = evaluate("--target-prior", prior, trials=voxceleb()).json["metrics"]
    assert (found["eer"], found["min_dcf"]) == pytest.approx((eer, min_dcf), abs=1e-9)
    assert found["eer_low"] < eer < found["eer_high"]
    sizes = [found[name] for name in ("trials", "target_trials", "clips", "speakers")]
    assert sizes == [276, 36, 24, 6]
    is_accepted = values >= found["threshold"] - 3e-7
    worse = max(1 - is_accepted[labels].mean(), is_accepted[~labels].mean())
    assert worse == pytest.approx(eer, abs=0.005)


def test_a_trial_list_gives_the_speakers_that_the_corpus_does_not_name(project, evaluate):
    names = {clip: f"{number:02}.flac" for number, clip in enumerate(CLIPS)}
    (project.folder / "flat").mkdir()
    for clip, name in names.items():
        shutil.copy(SAMPLE_CORPUS / clip, project.folder / "flat" / name)
    trials = voxceleb([(names[a], names[b], same) for a, b, same in PAIRS])
    unnamed, named = evaluate(data="flat", trials=trials), evaluate(trials=voxceleb())
    assert unnamed.json["metrics"] == pytest.approx(named.json["metrics"])


def test_of_a_split_corpus_the_test_clips_are_scored_unless_trials_name_others(project, evaluate):
    speakers = sorted({clip.partition("/")[0] for clip in CLIPS})
    for clip in CLIPS:
        split = "test" if clip.startswith((speakers[0] + "/", speakers[1] + "/")) else "train"
        (copy := project.folder / "split" / split / clip).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes((SAMPLE_CORPUS / clip).read_bytes())
    assert evaluate(data="split").json["metrics"]["speakers"] == 2
    assert evaluate(data="split", trials=voxceleb()).json["metrics"]["speakers"] == 6


@pytest.mark.parametrize("seed", range(20))
def test_tied_scores_are_never_split_by_a_threshold(seed):
    rng = np.random.default_rng(seed)
    labels = np.append([True, False], rng.random(rng.integers(1, 200)) < 0.3)
    values = np.round(rng.normal(labels * rng.uniform(-1, 3)), seed % 3).astype(np.float32)
    same, different = np.sort(values[labels]), np.sort(values[~labels])
    eer, min_dcf = by_sklearn(labels, values, 0.05)
    assert scores.equal_error_rate(same, different) == pytest.approx(eer)
    assert min(1, scores.detection_costs(same, different, 0.05).min()) == pytest.approx(min_dcf)
    false_accepts, misses, _ = det_curve(labels, values)
    assert np.maximum(false_accepts, misses).min() == pytest.approx(eer)


def test_few_trials_without_an_error_prove_little():
    speakers = [str(number) for number in range(10) for _ in range(5)]
    trials = scores.all_pairs(speakers)
    exact = stats.binomtest(0, int(trials.is_target.sum()), alternative="less").proportion_ci()
    found = scores.interval(np.float32(trials.is_target), trials, speakers)
    assert found == pytest.approx(exact, abs=0.001)


def test_interval_widens_when_the_errors_are_one_speakers():
    speakers = [str(number) for number in range(10) for _ in range(20)]
    trials = scores.all_pairs(speakers)
    values = np.random.default_rng(0).normal(10.0 * trials.is_target).astype(np.float32)
    widths = []
    for is_hard in (trials.first < 20, np.arange(len(values)) % 10 == 0):
        spoilt = np.where(trials.is_target & is_hard, np.float32(-10), values)
        low, high = scores.interval(spoilt, trials, speakers)
        assert low <= scores.equal_error_rate(*scores.by_class(spoilt, trials)) <= high
        widths.append(high - low)
    assert widths[0] > 0.2 and widths[1] < 0.05


@pytest.mark.parametrize(
    "trials",
    [
        kaldi(),
        voxceleb().replace(".flac", ".wav"),
        voxceleb().replace("/", "\\").replace("\n", "\r\n").encode("utf-8-sig"),
        "\n" + voxceleb().replace(" ", " \t").rstrip(),
    ],
    ids=["kaldi", "other-suffix", "windows", "blanks"],
)
def test_every_spelling_of_a_list_gives_the_same_scores(evaluate, trials):
    assert evaluate(trials=trials).json == evaluate(trials=voxceleb()).json


def test_all_pairs_and_the_checkpoint_agree_with_the_list_and_the_file(project, encoder, evaluate):
    for clip in CLIPS:
        (project.folder / "some" / clip).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE_CORPUS / clip, project.folder / "some" / clip)
    listed, paired = evaluate(trials=voxceleb()).json, evaluate(model=encoder[0], data="some").json
    assert paired["metrics"] == pytest.approx(listed["metrics"], abs=0.01)
    assert listed["summary"].endswith("on 276 trials of 6 speakers, through ggml")
    assert paired["summary"].endswith("through PyTorch")


def test_onnx_file_is_scored_through_onnx_runtime(project, encoder, evaluate):
    project.write(step("onnx", "export", checkpoint=encoder[0], format="onnx"))
    found = evaluate(model=project.run().steps["onnx"]["outputs"]["model"]).json
    assert found["summary"].endswith("through ONNX Runtime")
    assert found["metrics"] == pytest.approx(evaluate().json["metrics"], abs=0.01)


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        (
            voxceleb() + "1 uz-male/01.flac uz-male/99.flac",
            "trials.txt:277: uz-male/99.flac is not",
        ),
        ("1 01.flac uz-male/02.flac", "trials.txt:1: 01.flac fits several clips"),
        ("\nuz-male/01.flac uz-male/02.flac", 'trials.txt:2: expected "1 CLIP CLIP"'),
        (voxceleb([pair for pair in PAIRS if pair[2]]), "36 same-speaker pairs and 0 other pairs"),
        ("", "trials.txt: has 0 same-speaker pairs"),
        (voxceleb().encode("utf-16"), "trials.txt: is not utf-8 text"),
    ],
    ids=["missing", "ambiguous", "unlabelled", "one-class", "empty", "utf-16"],
)
def test_bad_list_is_refused_before_the_model_loads(project, evaluate, trials, message):
    (project.folder / "broken.gguf").write_bytes(b"not a model")
    assert message in evaluate(trials=trials, model="broken.gguf", expect=1).stderr


def test_unreadable_clip_fails_or_takes_its_trials_with_it(project, evaluate):
    corpus = shutil.copytree(SAMPLE_CORPUS, project.folder / "corpus")
    (corpus / CLIPS[0]).write_bytes(b"not audio")
    assert CLIPS[0] in evaluate(trials=voxceleb(), data=corpus, expect=1).stderr
    result = evaluate("--on-error", "skip", trials=voxceleb(), data=corpus)
    assert "1 clip left out" in result.stderr
    without = evaluate(trials=voxceleb([pair for pair in PAIRS if CLIPS[0] not in pair]))
    for name in ("eer", "min_dcf", "trials", "clips"):
        assert result.json["metrics"][name] == without.json["metrics"][name]


def test_command_is_a_gate_with_junit_and_a_job_summary(project, evaluate, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := project.folder / "summary.md"))
    assert evaluate("--at-most", "eer=0.6").json["ok"]
    bounds = ("--at-most", "eer=0.001", "--at-least", "trials=1000")
    result = evaluate(*bounds, "--junit", "scores.xml", expect=1)
    assert [bound["ok"] for bound in result.json["bounds"]] == [False, True]
    suite = ElementTree.parse(project.folder / "scores.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [case.find("failure") is None for case in suite] == [False, True]
    assert "evaluate: passed" in summary.read_text()
    assert "FAIL: eer is" in summary.read_text().partition("evaluate: failed")[2]


def test_missed_bound_fails_the_step_and_keeps_its_evidence(project, encoder):
    score = {"model": encoder[1], "data": SAMPLE_CORPUS, "junit": "scores.xml"}
    project.write(step("score", "evaluate", **score, at_most={"eer": 0.001}))
    for _ in range(2):  # A failure is never cached as a pass.
        failed = project.run(expect=1).steps["score"]
        assert "must be at most 0.001" in failed["error"]
    assert failed["metrics"]["eer"] > 0.001
    assert "<failure" in (project.folder / "scores.xml").read_text()
    assert "DET curve" in (project.out / "report.html").read_text()

    project.write(step("score", "evaluate", **score, at_most={"eer": 0.6}))
    passed = project.run().steps["score"]
    assert json.loads(Path(passed["outputs"]["report"]).read_text())["metrics"] == passed["metrics"]
    assert "<failure" not in (project.folder / "scores.xml").read_text()
    assert project.run().steps["score"]["status"] == "cached"


def test_a_command_that_fails_leaves_no_earlier_junit(project, evaluate):
    (project.folder / "broken.gguf").write_bytes(b"not a model")
    gate = ("--at-most", "eer=0.6", "--junit", report := project.folder / "scores.xml")
    evaluate(*gate)
    passing = report.read_bytes()
    for more, model, status in [
        ([], "broken.gguf", 1),
        ([], "absent.gguf", 2),
        (["--at-least", "trials"], "broken.gguf", 2),
    ]:
        report.write_bytes(passing)
        evaluate(*gate, *more, model=model, expect=status)
        assert not report.exists()


@pytest.mark.parametrize("damaged", ["model.gguf", "model.safetensors.index.json"])
def test_a_step_that_fails_leaves_no_earlier_junit(project, encoder, damaged):
    shutil.copy(encoder[1], project.folder / "model.gguf")
    score = {"model": "model.gguf", "data": SAMPLE_CORPUS, "junit": "scores.xml"}
    project.write(step("score", "evaluate", **score, at_most={"eer": 0.6}))
    project.run()
    assert (report := project.folder / "scores.xml").exists()
    for name in {damaged, "model.gguf"}:
        (project.folder / name).write_bytes(b"damaged")
    project.run(expect=1)
    assert not report.exists()


def test_a_step_that_is_skipped_leaves_no_earlier_junit(project, encoder):
    shutil.copytree(encoder[0], project.folder / "checkpoint")
    score = {"model": "${steps.gguf.model}", "data": SAMPLE_CORPUS, "junit": "scores.xml"}
    project.write(
        step("gguf", "export", checkpoint="checkpoint"), step("score", "evaluate", **score)
    )
    project.run()
    project.run("--until=gguf")
    assert (report := project.folder / "scores.xml").exists()
    (project.folder / "checkpoint" / "model.safetensors").write_bytes(b"damaged")
    assert project.run(expect=1).steps["score"]["status"] == "skipped"
    assert not report.exists()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"at_most": {"err": 0.1}}, 'has no metric "err". Did you mean "eer"?'),
        ({"at_most": {"wer": 0.1}}, 'a speaker encoder has no metric "wer"'),
        ({"at_most": {"eer": 5}}, "write 5% as 0.05"),
        ({"recognizer": "openai/whisper-tiny"}, "recognizer does not apply"),
        ({"data": None}, "give the real recordings as data"),
    ],
)
def test_gate_that_cannot_work_is_refused_before_the_training(project, params, message):
    score = {"model": "${steps.train.best}", "data": SAMPLE_CORPUS} | params
    project.write(encoder_step(), step("score", "evaluate", **score))
    assert message in project.cli("validate", project.recipe, expect=2).stderr
