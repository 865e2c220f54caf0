"""The tasks. Each has light `params`, a `prepare` for the runner, and a `task` for the ranks."""

from voxrecipe.ops.training.tasks.speaker_encoder.params import SpeakerEncoderParams
from voxrecipe.ops.training.tasks.token_lm.params import TokenLmParams
from voxrecipe.ops.training.tasks.vits.params import VitsParams

TaskParams = SpeakerEncoderParams | VitsParams | TokenLmParams
