"""The family `vits`: voices, with the model, losses and tokenizer of coqui-tts."""

import shlex
from collections.abc import Iterator, Set
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from voxrecipe.ops.checkpoint import holds_tensor, read_foreign_config, read_info
from voxrecipe.ops.families import Family, lazy, trained, trait_of
from voxrecipe.ops.families.formats import ExportOptions, Format
from voxrecipe.ops.families.vits import piper_json
from voxrecipe.ops.families.vits.settings import ONNX_LR, VitsModel
from voxrecipe.ops.models.licences import CARDS
from voxrecipe.ops.optim.settings import AdamWSettings, settings_of
from voxrecipe.ops.training.params import (
    AudioTaskParams,
    LearningRate,
    MaxDuration,
    MaxGradNorm,
    Optimizer,
    Schedule,
)
from voxrecipe.runner.api import (
    Pending,
    PositiveInt,
    Problem,
    UserError,
    missing_extra,
    optional,
    param,
    source,
)

COQUI_SPEAKER_FILES = ("speakers.pth", "speaker_ids.json", "speakers.json", "speaker_ids.pth")
COQUI_LANGUAGE_FILE = "language_ids.json"
MMS_DISCRIMINATOR_FILE = "D_100000.pth"
_FROM_ONNX = "from-onnx"
_WORDS = source("For a phoneme voice: a text whose words are added to its lexicon.")


class VitsParams(AudioTaskParams, kw_only=True, frozen=True, tag="vits"):
    """Train a Coqui VITS voice on transcribed speech. The defaults are Coqui's."""

    model: Annotated[
        VitsModel | None, param("For a voice: a `preset`, and Coqui settings to change.")
    ] = None
    alphabet: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        param("Every character that cleaned transcripts may hold. If null, those found in them."),
    ] = None
    max_duration: MaxDuration = 60.0
    test_sentences: Annotated[
        Annotated[list[str], Meta(max_length=10)] | None,
        param("Spoken at each evaluation. If null, two held-out transcripts."),
    ] = None
    adversarial: Annotated[
        bool | None,
        param(
            "Train against a discriminator. If null, yes, unless the voice came from an `.onnx`,"
            " for which `optimize` then has gentler defaults."
        ),
    ] = None
    teach_steps: Annotated[
        PositiveInt,
        param("For an `.onnx`: steps in which a new posterior encoder learns the voice."),
    ] = 600
    blend: Annotated[
        Annotated[float, Meta(gt=0, le=1)] | None,
        param(
            "For an `.onnx`: how much of the tuning is kept. Higher is closer to the speaker, "
            "and rougher. If null, the most up to 0.5 that keeps the base's quality.",
            added=True,
        ),
    ] = None
    optimizer: Optimizer = AdamWSettings(betas=(0.8, 0.99), eps=1e-9)
    lr: LearningRate = 0.0002
    schedule: Schedule = "exponential"
    max_grad_norm: MaxGradNorm = 1000.0

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from missing_extra("TTS", "vits")
        if self.model and self.model.use_phonemes:
            yield from missing_extra("piper", "phonemes", "model.use_phonemes")


class VoiceOptions(ExportOptions, kw_only=True, frozen=True):
    language: Annotated[
        str | None, param("For a voice that has several languages: the one to export.")
    ] = None
    words: optional(Annotated[str, _WORDS], added=True) = None  # type: ignore[valid-type]


def piper_file(path: Path) -> Path | None:
    """`path` if it is Piper's `.onnx` or `.ckpt`, or the only such file in a folder of Piper's."""
    if path.is_dir():
        found = [file for file in path.iterdir() if file.is_file() and piper_file(file)]
        is_another_s = read_foreign_config(path).keys() & {"model", "model_type"}
        return found[0] if len(found) == 1 and not is_another_s else None
    suffix = path.suffix.lower()
    return (
        path
        if suffix == ".onnx" or (suffix == ".ckpt" and holds_tensor(path, "model_g."))
        else None
    )


def _recognises(path: Path) -> bool:
    config = read_foreign_config(path)
    return "vits" in (config.get("model"), config.get("model_type")) or bool(piper_file(path))


