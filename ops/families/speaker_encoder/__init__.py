"""The family `speaker-encoder`: the ECAPA-TDNN of Qwen3-TTS, SpeechBrain or WeSpeaker."""

from pathlib import Path

import msgspec

from voxrecipe.ops.checkpoint import holds_tensor, read_foreign_config
from voxrecipe.ops.families import Family, lazy, trained
from voxrecipe.ops.families.any_gguf import ggml_problems
from voxrecipe.ops.families.formats import Format
from voxrecipe.ops.families.scoring import Scorer
from voxrecipe.ops.families.speaker_encoder import published, verifier
from voxrecipe.ops.families.speaker_encoder.exported import is_onnx, is_speaker_onnx
from voxrecipe.ops.families.speaker_encoder.options import (
    EncoderVerifyOptions,
    GgufOptions,
    GgufVerifyOptions,
    OnnxOptions,
)
from voxrecipe.ops.families.speaker_encoder.params import EncoderSize, SpeakerEncoderParams


def _recognises(path: Path) -> bool:
    # Voices are ONNX too, so only the content tells.
    is_qwen = not is_onnx(path) and "speaker_encoder_config" in read_foreign_config(path)
    if is_qwen or path.suffix.lower() == ".gguf":
        return True
    if path.is_file() and (holds_tensor(path, "mfa.conv.weight") or is_speaker_onnx(path)):
        return True
    return published.is_published(path)


FAMILY = Family(
    noun="speaker encoder",
    params=SpeakerEncoderParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    recognises=_recognises,
    is_fallback=True,
    side_files=published.side_files,
    fixed_by_checkpoint=("model",),
    new_model={"model": msgspec.to_builtins(EncoderSize())},
    formats={
        "gguf": Format(
            export=lazy(f"{__name__}.export:export_gguf"),
            dtypes=("f16", "f32", "bf16", "q8_0"),
            result="embedding",
            export_options=GgufOptions,
            verify_options=GgufVerifyOptions,
            verifier=verifier.gguf_verifier,
            takes_any_checkpoint=True,
            verify_problems=ggml_problems,
        ),
        "onnx": Format(
            export=lazy(f"{__name__}.export:export_onnx"),
            dtypes=("f32", "int8"),
            result="embedding",
            export_options=OnnxOptions,
            verify_options=EncoderVerifyOptions,
            verifier=verifier.onnx_verifier,
        ),
    },
    highlights=(trained("eer", "EER", ".2%"), trained("accuracy", "accuracy", ".1%")),
    best_by=("held_out_loss", "accuracy", "eer"),
    embedder=lazy(f"{__name__}.embedding:load_embedder"),
    scorer=Scorer(
        score=lazy(f"{__name__}.evaluate:score"),
        rates=("eer", "eer_low", "eer_high", "as_norm_eer"),
        metrics=("min_dcf", "as_norm_min_dcf", "threshold", "trials", "clips", "speakers"),
    ),
    libraries=("gguf", "kaldi-native-fbank", "librosa", "safetensors"),
)
