"""The file against the checkpoint in PyTorch, stage by stage, with the noise off."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxrecipe.cpp_check import LayerError
from voxrecipe.ops.corpus.text import TextRules, normaliser
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.checking.behaviour import babble
from voxrecipe.ops.families.vits.checking.findings import Findings
from voxrecipe.ops.families.vits.checking.phonemes import NUMBERS, TrainedPhonemes
from voxrecipe.ops.families.vits.checking.runtimes import relative_l2
from voxrecipe.ops.families.vits.checking.side_files import Description
from voxrecipe.ops.families.vits.onnx_voice import NOISE_OFF, OnnxVoice
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.sources import find_voice
from voxrecipe.ops.families.vits.voice import rows_of
from voxrecipe.ops.models.onnx_files import OnnxError
from voxrecipe.runner.api import Step

TOLERANCES = {"f32": 1e-3, "f16": 2e-2, "int8": 3e-1}
"""For each stage, by the coarsest weights. docs/benchmarks.md has correct files' errors."""
SAMPLES_TOLERANCES = {"f32": 3e-3, "f16": 1e-1, "int8": 5e-1}
"""Wider, because the decoder magnifies the small errors of the stages before it."""
_MOST_SYMBOLS_AT_ONCE = 200


class Reference:
    def __init__(self, checkpoint: str, step: Step | None) -> None:
        self._voice = find_voice(checkpoint, step)
        self._models: dict[str | None, Any] = {}

    def compare(
        self, voice: OnnxVoice, described: Description, dtype: str, findings: Findings
    ) -> list[LayerError]:
        model = self._model_for(described)
        stated = {
            "sample_rate": (described.sample_rate, model.config.audio.sample_rate),
            "speakers": (described.speakers, max(len(self._voice.speakers), 1)),
            "phonemes": (described.has_phonemes, bool(model.tokenizer.phonemizer)),
        }
        named = described.piper.speaker_id_map if described.piper else {}
        rows = rows_of(self._voice.speakers)
        stated |= {f"speaker {name}": (named[name], rows[name]) for name in named if name in rows}
        for name, (found, expected) in stated.items():
            if found != expected:
                findings.fail(
                    "checkpoint.settings", name, f"is {found}, and the checkpoint's is {expected}"
                )
        findings.passed("checkpoint.settings", "the rate and the speakers are the checkpoint's")
        if described.speakers != stated["speakers"][1]:
            return []

        worst: dict[str, float] = {}
        for number, text in enumerate(self._texts(model)):
            speaker = number * (described.speakers - 1) // 2 % described.speakers
            try:
                outputs = voice.run(described.ids(text), NOISE_OFF, speaker)
            except OnnxError as error:
                findings.fail("run.error", "", str(error))
                return []
            tokens = coqui.tokens_of(text, model.tokenizer)
            for stage, distance in _stage_errors(model, tokens, speaker, outputs, dtype == "f32"):
                worst[stage] = max(worst.get(stage, 0), distance)
        limits = dict.fromkeys(worst, TOLERANCES[dtype]) | {"samples": SAMPLES_TOLERANCES[dtype]}
        layers = [LayerError(stage, error, limits[stage]) for stage, error in worst.items()]
        if wrong := next((layer for layer in layers if layer.error > layer.tolerance), None):
            cause = ". The ids may be another alphabet's" if wrong.layer == "text_encoder" else ""
            message = f"relative L2 {wrong.error:.1e}, tolerance {wrong.tolerance:.1e}{cause}"
            findings.fail(
                "parity.stage", wrong.layer, f"the first stage to diverge from PyTorch: {message}"
            )
        findings.passed("parity.stage", "every stage agrees with PyTorch")
        return layers

    def phonemes(self, described: Description) -> TrainedPhonemes | None:
        """Of the checkpoint's test sentences, and of numbers."""
        model = self._model_for(described)
        tokenizer, language = model.tokenizer, model.config.languages[0]
        if not (tokenizer.phonemizer and described.has_phonemes):
            return None
        texts = (each if isinstance(each, str) else each[0] for each in model.config.test_sentences)
        return TrainedPhonemes(
            {text: coqui.symbols_of(text, tokenizer, language) for text in (*texts, NUMBERS)},
            are_pipers=tokenizer.phonemizer.name() == PIPER,
            release=self._voice.phonemizer,
        )

    def _model_for(self, described: Description) -> Any:
        """A checkpoint with several languages speaks the one that the file names."""
        config, language = self._voice.config, None
        if config.model_args.use_language_embedding:
            named = described.metadata.get("language")
            language = named if named in config.languages else config.languages[0]
        if language not in self._models:
            self._models[language] = self._voice.for_speaking(language)
        return self._models[language]

    def _texts(self, model: Any) -> Iterator[str]:
        """Of several lengths, and together with every symbol that the cleaner lets through."""
        tokenizer, language = model.tokenizer, model.config.languages[0]
        rewrite = normaliser(self._voice.text_rules or TextRules())

        def is_kept(symbol: str) -> bool:
            if symbol in "_^$ " or unicodedata.combining(symbol):
                return False
            if tokenizer.phonemizer and symbol not in ",.:;!?":
                return True
            return coqui.cleaned(rewrite(f"q{symbol}q"), tokenizer, language) == f"q{symbol}q"

        alphabet = coqui.alphabet_of(tokenizer)
        symbols = sorted(filter(is_kept, alphabet))
        space = " " * (" " in alphabet)
        yield babble(symbols, 1)
        yield space.join(babble(symbols, length) for length in (3, 5, 4))
        for start in range(0, len(symbols), _MOST_SYMBOLS_AT_ONCE):
            yield (
                "".join(symbols[start : start + _MOST_SYMBOLS_AT_ONCE])
                + space
                + babble(symbols, 30)
            )


