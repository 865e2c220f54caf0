"""Coqui's voices, and our own checkpoints, which are Coqui's with a `voxrecipe.json`."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from TTS.config import load_config
from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops import checkpoint
from voxrecipe.ops.corpus.text import TextRules
from voxrecipe.ops.families.vits import COQUI_LANGUAGE_FILE, COQUI_SPEAKER_FILES
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.origin import BaseVoice
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.voice import COQUI_WEIGHTS_FILE, Voice, rows_of
from voxrecipe.ops.families.vits.weights import Weights
from voxrecipe.ops.models.tensor_files import load_pickle, read_tensors
from voxrecipe.ops.training.provenance import UNRECORDED, Provenance, recorded_in
from voxrecipe.runner.api import UserError, is_hub_id

_UNSUPPORTED = (
    "use_d_vector_file",
    "use_speaker_encoder_as_loss",
    "speaker_encoder_model_path",
    "encoder_sample_rate",
)
_WEIGHTS_FILES = (
    checkpoint.WEIGHTS_FILE,
    COQUI_WEIGHTS_FILE,
    "best_model.pth",
    "model_file.pth",
    "model_file.pth.tar",
)


class _Extras(msgspec.Struct):
    text_rules: TextRules | None = None
    origin: BaseVoice | None = None
    untrained: tuple[str, ...] = ()
    phonemizer: str | None = None


def read_voice(path: Path, origin: BaseVoice) -> Voice:
    """`path` is a folder, or its weights with `config.json` beside them."""
    folder = checkpoint.folder_of(path)
    config = _read_config(folder / checkpoint.CONFIG_FILE)
    info = checkpoint.read_info(folder)
    extras = msgspec.convert(info.extras, _Extras) if info else _Extras(origin=origin)
    if extras.phonemizer:
        config.phonemizer = PIPER
    provenance = recorded_in(folder)
    if provenance == UNRECORDED and extras.origin and is_hub_id(extras.origin.name):
        provenance = Provenance(provenance.trained_on, extras.origin.name)
    return Voice(
        config=config,
        weights_file=_weights_file(path),
        read_weights=_read_weights,
        symbol_rows=rows_of(coqui.tokenizer_of(config).characters.vocab),
        provenance=provenance,
        **msgspec.structs.asdict(extras),
    )


def _read_config(file: Path) -> VitsConfig:
    try:
        config = load_config(file)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"{file}: Coqui cannot read it ({error}).") from error
    args = config.model_args
    if used := [name for name in _UNSUPPORTED if args[name] or config.get(name)]:
        raise UserError(f"{file}: voxrecipe has no support for {', '.join(used)}.")
    # Coqui would import whatever this names.
    characters_class = (config.characters and config.characters.characters_class) or "TTS.tts."
    if not characters_class.startswith("TTS.tts."):
        raise UserError(f"{file}: {characters_class} is not a class of Coqui's.")

    if args.use_speaker_embedding or config.use_speaker_embedding:
        args.use_speaker_embedding = True
        config.speakers = config.speakers or _names_beside(file, COQUI_SPEAKER_FILES)
    if args.use_language_embedding and (args.language_ids_file or not config.languages):
        config.languages = _names_beside(file, [COQUI_LANGUAGE_FILE])
    # These are paths on the machine that trained the voice.
    config.audio.stats_path = args.speakers_file = args.language_ids_file = None
    config.__post_init__()
    coqui.choose_language(config)
    return config


def _names_beside(config_file: Path, candidates: Sequence[str]) -> list[str]:
    """The speakers or languages, in the order of their ids."""
    file = next(filter(Path.is_file, map(config_file.with_name, candidates)), None)
    if file is None:
        raise UserError(f"{config_file}: needs {' or '.join(candidates[:2])} beside it.")
    try:
        content = (
            load_pickle(file)
            if file.suffix == ".pth"
            else checkpoint.read_json(file, dict[str, int])
        )
        names = {id: name for name, id in msgspec.convert(content, dict[str, int]).items()}
    except msgspec.ValidationError as error:
        raise UserError(f"{file}: must map each name to its id ({error}).") from error
    if sorted(names) != list(range(len(names))):
        raise UserError(f"{file}: its ids must count from 0 without a gap.")
    return [names[id] for id in sorted(names)]


def _weights_file(path: Path) -> Path:
    if path.is_file() and path.suffix != ".json":
        return path
    folder = checkpoint.folder_of(path)
    for name in _WEIGHTS_FILES:
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"{folder}: holds no {COQUI_WEIGHTS_FILE}. Give the path of the weights file.")


def _read_weights(file: Path) -> Weights:
    if file.suffix == ".safetensors":
        return read_tensors(file)
    saved = load_pickle(file)
    if not isinstance(saved, dict) or not isinstance(saved.get("model"), dict):
        raise UserError(f'{file}: holds no "model", as Coqui\'s checkpoints do.')
    return dict(saved["model"])
