"""Finds the clips that VITS would crash on, or worse, train on without a word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops.families.vits.alphabet import named
from voxrecipe.ops.training.clips import Recording, Rejects
from voxrecipe.runner.api import UserError


@dataclass(frozen=True)
class Line:
    """A recording, with its transcript as the tokenizer will see it."""

    recording: Recording
    symbols: str


def require_rate(recordings: Sequence[Recording], config: VitsConfig) -> None:
    """A whole corpus at another rate is one mistake, not one for each clip."""
    rates, wanted = Counter(each.sample_rate for each in recordings), config.audio.sample_rate
    if rates and wanted not in rates:
        found = rates.most_common(1)[0][0]
        raise UserError(
            f"the sample rate of the clips is {found} Hz, and the model's is {wanted} Hz. Pass "
            f"them through resample with sample_rate: {wanted}, or set model.sample_rate: {found}."
        )


def short_enough(
    recordings: Sequence[Recording], most_seconds: float, rejects: Rejects
) -> list[Recording]:
    """The alignment's memory grows with the square of a clip's length."""
    kept = []
    for recording in recordings:
        if (seconds := recording.frames / recording.sample_rate) <= most_seconds:
            kept.append(recording)
        else:
            advice = 'Cut it with the op "segment", or raise max_duration'
            rejects.add(recording.clip, f"too long to train on: {seconds:.0f} s. {advice}")
    return kept


def audible(lines: Sequence[Line], config: VitsConfig, rejects: Rejects) -> list[Line]:
    """The lines whose audio suits the model and their text."""
    kept = []
    for line in lines:
        if fault := _fault(line, config):
            rejects.add(line.recording.clip, fault)
        else:
            kept.append(line)
    return kept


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
        first = dict.fromkeys(unknown, line.recording.clip.origin) | first
        names = ", ".join(map(named, unknown))
        rejects.add(line.recording.clip, f"not in the alphabet: {names}")
    notes = [
        f"{named(symbol)} is not in the alphabet: {count} times, first at {first[symbol]}"
        for symbol, count in counts.most_common()
    ]
    return kept, notes


def _fault(line: Line, config: VitsConfig) -> str | None:
    recording, segment = line.recording, config.model_args.spec_segment_size
    frames = recording.frames // config.audio.hop_length
    tokens = len(line.symbols) + config.add_blank * (len(line.symbols) + 1)
    tokens += 2 * config.enable_eos_bos_chars
    if not line.symbols:
        return "has no transcript"
    if config.model_args.use_speaker_embedding and recording.clip.speaker is None:
        return "has no speaker, which use_speaker_embedding needs"
    if recording.sample_rate != config.audio.sample_rate:
        return f"its sample rate is {recording.sample_rate} Hz, not {config.audio.sample_rate} Hz"
    if frames < segment:
        return f"too short for a segment: {frames} frames, and spec_segment_size is {segment}"
    if frames < tokens:
        return f"too short for its text: {frames} frames cannot be aligned with {tokens} tokens"
    return None