@torch.inference_mode()
def _stage_errors(
    model: Any, tokens: list[int], speaker: int, outputs: list[Any], is_exact: bool
) -> Iterator[tuple[str, float]]:
    """Each stage is given what the file's previous stage gave, so an error is its own."""
    args = model.args
    voice = model.emb_g.weight[speaker].view(1, -1, 1) if args.use_speaker_embedding else None
    language = model.emb_l.weight[0].view(1, -1, 1) if args.use_language_embedding else None

    def flow(means: Tensor, frames: Tensor) -> Any:
        prior = means.repeat_interleave(frames.ceil().long().flatten(), dim=2)
        return model.flow(prior, torch.ones_like(prior[:, :1]), g=voice, reverse=True)

    def decode(latents: Tensor) -> Any:
        return model.waveform_decoder(latents, g=voice).flatten()

    hidden, means, log_deviations, mask = model.text_encoder(
        torch.tensor([tokens]), torch.tensor([len(tokens)]), lang_emb=language
    )
    options = {"reverse": True, "noise_scale": 0} if args.use_sdp else {}
    speaker_condition = voice if args.condition_dp_on_speaker else None
    frames = model.duration_predictor(
        hidden, mask, g=speaker_condition, lang_emb=language, **options
    ).exp()
    samples, *stages = outputs
    if stages:
        prior, durations, latents = (torch.from_numpy(np.float32(each)) for each in stages)
        yield "text_encoder", relative_l2(prior, torch.cat([means, log_deviations], dim=1))
        yield "durations", relative_l2(durations, frames)
        if durations.shape != frames.shape or prior.shape[1] != 2 * means.shape[1]:
            return
        frames = durations  # A duration on the edge of a frame may round either way.
        yield "flow", relative_l2(latents, flow(prior.chunk(2, dim=1)[0], frames))
        yield "decoder", relative_l2(samples, decode(latents))
    pair = torch.from_numpy(samples), decode(flow(means, frames))
    # Rounded weights shift the phase, which nobody hears, so those files compare as spectra.
    yield "samples", relative_l2(*(pair if is_exact else map(_spectrogram, pair)))


def _spectrogram(samples: Tensor) -> Tensor:
    window = torch.hann_window(512)
    return torch.stft(samples, 512, window=window, pad_mode="constant", return_complex=True).abs()
