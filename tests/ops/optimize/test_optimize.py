import json

import pytest

from tests.ops.training.support import encoder_step
from tests.support import SAMPLE_CORPUS, step
from voxrecipe.runner.recipe.plan import load_plan


def tune_step(checkpoint, id="tune", **params):
    defaults = {"data": SAMPLE_CORPUS, "crop_seconds": 0.25, "batch_size": 4, "max_steps": 2}
    return step(id, "optimize", checkpoint=checkpoint, **defaults | params)


@pytest.mark.slow
def test_our_checkpoint_and_a_foreign_one_are_continued_with_the_hybrid(project):
    import torch

    from voxrecipe.ops.families.speaker_encoder.weights import load_encoder

    project.write(
        encoder_step(max_steps=30, processes=1, lr=0.003),
        tune_step("${steps.train.checkpoint}", processes=2, device="cpu", lr=0.001),
    )
    result = project.run()
    trained, tuned = (result.steps[id] for id in ("train", "tune"))
    loss = trained["metrics"]["held_out_loss_after"]
    assert tuned["metrics"]["held_out_loss_before"] == pytest.approx(loss, rel=1e-3)
    assert "Aurora takes" in result.stderr

    start = load_encoder(trained["outputs"]["checkpoint"]).tensors
    torch.save(
        {"state_dict": {f"module.{k}": v for k, v in start.items()}}, project.folder / "a.pt"
    )
    project.write(tune_step("a.pt", id="foreign", max_steps=1, lr=0.01))
    foreign = project.run().steps["foreign"]
    with_random_head = trained["metrics"]["held_out_loss_before"]
    assert foreign["metrics"]["held_out_loss_before"] < with_random_head
    # Aurora's update is orthogonal, so all its singular values are the learning rate.
    name = "blocks.0.conv.weight"
    change = load_encoder(foreign["outputs"]["checkpoint"]).tensors[name] - start[name]
    assert torch.linalg.svdvals(change.flatten(1)).median() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alphabet": "abc"}, "alphabet does not apply to this checkpoint"),
        ({"model": {"preset": "tiny"}}, "the checkpoint decides the model"),
        ({"max_steps": None}, "give max_steps or epochs"),
    ],
)
def test_parameters_are_judged_by_the_checkpoint_s_task(project, params, message):
    (project.folder / "encoder.pt").write_bytes(b"never opened")
    project.write(tune_step("encoder.pt", **params))
    assert message in project.run(expect=2).stderr


def test_what_needs_no_checkpoint_is_judged_before_it_exists(project):
    project.write(encoder_step(), tune_step("${steps.train.checkpoint}", nodes=2))
    assert "several nodes need" in project.run(expect=2).stderr


def test_parameters_are_not_judged_by_a_checkpoint_that_is_about_to_be_replaced(project):
    earlier = project.folder / "runs" / "test" / "train" / "checkpoint"
    earlier.mkdir(parents=True)
    (earlier / "voxrecipe.json").write_text('{"version": 1, "task": "vits", "model": {}}')
    project.write(encoder_step(), tune_step("${steps.train.checkpoint}"))
    assert ": ok" in project.cli("validate", project.recipe).stdout


def test_audio_that_a_manifest_names_is_an_input_with_a_hub_checkpoint_too(project):
    clip = next(SAMPLE_CORPUS.rglob("*.flac"))
    (project.folder / "clips.jsonl").write_text(json.dumps({"audio": str(clip)}))
    project.write(tune_step("nobody/encoder", data="clips.jsonl"))
    [tune] = load_plan(project.recipe).steps
    assert list(tune.op.reads(tune.params)) == [str(clip)]
