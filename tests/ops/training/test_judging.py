"""The output `best`, and the warnings of a training that went wrong."""

import re
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.ops.training.support import encoder_step, logged, published, saved
from tests.support import SAMPLE_CORPUS, step
from voxrecipe.ops.training.judging import Judge

pytestmark = pytest.mark.slow


def one_rank(**params):
    return encoder_step(**{"processes": 1, "workers": 1, "held_out": 0.3} | params)


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_collapsed_encoder_is_not_simply_passed(project):
    project.write(one_rank(lr=0.3, max_steps=30, eval_data=SAMPLE_CORPUS))
    warnings = "\n".join(project.run().steps["train"]["warnings"])
    assert "no better than guessing: accuracy" in warnings
    assert "no better than mean_mel_eer: eer" in warnings
    headline = re.search("<header.*?</header>", (project.out / "report.html").read_text(), re.S)
    assert "warning" in headline[0]


def test_training_that_learns_gives_no_warning(unbroken):
    assert unbroken.run().steps["train"]["warnings"] == []


def test_each_number_comes_with_its_sample_size(project):
    project.write(one_rank(held_out=0.04, eval_data=SAMPLE_CORPUS, eval_every=2))
    result = project.run()
    found = result.steps["train"]
    few = found["metrics"]["held_out_examples"]
    assert few < 5
    assert re.search(rf"accuracy .* \(guessing 0.167\) on {few} held-out example", found["summary"])
    interval = r"eer .*95% interval [\d.]+% to [\d.]+%\) on 46 clips of 6 speakers"
    assert re.search(interval, found["summary"])
    for number in (0, 2, 4):
        assert re.search(f"step {number}: held_out_loss .*{interval}", result.stderr)


@pytest.mark.parametrize(("best_by", "pick"), [("accuracy", max), ("eer", min)])
def test_best_holds_the_weights_of_the_best_evaluation(project, best_by, pick):
    for clip in SAMPLE_CORPUS.glob("*/0[1-3].flac"):
        (few := project.folder / "few" / clip.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, few)
    settings = {"lr": 0.03, "eval_every": 1, "best_by": best_by}
    settings |= {"eval_data": "few"} if best_by == "eer" else {}
    project.write(one_rank(**settings, max_steps=12, keep_checkpoints=1))
    found = project.run().steps["train"]
    winner = pick(logged(project, "eval")[:0:-1], key=lambda row: row[best_by])
    assert found["metrics"]["best_step"] == winner["step"]
    assert found["metrics"][f"{best_by}_best"] == winner[best_by]
    best, last = (weights(found["outputs"][output]) for output in ("best", "checkpoint"))
    assert (best == last) == (winner["step"] == 12)

    until_then = one_rank(**settings, max_steps=winner["step"]) | {"id": "short"}
    project.write(until_then)
    project.run()
    assert published(project, "short")["model.safetensors"] == best


def test_tuning_that_only_does_harm_leaves_its_start_as_the_best(project, unbroken):
    start = unbroken.out / "train" / "checkpoint"
    settings = {"crop_seconds": 0.25, "batch_size": 4, "held_out": 0.2, "processes": 1}
    harmful = {"optimizer": "adamw", "lr": 0.3, "max_steps": 3}
    project.write(
        step("tune", "optimize", checkpoint=start, data=SAMPLE_CORPUS, **settings, **harmful),
        step("gguf", "export", checkpoint="${steps.tune.best}"),
    )
    found = project.run().steps["tune"]
    assert any("has not improved the model: held_out_loss" in each for each in found["warnings"])
    assert found["summary"].endswith("the best is step 0")
    before, best = (
        load_file(Path(f, "model.safetensors")) for f in (start, found["outputs"]["best"])
    )
    for name in filter(lambda name: name.startswith("encoder."), before):
        assert best[name] == pytest.approx(before[name], abs=1e-5)


def test_best_survives_a_longer_training_and_a_damaged_snapshot(project):
    project.write(one_rank(lr=3, warmup_steps=100, eval_every=1, max_steps=3, keep_checkpoints=1))
    project.run()
    longer = project.run("--set", "train.max_steps=6").steps["train"]
    winner = min(logged(project, "eval")[1:], key=lambda row: row["held_out_loss"])["step"]
    assert longer["metrics"]["best_step"] == winner < 6
    assert weights(longer["outputs"]["best"]) == weights(saved(project)[0])

    (saved(project)[0] / "model.safetensors").write_bytes(b"damaged")
    again = project.run("--set", "train.max_steps=7").steps["train"]
    assert again["metrics"]["best_step"] != winner
    assert load_file(Path(again["outputs"]["best"], "model.safetensors"))


@pytest.mark.parametrize(
    ("best_by", "status", "message"),
    [("acuracy", 2, 'Did you mean "accuracy"?'), ("eer", 1, "this training has no eer")],
)
def test_metric_that_is_not_measured_cannot_choose(project, best_by, status, message):
    project.write(one_rank(best_by=best_by))
    assert message in project.run(expect=status).stderr


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ([2.64e7, 296_021, 5e6, 12_200_436], ["no better than guessing", "far behind step 10"]),
        ([2100, 900, 400, 410], []),
        ([2100, 400, 900, 1500], ["far behind step 10"]),
        ([500, 600, 700, 800], ["has not improved"]),
    ],
)
def test_concerns_about_a_curve_of_perplexities(curve, expected):
    rows = [{"kind": "eval", "step": 10 * n, "perplexity": value} for n, value in enumerate(curve)]
    judge = Judge(
        best_by="perplexity",
        higher_is_better=(),
        baselines={"perplexity": 2048},
        baseline_of={},
        held_out=4,
    )
    concerns = list(judge.concerns(rows))
    assert len(concerns) == len(expected)
    assert all(part in concern for part, concern in zip(expected, concerns, strict=True))
