"""The family `speaker-encoder`: the ECAPA-TDNN of Qwen3-TTS, at any width."""

from pathlib import Path

from voxrecipe.ops.checkpoint import holds_tensor, read_foreign_config
from voxrecipe.ops.families import Family, Format, lazy
from voxrecipe.ops.families.speaker_encoder.exported import ggml_problems, is_onnx, onnx_problems
from voxrecipe.ops.families.speaker_encoder.params import SpeakerEncoderParams
from voxrecipe.ops.families.speaker_encoder.verifier import verifier
from voxrecipe.ops.scoring import Scorer


def _recognises(path: Path) -> bool:
    # Voices are ONNX too, so only the content tells.
    is_qwen = not is_onnx(path) and "speaker_encoder_config" in read_foreign_config(path)
    if is_qwen or path.suffix.lower() == ".gguf":
        return True
    return path.is_file() and holds_tensor(path, "mfa.conv.weight")


FAMILY = Family(
    noun="speaker encoder",
    params=SpeakerEncoderParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    recognises=_recognises,
    fixed_by_checkpoint=("model",),
    formats={
        "gguf": Format(
            export=lazy(f"{__name__}.export:export_gguf"),
            dtypes=("f16", "f32", "bf16", "q8_0"),
            result="embedding",
            takes=("audio", "dump", "encoder_only", "layout"),
            verifier=verifier,
            verify_problems=ggml_problems,
        ),
        "onnx": Format(
            export=lazy(f"{__name__}.export:export_onnx"),
            dtypes=("f32",),
            result="embedding",
            takes=("audio", "dump"),
            verifier=verifier,
            export_problems=onnx_problems,
            verify_problems=onnx_problems,
        ),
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
