"""Speaking with a voice: a checkpoint through PyTorch, and an ONNX file through ONNX Runtime."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from voxrecipe.ops.checkpoint import locate_description
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.families.scoring import Speaker, SpeakerOptions
from voxrecipe.ops.families.vits import espeak, piper_file, piper_json
from voxrecipe.ops.families.vits.alphabet import keep_known
from voxrecipe.ops.models.onnx_files import OnnxError
from voxrecipe.runner.api import Console, Step, UsageError, UserError, missing_extra


def load_speaker(options: SpeakerOptions, console: Console, step: Step | None) -> Speaker:
    file = piper_file(locate_description(options.model, step))
    onnx_file = file if file and file.suffix.lower() == ".onnx" else None
    if onnx_file:
        return _with_onnx_runtime(onnx_file, options, console)
    for problem in missing_extra("TTS", "vits"):
        raise UsageError(f"speaking with this voice {problem.message}")
    return _with_pytorch(options, console, step)


def _with_pytorch(options: SpeakerOptions, console: Console, step: Step | None) -> Speaker:
    import torch

    from voxrecipe.ops.families.vits import sources, voice

    found = sources.find_voice(options.model, step)
    has_choice = found.config.model_args.use_language_embedding
    model = found.for_speaking(options.language if has_choice else None)

    def say(text: str, speaker: int) -> Samples:
        sentences = voice.spell(text, found.text_rules, model, console.warn)
        torch.manual_seed(options.seed % 2**64)
        return torch.cat([voice.speak(model, each, speaker)[0] for each in sentences]).numpy()

    rate, language = model.config.audio.sample_rate, model.config.languages[0]
    return Speaker(
        say=say,
        sample_rate=rate,
        runtime="PyTorch",
        speakers=found.speakers,
        language=language,
        trained_on=found.provenance.trained_on,
        base=found.provenance.base,
    )


def _with_onnx_runtime(path: Path, options: SpeakerOptions, console: Console) -> Speaker:
    from voxrecipe.ops.families.vits.onnx_voice import OnnxVoice

    config = piper_json.read(piper_json.beside(path))
    config.require_plain_symbols(path)
    alphabet = config.phoneme_id_map.keys() - {piper_json.BLANK, piper_json.BOS, piper_json.EOS}
    scales = (config.inference.noise_scale, config.inference.length_scale, config.inference.noise_w)

    @contextmanager
    def naming_the_file() -> Iterator[None]:
        try:
            yield
        except OnnxError as error:
            raise UserError(f"{path}: {error}. `voxrecipe verify` says more.") from error

    with naming_the_file():
        voice = OnnxVoice(str(path), options.seed)

    @naming_the_file()
    def say(text: str, speaker: int) -> Samples:
        """As Piper does, and so with none of the text rules that the graph lacks."""
        sentences = [unicodedata.normalize("NFD", text)]
        if config.phoneme_type == "espeak":
            sentences = espeak.sentences(text, config.espeak.voice)
        known = keep_known(text, sentences, alphabet, console.warn)
        return np.concatenate([voice.run(config.ids(each), scales, speaker)[0] for each in known])

    return Speaker(
        say=say,
        sample_rate=config.audio.sample_rate,
        runtime="ONNX Runtime",
        speakers=config.speakers,
        language=config.language.code,
        trained_on=config.voxrecipe.provenance.trained_on if config.voxrecipe else None,
        base=config.voxrecipe.provenance.base if config.voxrecipe else None,
    )
