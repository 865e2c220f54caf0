"""What the tuning needs to know of the base and the speaker, measured before it starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.vits import VitsParams, espeak
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.checks import Line
from voxrecipe.ops.families.vits.from_onnx import measures
from voxrecipe.ops.families.vits.from_onnx.measures import Sound
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.settings import ONNX_LR
from voxrecipe.ops.families.vits.voice import Voice
from voxrecipe.ops.optim.settings import AdamWSettings, settings_of
from voxrecipe.ops.training.plan import Example
from voxrecipe.runner.api import Step

_PROBES, _PROBE_SYMBOLS = 8, 60
_TEACHING_TEXTS, _TEACHING_SYMBOLS = 24, 120
_COMPARED_CLIPS = 4
_FAR_APART = 1.5
_MEASURED_CLIPS, _MEASURED_SECONDS = 40, 15
_HIGHEST_FREQUENCY = 7700
"""Many recordings hold nothing above 8 kHz, whatever their rate, and it tells little of a voice."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    base: Sound
    probes: list[list[int]]
    """The texts on which the base's quality was measured."""
    held_out: Sequence[Any]
    """The utterances that the voice's own readings are compared with."""
    teaching_texts: list[list[int]]
    """Empty if the posterior encoder has been taught."""
    teach_steps: int
    new_rows: list[int]
    """Of the text embedding: the only ones that learn."""
    highest_frequency: float
    blend: float | None
    uses_adamw: bool


def measure_base(start: Voice, config: VitsConfig, lines: Sequence[Line]) -> Sound:
    base = start.for_speaking(
        config.languages[0] if config.model_args.use_language_embedding else None
    )
    spoken = measures.spoken_by(base, _openings(base, lines, _PROBES, _PROBE_SYMBOLS))
    return Sound.of(spoken, base.config.audio.sample_rate)


def choose_sample_rate(base: Sound, base_rate: int, lines: Sequence[Line], step: Step) -> int:
    sample = [line.recording for line in lines[:: len(lines) // _MEASURED_CLIPS + 1]]
    clips = [
        audio.load(each.clip.audio, base_rate, frames=_MEASURED_SECONDS * each.sample_rate)
        for each in sample
    ]
    pitch = measures.pitch_of(clips, base_rate)
    rate = measures.sample_rate_for(pitch, base.pitch, base_rate)
    step.say(
        f"the speaker's pitch is {pitch:.0f} Hz and the base's {base.pitch:.0f} Hz, "
        f"so the voice's sample rate is {rate} Hz"
    )
    if max(pitch, base.pitch) > _FAR_APART * min(pitch, base.pitch):
        step.warn("the voice can move only a little from this base. Take one of a nearer pitch")
    return rate


def plan(
    params: VitsParams,
    start: Voice,
    base: Sound,
    model: Vits,
    lines: Sequence[Line],
    held_out: Sequence[Example],
) -> Tuning:
    lowest_rate = min(line.recording.sample_rate for line in lines)
    return Tuning(
        base=base,
        probes=_openings(model, lines, _PROBES, _PROBE_SYMBOLS),
        held_out=sorted(held_out, key=lambda each: each.length)[:_COMPARED_CLIPS],
        teaching_texts=_openings(model, lines, _TEACHING_TEXTS * start.is_bare, _TEACHING_SYMBOLS),
        teach_steps=params.teach_steps,
        new_rows=_new_rows(start, model, lines) if model.args.freeze_encoder else [],
        highest_frequency=min(_HIGHEST_FREQUENCY, 0.48 * lowest_rate),
        blend=params.blend,
        uses_adamw=_uses_adamw(params),
    )


def _new_rows(start: Voice, model: Vits, lines: Sequence[Line]) -> list[int]:
    """Piper's voices list every phoneme, and have learnt only those of their own language."""
    learnt, language = set(start.symbol_rows), start.config.phoneme_language
    if start.config.phonemizer == PIPER and language != model.config.phoneme_language:
        words = espeak.common_words(language, 2000)
        spoken = espeak.sentences(f"{', '.join(words)}; a: a? a! a.", espeak.voice_of(language))
        learnt &= set("".join(spoken)) if words else learnt
    new = {symbol for line in lines for symbol in line.symbols} - learnt
    return sorted(map(model.tokenizer.characters.char_to_id, new))


def _uses_adamw(params: VitsParams) -> bool:
    return isinstance(settings_of(params.optimizer), AdamWSettings)


def warnings(params: VitsParams, config: VitsConfig) -> Iterator[str]:
    args = config.model_args
    is_gentle = _uses_adamw(params) and (params.lr or AdamWSettings.default_lr) <= ONNX_LR
    changes = {
        "optimizer: adamw": not _uses_adamw(params),
        f"lr: {ONNX_LR}": not is_gentle,
        "adversarial: false": args.init_discriminator,
        "model.freeze_encoder: true": not args.freeze_encoder,
    }
    if advised := [change for change, is_needed in changes.items() if is_needed]:
        yield (
            "an ONNX file lacks layers that training needs. With these settings the voice may not "
            f"learn the speaker, or may be ruined. Set {' and '.join(advised)}, "
            "or check the result with evaluate"
        )


def _openings(model: Vits, lines: Sequence[Line], count: int, length: int) -> list[list[int]]:
    alphabet = coqui.alphabet_of(model.tokenizer)
    texts = (line.symbols[:length] for line in islice(cycle(lines), count))
    known = ("".join(filter(alphabet.__contains__, text)) for text in texts)
    return [coqui.tokens_of(text or min(alphabet), model.tokenizer) for text in known]
