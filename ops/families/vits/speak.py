"""The work of `voxrecipe speak`."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxrecipe.ops.checkpoint import locate_description
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.corpus.text import normalise
from voxrecipe.ops.families import SpeakOptions
from voxrecipe.ops.families.vits import espeak, piper_file, piper_json
from voxrecipe.ops.families.vits.alphabet import keep_known
from voxrecipe.runner.api import (
    Console,
    UsageError,
    UserError,
    did_you_mean,
    first_few,
    missing_extra,
)


def speak(options: SpeakOptions, console: Console) -> tuple[Samples, int]:
    file = piper_file(locate_description(options.checkpoint))
    onnx_file = file if file and file.suffix.lower() == ".onnx" else None
    for problem in missing_extra(*("onnxruntime", "onnx") if onnx_file else ("TTS", "vits")):
        raise UsageError(f"speak {problem.message}")
    if onnx_file:
        return _with_onnx_runtime(onnx_file, options, console)
    return _with_pytorch(options, console)


def _with_pytorch(options: SpeakOptions, console: Console) -> tuple[Samples, int]:
    import torch

    from voxrecipe.ops.families.vits import sources, voice

    found = sources.find_voice(options.checkpoint)
    speaker = _speaker_index(options.speaker, found.speakers)
    model = found.for_speaking(options.language)
    tokens = voice.spell(options.text, found.text_rules, model, console.warn)
    torch.manual_seed(options.seed % 2**64)
    samples, _ = voice.speak(model, tokens, speaker)
    return samples.numpy(), model.config.audio.sample_rate


def _with_onnx_runtime(path: Path, options: SpeakOptions, console: Console) -> tuple[Samples, int]:
    from voxrecipe.ops.families.vits.onnx_voice import GraphError, OnnxVoice

    config = piper_json.read(piper_json.beside(path))
    config.require_plain_symbols(path)
    if options.language:
        raise UsageError(f"{path}: an ONNX voice has one language, so leave out --language.")
    speaker = _speaker_index(options.speaker, config.speakers)
    text = normalise(options.text, config.voxrecipe.text_rules if config.voxrecipe else None)
    sentences = [unicodedata.normalize("NFD", text)]
    if config.phoneme_type == "espeak":
        sentences = espeak.sentences(text, config.espeak.voice)
    alphabet = config.phoneme_id_map.keys() - {piper_json.BLANK, piper_json.BOS, piper_json.EOS}
    keep_known(options.text, "".join(sentences), alphabet, console.warn)
    scales = (config.inference.noise_scale, config.inference.length_scale, config.inference.noise_w)
    try:
        voice = OnnxVoice(str(path), options.seed)
        known = ([symbol for symbol in sentence if symbol in alphabet] for sentence in sentences)
        spoken = [voice.run(config.ids(symbols), scales, speaker)[0] for symbols in known]
    except GraphError as error:
        raise UserError(f"{path}: {error}. `voxrecipe verify` says more.") from error
    return np.concatenate(spoken), config.audio.sample_rate


def _speaker_index(name: str | None, speakers: Sequence[str]) -> int:
    if name in speakers:
        return speakers.index(name)
    if name is not None:
        raise UsageError(f'this voice has no speaker "{name}".{did_you_mean(name, speakers)}')
    if len(speakers) > 1:
        listed = ", ".join(first_few(speakers, 20))
        raise UsageError(f"this voice has several speakers, so give --speaker: {listed}")
    return 0
