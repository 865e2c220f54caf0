"""From a token set and a Base model to the examples of a tuning."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from voxrecipe.ops.checkpoint import CONFIG_FILE
from voxrecipe.ops.families.qwen3_tts import Qwen3TtsParams
from voxrecipe.ops.families.qwen3_tts.config import language_name
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.families.qwen3_tts.references import SpeakerEncoder
from voxrecipe.ops.families.qwen3_tts.task import TalkerSetup, TalkerTask, Utterance
from voxrecipe.ops.speech_codecs.description import TokenizerInfo, describe, identified
from voxrecipe.ops.speech_codecs.token_set import TokenClip, read_token_set
from voxrecipe.ops.training.params import lora_of
from voxrecipe.ops.training.plan import TrainingPlan, digest, split
from voxrecipe.ops.training.provenance import Provenance, Sentences, name_base, recorded_in
from voxrecipe.runner.api import Step, UserError, count, first_few

_MOST_TOKENS_A_SECOND = 100
"""Several times what the fastest speech needs, even at a token for each byte."""


def prepare(params: Qwen3TtsParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    base = ModelFolder.locate(checkpoint or params.model, step)
    codec, listed = read_token_set(Path(params.data))
    _require_own_codec(base, codec, step)
    base.talker_tensors()
    prompter = base.prompter()
    texts = {clip.id: prompter.text_ids(clip.text or "") for clip in listed}
    faults = {
        clip.id: fault
        for clip in listed
        if (fault := _fault(clip, len(texts[clip.id]), codec, params.max_duration))
    }
    clips = [clip for clip in listed if clip.id not in faults]
    if faults:
        named = "\n  ".join(first_few([f"{id}: {fault}" for id, fault in faults.items()]))
        message = (
            f"{count(len(faults), 'clip')} of {len(listed):,} cannot be trained on:\n  {named}"
        )
        if params.on_error == "fail" or not clips:
            raise UserError(message + "\nSet on_error: skip to go on without them." * bool(clips))
        step.warn(message)

    assert params.language
    language = language_name(params.language)
    if language not in base.config.talker_config.codec_language_id:
        step.say(f'{base.name} does not know the language "{language}", so it gets a new token')
    train, held_out = split(clips, params.held_out, lambda clip: clip.id, lambda clip: clip.digest)
    trained, encoder = _by_speaker(train), SpeakerEncoder(base, step)
    voices, chosen = _by_speaker(held_out) | trained, {}
    with step.progress("choosing reference clips", len(voices)) as progress:
        for speaker, own in voices.items():
            chosen[speaker] = encoder.most_typical(own)
            progress.advance()

    def examples(clips: Iterable[TokenClip]) -> list[Utterance]:
        return [
            Utterance(
                id=f"{clip.id} {digest([clip.text, clip.speaker])}",
                length=clip.frames + len(texts[clip.id]),
                tokens=clip.tokens,
                text=tuple(texts[clip.id]),
                speaker=_speaker(clip),
            )
            for clip in clips
        ]

    sentences = Sentences.of(clip.text for clip in train) | recorded_in(base.path).trained_on
    files = [base.path / CONFIG_FILE, *base.weight_files, *base.side_files]
    return TrainingPlan(
        task=f"{TalkerTask.__module__}:{TalkerTask.__name__}",
        setup=TalkerSetup(
            base=base,
            language=language,
            vectors={speaker: vector.tolist() for speaker, (_, vector) in chosen.items()},
            references={speaker: chosen[speaker][0].audio for speaker in sorted(trained)},
            lora=lora_of(params.lora),
            provenance=Provenance(sentences, name_base(base.name, base.weight_files[0], step)),
        ),
        train=examples(train),
        held_out=examples(held_out),
        identity={
            "model": digest(step.digests([str(file) for file in files])),
            "language": language,
            "reference clips": digest((name, chosen[name][0].digest) for name in sorted(trained)),
            **params.values("lora"),
        },
        content=digest((clip.id, clip.digest, clip.text, clip.speaker) for clip in clips),
        metrics={"examples": len(clips), "unused_clips": len(faults), "speakers": len(trained)},
    )


def _require_own_codec(base: ModelFolder, codec: TokenizerInfo, step: Step) -> None:
    own = identified(describe(base.name, base.path), base.path, step, [codec])
    if not own.same_model(codec) or own.num_codebooks != codec.num_codebooks:
        raise UserError(
            f"the data's tokens are from {codec.label}, and this model speaks only in the "
            f"{own.num_codebooks} codebooks of its own codec. "
            f"Give tokenize this tokenizer, and no num_codebooks: {base.name}"
        )


def _fault(clip: TokenClip, tokens: int, codec: TokenizerInfo, longest: float) -> str | None:
    """No clip is cut, since its text would then say more than its speech."""
    seconds = clip.frames / codec.frame_rate
    if not tokens:
        return "has no text. Add a transcribe step"
    if seconds > longest:
        return f"lasts {seconds:.1f} s, and max_duration is {longest:g}. Add a segment step"
    if tokens > _MOST_TOKENS_A_SECOND * seconds:
        return f"its text of {tokens:,} tokens cannot be said in {seconds:.1f} s. Correct it"
    if not os.path.exists(clip.tokens):
        return f"{clip.tokens} is missing. Run tokenize again"
    return None


def _speaker(clip: TokenClip) -> str:
    return clip.speaker or "speaker"


def _by_speaker(clips: Sequence[TokenClip]) -> dict[str, list[TokenClip]]:
    groups = defaultdict(list)
    for clip in clips:
        groups[_speaker(clip)].append(clip)
    return groups
