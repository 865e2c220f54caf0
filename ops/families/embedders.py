"""The parameter `speaker_encoder`: a model of any family that turns clips into voice vectors."""

from collections.abc import Iterable, Iterator
from typing import Any

from voxrecipe.ops import families
from voxrecipe.ops.families.scoring import Embedder
from voxrecipe.ops.models.hub import locate_model, model_identity
from voxrecipe.runner.api import Problem, Step, UserError, WiringError

DEFAULT_SPEAKER_ENCODER = (
    "hf://csukuangfj/speaker-embedding-models/"
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
)
"""3D-Speaker's CAM++, from sherpa-onnx's maker: small, quick on a CPU, and under Apache-2.0."""


class Unfetchable(UserError):
    """The default encoder is not on this machine, and the hub does not give it."""


def encoder_problems(name: str | None) -> Iterator[Problem]:
    """For `Op.check`."""
    try:
        require_encoder(families.expected_family(name) if name else None, "telling voices apart")
    except WiringError as error:
        yield Problem(str(error), "speaker_encoder")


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


def encoder_identity(name: str, step: Step) -> object:
    return model_identity(name, step), step.digests(families.files_beside(name))


def embed_waves(embedder: Embedder, waves: Iterable[Any]) -> Any:
    """`[waves, size]`, each row of length 1. A wave that is too short is looped."""
    import numpy as np

    from voxrecipe.ops.training.batches import prefetched

    def embed(wave: Any) -> Any:
        vector = embedder.embed(np.resize(wave, max(len(wave), embedder.min_samples)))[0]
        return vector / max(float(np.linalg.norm(vector)), 1e-12)

    return np.array(list(prefetched(embed, waves, embedder.workers)), np.float32, ndmin=2)


def _able() -> list[families.Family]:
    return [family for family in families.installed() if family.embedder]
