"""Speaking with a trained token model."""

import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.families.scoring import Speaker, SpeakerOptions
from voxrecipe.ops.families.token_lm.generation import decoder_of, generate, text_ids
from voxrecipe.ops.families.token_lm.sequences import SequenceLayout, Vocabulary
from voxrecipe.ops.families.token_lm.task import Pretrained
from voxrecipe.ops.models.attention import keep_attention_fused
from voxrecipe.ops.models.devices import best_device
from voxrecipe.ops.models.torch_settings import exact_float32
from voxrecipe.ops.training.provenance import recorded_in
from voxrecipe.runner.api import Console, Step, UserError

_LEAST_SECONDS, _SECONDS_A_CHARACTER = 3, 0.2
"""A model that has not learnt to stop is cut off at three times the pace of slow speech."""
_LONGEST_REPLY_SECONDS = 30


def load_speaker(options: SpeakerOptions, console: Console, step: Step | None) -> Speaker:
    pretrained = Pretrained.locate(options.model, False, step)
    format, speech = pretrained.learnt_speech()
    if format == "speech":
        console.warn(f"{options.model} was trained without transcripts, so it ignores the text")
    codec, tokenizer = decoder_of(speech, step), pretrained.load(AutoTokenizer)
    model = pretrained.load(AutoModelForCausalLM, dtype=torch.float32)
    model.to(best_device(console))
    keep_attention_fused(model, model.device)
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**20
    vocabulary = Vocabulary(
        tokenizer, SequenceLayout(speech, speech.num_codebooks, limit, tokenizer.bos_token_id)
    )

    def speak(prompt: list[int], seconds: float, subject: str) -> Samples:
        room = (limit - len(vocabulary.prompt(prompt))) // speech.num_codebooks
        if room < 1:
            raise UserError(
                f"{subject}: has {len(prompt)} tokens, and the model takes {limit}. Shorten it."
            )
        frames = min(room, math.ceil(seconds * speech.frame_rate))
        with exact_float32:
            codes = generate(model, vocabulary, prompt, frames, options.seed)
        if codes.shape[1] == frames:
            seconds = frames / speech.frame_rate
            console.say(f"{subject}: the model did not stop, and is cut at {seconds:.1f} s")
        return codec.decode(codes)

    def say(text: str, speaker: int) -> Samples:
        if format == "dialogue":
            raise UserError(
                f"{options.model}: has learnt to answer a spoken question, not to read a text. "
                "Give speak a WAV file."
            )
        ids = text_ids(tokenizer, [text])[0] if format == "text-to-speech" else []
        return speak(ids, _LEAST_SECONDS + _SECONDS_A_CHARACTER * len(text), repr(text))

    def answer(path: str) -> Samples:
        if not len(question := audio.load(path, speech.sample_rate)):
            raise UserError(f"{path}: holds no sound.")
        with exact_float32:
            codes = codec.encode([question])
        return speak(vocabulary.question(codes), _LONGEST_REPLY_SECONDS, path)

    provenance = recorded_in(pretrained.folder)
    return Speaker(
        say=say,
        answer=answer if format == "dialogue" else None,
        sample_rate=speech.sample_rate,
        runtime="PyTorch",
        trained_on=provenance.trained_on,
        base=provenance.base,
    )
