"""What the declarations of `train-ddp` and `optimize` share."""

from voxrecipe.ops.kinds import CHECKPOINT
from voxrecipe.runner.api import Output

OUTPUTS = {
    "checkpoint": Output(CHECKPOINT, "checkpoint", "The model as it is after the last step.")
}
LIBRARIES = ("coqui-tts", "numpy", "torch", "transformers")
