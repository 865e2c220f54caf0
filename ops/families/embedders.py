"""The parameter `speaker_encoder`: a model of any family that turns clips into voice vectors."""

from voxrecipe.ops import families
from voxrecipe.ops.families.scoring import Embedder
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner.api import Step, UserError

DEFAULT_SPEAKER_ENCODER = (
    "hf://csukuangfj/speaker-embedding-models/"
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
)
"""3D-Speaker's CAM++, from sherpa-onnx's maker: small, quick on a CPU, and under Apache-2.0."""


class Unfetchable(UserError):
    """The default encoder is not on this machine, and the hub does not give it."""


def require_encoder(found: families.Family | None, job: str) -> None:
    families.require(found, _able(), job, "speaker_encoder")


def choose_encoder(name: str | None, step: Step | None) -> str:
    """`name`, or else the default, once that has been fetched."""
    if name is None:
        try:
            locate_model(DEFAULT_SPEAKER_ENCODER, [], step=step)
        except UserError as error:
            raise Unfetchable(
                "the default speaker_encoder cannot be fetched from the Hugging Face hub. "
                "Run again with a network, or set speaker_encoder to a model on this machine"
            ) from error
    return name or DEFAULT_SPEAKER_ENCODER


def load_embedder(name: str | None, step: Step | None) -> Embedder:
    name = choose_encoder(name, step)
    family = families.family_of(name, step) or families.fallback(_able())
    require_encoder(family, "telling voices apart")
    assert family.embedder
    return family.embedder(name, step)


def _able() -> list[families.Family]:
    return [family for family in families.installed() if family.embedder]
