"""The family `keywords`: a classifier that says which word a short clip holds."""

from typing import Annotated

from voxrecipe.ops.families import Family, lazy
from voxrecipe.ops.training.params import AudioTaskParams
from voxrecipe.runner.api import PositiveInt, param


class KeywordParams(AudioTaskParams, kw_only=True, frozen=True, tag="keywords"):
    channels: Annotated[PositiveInt, param("The width of the classifier.")] = 32


FAMILY = Family(
    noun="keyword classifier",
    params=KeywordParams,
    prepare=lazy("voxrecipe_keywords.task:prepare"),  # So that `validate` imports no torch.
    fixed_by_checkpoint=("channels",),
    libraries=("voxrecipe-keywords",),
)
