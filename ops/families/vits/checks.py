"""Finds the clips that VITS would crash on, or worse, train on without a word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.families.vits.alphabet import named
from voxrecipe.ops.training.clips import Recording, Rejects
from voxrecipe.runner.api import UserError


@dataclass(frozen=True)
class Line:
    """A recording, with its transcript as the tokenizer will see it."""

    recording: Recording
    symbols: str

    @property
    def clip(self) -> Clip:
        return self.recording.clip

    def samples_at(self, sample_rate: int) -> int:
        return self.recording.frames * sample_rate // self.recording.sample_rate


def require_rate(recordings: Sequence[Recording], config: VitsConfig) -> None:
    """A whole corpus at another rate is one mistake, not one for each clip."""
    rates, wanted = Counter(each.sample_rate for each in recordings), config.audio.sample_rate
    if rates and wanted not in rates:
        found = rates.most_common(1)[0][0]
        raise UserError(
            f"the sample rate of the clips is {found} Hz, and the model's is {wanted} Hz. Pass "
            f"them through resample with sample_rate: {wanted}, or set model.sample_rate: {found}."
        )


def length_fault(recording: Recording, most_seconds: float) -> str | None:
    """The alignment's memory grows with the square of a clip's length."""
    if recording.seconds <= most_seconds:
        return None
    advice = 'Cut it with the op "segment", or raise max_duration'
    return f"too long to train on: {recording.seconds:.0f} s. {advice}"


def spellable(
    lines: Sequence[Line], alphabet: set[str], rejects: Rejects
) -> tuple[list[Line], list[str]]:
    """The lines within the alphabet, and a note on each character outside it."""
    kept, counts, first = [], Counter[str](), dict[str, str]()
    for line in lines:
        unknown = Counter(symbol for symbol in line.symbols if symbol not in alphabet)
        if not unknown:
            kept.append(line)
            continue
        counts += unknown
        first = dict.fromkeys(unknown, line.clip.origin) | first
        names = ", ".join(map(named, unknown))
        rejects.add(line.clip, f"not in the alphabet: {names}")
    notes = [
        f"{named(symbol)} is not in the alphabet: {count} times, first at {first[symbol]}"
        for symbol, count in counts.most_common()
    ]
    return kept, notes


def fault(line: Line, config: VitsConfig) -> str | None:
    """Why the audio does not suit the model or its text."""
    recording, segment = line.recording, config.model_args.spec_segment_size
    frames = line.samples_at(config.audio.sample_rate) // config.audio.hop_length
    tokens = len(line.symbols) + config.add_blank * (len(line.symbols) + 1)
    tokens += 2 * config.enable_eos_bos_chars
    if not line.symbols:
        return "has no transcript"
    if config.model_args.use_speaker_embedding and recording.clip.speaker is None:
        return "has no speaker, which use_speaker_embedding needs"
    if config.model_args.init_discriminator and recording.sample_rate != config.audio.sample_rate:
        return f"its sample rate is {recording.sample_rate} Hz, not {config.audio.sample_rate} Hz"
    if frames < segment:
        return f"too short for a segment: {frames} frames, and spec_segment_size is {segment}"
    if frames < tokens:
        return f"too short for its text: {frames} frames cannot be aligned with {tokens} tokens"
    return None
