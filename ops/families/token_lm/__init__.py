"""The family `token-lm`: a Hugging Face causal language model that learns speech tokens."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from voxrecipe.ops.checkpoint import read_foreign_config, read_info
from voxrecipe.ops.families import Family, any_gguf, lazy, trained
from voxrecipe.ops.families.formats import Format
from voxrecipe.ops.kinds import CHECKPOINT, TOKENS
from voxrecipe.ops.training.params import BatchSize, Lora, TrainingParams
from voxrecipe.runner.api import PositiveInt, list_files, param, source

PromptFormat = Literal["dialogue", "text-to-speech", "speech"]


class TokenLmParams(TrainingParams, kw_only=True, frozen=True, tag="token-lm"):
    data: Annotated[str, source("The output of a `tokenize` step.", TOKENS)]
    model: Annotated[str, source("A causal language model.", CHECKPOINT, hub=True)]
    trust_remote_code: Annotated[
        bool, param("Allow the code that comes with the model to run.")
    ] = False
    format: Annotated[
        PromptFormat | None,
        param(
            "What precedes the speech to learn: a user's turn, its transcript, or nothing. "
            "If null, the first of these that the data has."
        ),
    ] = None
    num_codebooks: Annotated[
        PositiveInt | None, param("Train on this many of the first codebooks. If null, on all.")
    ] = None
    max_length: Annotated[
        Annotated[int, Meta(ge=16)] | None,
        param(
            "Longer examples are left out if they have a transcript, and else cut. "
            "If null, the model's own limit, but at most 2048 tokens."
        ),
    ] = None
    lora: Lora = False
    batch_size: BatchSize = 4

    @property
    def peak_lr(self) -> float:
        """The optimizers' own rates suit new models, and wreck a pretrained one in a few steps."""
        return self.lr or round(0.03 * super().peak_lr, 12)


def _recognises(path: Path) -> bool:
    architectures = str(read_foreign_config(path).get("architectures"))
    return "ForCausalLM" in architectures or "LMHeadModel" in architectures


def _codec_files(model: Path) -> list[Path]:
    """A codec on the hub has its revision in the checkpoint, and one in a folder only its path."""
    info = read_info(model)
    codec = info.extras.get("speech_tokenizer") if info else None
    if not codec or codec["revision"] or not (folder := Path(codec["name"])).is_dir():
        return []
    return [folder / name for name in list_files(folder)]


FAMILY = Family(
    noun="language model",
    params=TokenLmParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    data=TOKENS,
    recognises=_recognises,
    fixed_by_checkpoint=("model",),
    base_model="model",
    planned=("format", "num_codebooks", "max_length"),
    formats={
        "gguf": Format(
            export=lazy(f"{__name__}.export:export_gguf"),
            dtypes=("f16", "f32", "q8_0"),
            result="logits",
            verify_options=any_gguf.TensorOptions,
            verifier=any_gguf.tensor_verifier,
            verify_problems=any_gguf.ggml_problems,
        )
    },
    highlights=(trained("perplexity", form=",.1f"),),
    best_by=("held_out_loss", "perplexity"),
    speaker=lazy(f"{__name__}.speak:load_speaker"),
    speaker_files=_codec_files,
    libraries=("transformers",),
)
