"""Speaking in PyTorch, with the prompt that llama.cpp sends."""

import math
from functools import cache

import torch

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.families.qwen3_tts.config import language_code, language_name
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.families.qwen3_tts.generation import generate
from voxrecipe.ops.families.qwen3_tts.references import SpeakerEncoder
from voxrecipe.ops.families.scoring import Speaker, SpeakerOptions
from voxrecipe.ops.models.attention import keep_attention_fused
from voxrecipe.ops.models.devices import best_device
from voxrecipe.ops.models.torch_settings import exact_float32
from voxrecipe.ops.speech_codecs.codec import load_codec
from voxrecipe.ops.speech_codecs.description import describe
from voxrecipe.ops.training.provenance import recorded_in
from voxrecipe.runner.api import Console, Step, UserError

_LEAST_SECONDS, _SECONDS_A_BYTE = 3, 0.2
"""A model that does not stop is cut off. A Chinese syllable is one character, but three bytes."""


class Synthesizer:
    def __init__(self, model: ModelFolder, device: str, step: Step | None) -> None:
        self.codec = load_codec(describe(model.name, model.path), model.path, device)
        self._talker, self._prompter = model.talker().to(device), model.prompter()
        keep_attention_fused(self._talker, torch.device(device))
        self._vector = cache(SpeakerEncoder(model, step).vector)

    def codes(
        self, text: str, reference: str, language: str | None, most_frames: int, seed: int | None
    ) -> torch.Tensor:
        if not (ids := self._prompter.text_ids(text)):
            raise UserError("the text is empty. Give some words to say.")
        prompt = self._prompter.prompt(ids, self._vector(reference), language, streaming=False)
        with exact_float32:
            return generate(self._talker, prompt, most_frames, seed)


def load_speaker(options: SpeakerOptions, console: Console, step: Step | None) -> Speaker:
    model = ModelFolder.locate(options.model, step)
    if not (references := dict(options.references) or model.references):
        raise UserError(f"{model.name}: has no reference clip, so no voice. Tune it with optimize.")
    known = model.config.talker_config.codec_language_id
    language = language_name(options.language) if options.language else model.extras.get("language")
    if language and language not in known:
        if not options.references:
            raise UserError(f'{model.name} has no language "{language}", only {", ".join(known)}.')
        console.say(f'it has no language "{language}", so it reads without one')
        language = None
    synthesizer = Synthesizer(model, str(best_device(console)), step)
    codec, clips = synthesizer.codec, list(references.values())

    def say(text: str, speaker: int) -> Samples:
        seconds = _LEAST_SECONDS + _SECONDS_A_BYTE * len(text.encode(errors="replace"))
        frames = math.ceil(seconds * codec.info.frame_rate)
        codes = synthesizer.codes(text, clips[speaker], language, frames, options.seed)
        if codes.shape[1] == frames:
            console.say(f"{text!r}: the model did not stop, and is cut at {seconds:.1f} s")
        return codec.decode(codes)

    provenance = recorded_in(model.path)
    return Speaker(
        say=say,
        sample_rate=codec.info.sample_rate,
        runtime="PyTorch",
        speakers=list(references),
        language=language_code(language) if language else None,
        trained_on=provenance.trained_on,
        base=provenance.base,
        references=references,
    )
