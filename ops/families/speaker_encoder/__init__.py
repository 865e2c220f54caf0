"""The family `speaker-encoder`: the ECAPA-TDNN of Qwen3-TTS, at any width."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from voxrecipe import cpp_check
from voxrecipe.ops.checkpoint import holds_tensor, read_foreign_config
from voxrecipe.ops.families import Family, Format, VerifyOptions, lazy
from voxrecipe.ops.families.speaker_encoder.params import SpeakerEncoderParams
from voxrecipe.ops.scoring import Scorer
from voxrecipe.runner.api import Problem, Step


def _recognises(path: Path) -> bool:
    is_qwen = "speaker_encoder_config" in read_foreign_config(path)
    return is_qwen or path.suffix.lower() == ".gguf" or holds_tensor(path, "mfa.conv.weight")


def _gguf_verifier(
    options: VerifyOptions, step: Step | None
) -> Callable[[str], cpp_check.FileReport]:
    load = lazy(f"{__name__}.reference:load_reference")  # Only a checkpoint needs PyTorch.
    reference = load(options.checkpoint, options.audio, step) if options.checkpoint else None
    return partial(
        cpp_check.verify, reference=reference, strict=options.strict, max_error=options.max_error
    )


FAMILY = Family(
    noun="speaker encoder",
    params=SpeakerEncoderParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    recognises=_recognises,
    fixed_by_checkpoint=("model",),
    formats={
        "gguf": Format(
            export=lazy(f"{__name__}.export:export"),
            dtypes=("f16", "f32", "bf16", "q8_0"),
            result="embedding",
            takes=("audio",),
            verifier=_gguf_verifier,
            verify_problems=lambda: [] if cpp_check.is_built() else [Problem(cpp_check.NOT_BUILT)],
        )
    },
    best_by=("held_out_loss", "accuracy", "eer"),
    embedder=lazy(f"{__name__}.evaluate:load_embedder"),
    scorer=Scorer(
        score=lazy(f"{__name__}.evaluate:score"),
        metrics=(
            "eer",
            "eer_low",
            "eer_high",
            "min_dcf",
            "threshold",
            "trials",
            "clips",
            "speakers",
        ),
    ),
    libraries=("gguf", "librosa", "safetensors"),
)
