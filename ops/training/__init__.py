"""One training loop for every family of models, and what launches, watches and resumes it.

`session.train` runs in the runner's process. It takes the family's `TrainingPlan`, chooses what to
resume from, and starts an elastic agent on each machine. The agent starts the ranks, and each rank
runs `loop.train`.
"""

from voxrecipe.ops.kinds import CHECKPOINT
from voxrecipe.runner.api import Output

OUTPUTS = {
    "checkpoint": Output(CHECKPOINT, "checkpoint", "The model as it is after the last step.")
}
