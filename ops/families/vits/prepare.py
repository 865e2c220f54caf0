"""From transcribed speech, and perhaps a trained voice, to a configuration and tokenized clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops.corpus.text import TextRules, normaliser
from voxrecipe.ops.families.vits import VitsParams, checks
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.checks import Line
from voxrecipe.ops.families.vits.settings import IGNORED, MODEL_ARGS, PRESETS, SPEAKING_ONLY
from voxrecipe.ops.families.vits.voice import Voice, build_model, spell
from voxrecipe.ops.hub import locate_model
from voxrecipe.ops.training.clips import Rejects, content_of, measure
from voxrecipe.ops.training.plan import Example, TrainingPlan, digest, split
from voxrecipe.runner.api import Step, UserError


class Utterance(Example, frozen=True, kw_only=True, gc=False):
    audio: str
    tokens: list[int]
    speaker: int


@dataclass(frozen=True, kw_only=True)
class VitsSetup:
    config: VitsConfig
    start: Voice | None
    text_rules: TextRules | None
    sentences: list[tuple[str, list[int]]]
    """The test sentences, with their tokens."""


def prepare(params: VitsParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    files = ["*.json", "*.pth", "*.safetensors"]
    start = Voice.at(locate_model(checkpoint, files, step=step)) if checkpoint else None
    config = _configure(params, start, step)
    lines, rules = _read_lines(params, config, start, step)
    _choose_alphabet(params, config, lines, step if start else None)
    _choose_speakers(config, lines, step)

    model = build_model(config)  # Settings that Coqui refuses should fail before any launch.
    if start:
        start.load_into(model, step.warn)
    speakers = {name: index for index, name in enumerate(config.speakers)}

    def utterance(line: Line) -> Utterance:
        clip = line.recording.clip
        return Utterance(
            id=f"{clip.id}|{clip.speaker}|{line.symbols}",
            length=line.recording.frames,
            audio=clip.audio,
            tokens=coqui.tokens_of(line.symbols, model.tokenizer),
            speaker=speakers.get(clip.speaker, 0),
        )

    train, held_out = split(lines, params.held_out, lambda line: line.recording.clip.id)
    config.test_sentences = params.test_sentences
    if params.test_sentences is None:
        config.test_sentences = [line.recording.clip.text for line in (held_out or train)[:2]]
    sentences = [(text, spell(text, rules, model, step.warn)) for text in config.test_sentences]
    settings = coqui.settings_of(config)
    return TrainingPlan(
        task="voxrecipe.ops.families.vits.task:VitsTask",
        setup=VitsSetup(config=config, start=start, text_rules=rules, sentences=sentences),
        train=[utterance(line) for line in train],
        held_out=[utterance(line) for line in held_out],
        identity={
            "model": {name: settings[name] for name in settings if name not in SPEAKING_ONLY},
            "alphabet": repr("".join(sorted(coqui.alphabet_of(model.tokenizer)))),
            "speakers": digest(config.speakers),
            "checkpoint": start and content_of([str(start.weights_file)], step),
        },
        content=content_of((line.recording.clip.audio for line in lines), step),
    )


def _configure(params: VitsParams, start: Voice | None, step: Step) -> VitsConfig:
    given: dict[str, Any] = msgspec.to_builtins(params.model) or {}
    preset = PRESETS[given.pop("preset", "default")]
    for name in sorted(given.keys() & IGNORED):
        step.warn(f"model.{name} has no effect. For speaking, set model.inference_{name}.")
    # What an earlier training froze or reset does not carry over.
    earlier = {name: False for name in MODEL_ARGS if name.startswith(("freeze_", "reinit_"))}
    config = start.config() if start else coqui.new_config()
    coqui.apply(config, earlier | preset | given)
    return config


def _read_lines(
    params: VitsParams, config: VitsConfig, start: Voice | None, step: Step
) -> tuple[list[Line], TextRules | None]:
    """The usable clips, and the rules that their text has been through."""
    corpus = params.read_data()
    if corpus.clips and not any(clip.text for clip in corpus.clips):
        raise UserError(f"{corpus.root}: has no transcripts, which a voice cannot learn without.")
    rejects = Rejects(corpus)
    recordings = measure(corpus.clips, rejects, step)
    checks.require_rate(recordings, config)

    has_own_rules = corpus.text_rules not in (None, TextRules())
    rules = corpus.text_rules if has_own_rules or not start else start.text_rules
    rewrite = normaliser(rules) if rules and not has_own_rules else str
    coqui.choose_language(config, rules.language if rules else None)
    tokenizer, language = coqui.tokenizer_of(config), config.languages[0]
    lines = []
    for recording in recordings:
        if step.stop_requested:  # A phonemizer takes minutes over a large corpus.
            raise KeyboardInterrupt
        text = rewrite(recording.clip.text or "")
        lines.append(Line(recording, text and coqui.symbols_of(text, tokenizer, language)))
    notes: list[str] = []
    if params.alphabet:
        lines, notes = checks.spellable(lines, {*params.alphabet, " "}, rejects)
    lines = checks.audible(lines, config, rejects)
    rejects.report(step, "Unusable clips", params.on_error, notes)
    if not lines:
        raise UserError(f"{corpus.root}: no clip is left to train on.")
    return lines, rules


def _choose_alphabet(
    params: VitsParams, config: VitsConfig, lines: Sequence[Line], tell: Step | None
) -> None:
    trained = coqui.alphabet_of(coqui.tokenizer_of(config))
    alphabet = (
        {*params.alphabet, " "}
        if params.alphabet
        else trained.union(*(line.symbols for line in lines))
    )
    if alphabet == trained:
        return
    coqui.set_alphabet(config, alphabet)
    if tell:
        changes = {"new, and start untrained": alphabet - trained, "dropped": trained - alphabet}
        details = "".join(
            f"; {len(symbols)} are {fate}: {''.join(sorted(symbols))!r}"
            for fate, symbols in changes.items()
            if symbols
        )
        kept = len(alphabet & trained)
        tell.warn(f"the alphabet has changed: {kept} characters keep their embeddings{details}")


def _choose_speakers(config: VitsConfig, lines: Sequence[Line], step: Step) -> None:
    present = {line.recording.clip.speaker for line in lines}
    if config.model_args.use_speaker_embedding:
        config.speakers = [*config.speakers, *sorted(map(str, present - set(config.speakers)))]
    elif len(present) > 1:
        step.warn(
            f"the corpus has {len(present)} speakers, who will blur into one voice. "
            "Set model.use_speaker_embedding: true to keep them apart."
        )
