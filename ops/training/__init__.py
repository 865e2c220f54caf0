"""One training loop for every family of models, and what launches, watches and resumes it.

`session.train` runs in the runner's process. It takes the family's `TrainingPlan`, chooses what to
resume from, and starts an elastic agent on each machine. The agent starts the ranks, and each rank
runs `loop.train`.
"""

from collections.abc import Mapping
from pathlib import Path

from voxrecipe.ops.kinds import CHECKPOINT
from voxrecipe.ops.training import snapshots
from voxrecipe.runner.api import Output

RESUME_STATE = ("checkpoints", "start")
"""What a finished training needs only to train further. Its logs and metrics are small."""
ATTEMPT = "training"
HEADLINE = ("steps", "best_step", "held_out_examples", "*_after", "*_best")


def _best_of_an_earlier_release(work: Path, outputs: Mapping[str, Path], target: Path) -> None:
    """That release kept the best snapshot, and did not publish it."""
    kept = snapshots.find(work / "checkpoints")
    best = snapshots.best_of(kept)
    is_earlier = best and best is not kept[0] and not best.damage()
    source = best.folder if best and is_earlier else outputs["checkpoint"]
    snapshots.copy_model(source, target)


OUTPUTS = {
    "checkpoint": Output(CHECKPOINT, "checkpoint", "The model as it is after the last step."),
    "best": Output(
        CHECKPOINT,
        "best",
        "The model as it was at its best evaluation, by `best_by`.",
        backfill=_best_of_an_earlier_release,
    ),
}