def _needs(checkpoint: str) -> Iterator[Problem]:
    """A voice from a step says so itself. Nearly all of Piper's published ones read phonemes."""
    path, reads_phonemes = Path(checkpoint), checkpoint.startswith("hf://rhasspy/piper-")
    with suppress(UserError, OSError):  # The step says what is wrong with the voice.
        if file := path.exists() and piper_file(path):
            reads_phonemes = piper_json.read(piper_json.beside(file)).phoneme_type == "espeak"
        elif path.exists():
            reads_phonemes = bool(read_foreign_config(path).get("use_phonemes"))
    if reads_phonemes:
        yield from missing_extra("wordfreq" if find_spec("piper") else "piper", "phonemes")


def is_known_from_onnx(name: str) -> bool:
    """As far as can be told before anything runs."""
    if isinstance(name, Pending):
        return trait_of(name) == _FROM_ONNX
    if name.startswith("hf://"):
        return name.startswith("hf://rhasspy/piper-voices/") or name.endswith(".onnx")
    with suppress(UserError, OSError):  # The step says what is wrong with the voice.
        if (path := Path(name)).exists():
            if file := piper_file(path):
                return file.suffix.lower() == ".onnx"
            return bool((info := read_info(path)) and "untrained" in info.extras)
    return False


def _tuned_trait(params: Any) -> str | None:
    """The layers that an ONNX file lost stay untrained while the durations are frozen."""
    learns_durations = getattr(params.model, "freeze_DP", None) is False
    return _FROM_ONNX if is_known_from_onnx(params.checkpoint) and not learns_durations else None


def _tuning_defaults(params: Any, written: Set[str]) -> dict[str, object]:
    """For a voice from an ONNX file, which is quickly ruined, or else barely moves."""
    if params.adversarial or not is_known_from_onnx(params.checkpoint):
        return {}
    defaults: dict[str, object] = {
        "optimizer": {"name": "adamw", "betas": [0.8, 0.99], "weight_decay": 0},
        "schedule": "linear",
        "batch_size": 1,
        "teach_steps": 400,
        "eval_every": 100,
        "eval_examples": 8,
    }
    if "optimizer" not in written or isinstance(settings_of(params.optimizer), AdamWSettings):
        defaults["lr"] = ONNX_LR
    if not written & {"epochs", "max_steps"}:
        defaults |= {"max_steps": 200, "warmup_steps": 10}
    return defaults


def _piper_command(file: Path) -> str | None:
    command = ["piper", "--model", str(file), "--output-file", "hello.wav", "Hello."]
    return shlex.join(command) if piper_json.beside(file).is_file() else None


def _side_files(file: Path) -> list[Path]:
    if piper_file(file):
        names = [f"{file.name}.json", "tokens.txt", "lexicon.txt"]
    elif read_foreign_config(file).get("model_type") == "vits":
        names = ["vocab.json", "tokenizer_config.json", MMS_DISCRIMINATOR_FILE]
    else:
        names = [*COQUI_SPEAKER_FILES, COQUI_LANGUAGE_FILE]
    return [file.with_name(name) for name in (*names, *CARDS)]


FAMILY = Family(
    noun="VITS voice",
    params=VitsParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    recognises=_recognises,
    is_fallback=True,
    side_files=_side_files,
    needs=_needs,
    tuning_defaults=_tuning_defaults,
    tuned_trait=_tuned_trait,
    # The second has Piper's own phonemes. A new voice that reads characters is as it was.
    version=lambda new: 2 if not new or (new.model and new.model.use_phonemes) else 1,
    planned=("adversarial",),
    new_model={"model": {}},
    formats={
        "onnx": Format(
            export=lazy(f"{__name__}.exporting:export"),
            dtypes=("f32", "f16", "int8"),
            verifier=lazy(f"{__name__}.checking:verifier"),
            result="samples",
            command=_piper_command,
            export_options=VoiceOptions,
            export_problems=lambda: missing_extra("TTS", "vits"),
        )
    },
    highlights=(trained("quality", form=".2f"),),
    best_by=(
        "held_out_mel_loss",
        "held_out_kl_loss",
        "held_out_duration_loss",
        "mel_cepstral_distance",
        "quality",
    ),
    speaker=lazy(f"{__name__}.speak:load_speaker"),
    libraries=("coqui-tts", "onnx"),
)
