"""From transcribed speech, and perhaps a trained voice, to a configuration and tokenized clips."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import msgspec
from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.corpus.speaker_sections import speaker_sections
from voxrecipe.ops.corpus.text import TextRules, normaliser
from voxrecipe.ops.families.vits import VitsParams, checks, espeak
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.alphabet import words_in
from voxrecipe.ops.families.vits.checks import Line
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.settings import (
    FROM_ONNX,
    IGNORED,
    MODEL_ARGS,
    PRESETS,
    SPEAKING_ONLY,
)
from voxrecipe.ops.families.vits.sources import find_voice
from voxrecipe.ops.families.vits.voice import Voice, build_model, spell
from voxrecipe.ops.families.vits.weights import DURATION_POSTERIOR, POSTERIOR_ENCODER
from voxrecipe.ops.optim.settings import AdamWSettings, settings_of
from voxrecipe.ops.training.clips import Rejects, content_of, measure
from voxrecipe.ops.training.plan import Example, TrainingPlan, digest, split
from voxrecipe.ops.training.provenance import FOREIGN, Provenance, Sentences, name_base
from voxrecipe.runner.api import Step, UserError, first_few

_TEACHING_TEXTS, _MOST_TEACHING_TOKENS = 32, 400
_SYSTEM_ESPEAK = "system-espeak"
_ONNX_LR = 0.0001
"""The highest rate at which a voice from an ONNX file is known to keep its words."""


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
    """The test sentences, with the tokens of each one's first sentence."""
    untrained: tuple[str, ...] = ()
    """The layers that an ONNX lost, and that this training leaves as they are."""
    teaching_texts: Sequence[list[int]] = ()
    """The texts on which a new posterior encoder is taught, for `teach_steps`."""
    teach_steps: int = 0
    uses_adamw: bool = False
    provenance: Provenance = FOREIGN
    phonemizer: str | None = None
    """The release of Piper, if the phonemes are its."""
    words: Sequence[str] = ()


def prepare(params: VitsParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    start = find_voice(checkpoint, step) if checkpoint else None
    if start and start.origin and start.origin.warning:
        step.warn(start.origin.warning)
    config = _configure(params, start, step)
    lines, rules = _read_lines(params, config, start, step)
    _choose_alphabet(params, config, lines, step if start else None)
    _choose_speakers(config, lines, step)

    model = build_model(config)  # Settings that Coqui refuses should fail before any launch.
    for note in start.load_into(model) if start else ():
        step.warn(note)
    speakers = {name: index for index, name in enumerate(config.speakers)}

    def utterance(line: Line) -> Utterance:
        clip = line.clip
        return Utterance(
            id=f"{clip.id}|{clip.speaker}|{line.symbols}",
            length=line.recording.frames,
            audio=clip.audio,
            tokens=coqui.tokens_of(line.symbols, model.tokenizer),
            speaker=speakers.get(clip.speaker, 0),
        )

    train, held_out = split(lines, params.held_out, lambda line: line.clip.id)
    config.test_sentences = params.test_sentences
    if params.test_sentences is None:
        config.test_sentences = [line.clip.text for line in (held_out or train)[:2]]
    sentences = [(text, spell(text, rules, model, step.warn)[0]) for text in config.test_sentences]
    settings = coqui.settings_of(config)
    untrained = start.untrained if start else ()
    is_taught = POSTERIOR_ENCODER[0] in untrained
    teaching_texts = [
        utterance(line).tokens[:_MOST_TEACHING_TOKENS]
        for line in islice(cycle(train), _TEACHING_TEXTS * is_taught)
    ]
    texts = (text for line in train for text in (line.clip.text, line.clip.original_text))
    provenance = Provenance(
        Sentences.of(texts) | (start.provenance.trained_on if start else None),
        name_base(checkpoint, start.weights_file, step) if checkpoint and start else None,
    )
    reads_piper = config.use_phonemes and config.phonemizer == PIPER
    setup = VitsSetup(
        config=config,
        start=start,
        text_rules=rules,
        sentences=sentences,
        untrained=DURATION_POSTERIOR if untrained and config.model_args.freeze_DP else (),
        teaching_texts=teaching_texts,
        teach_steps=params.teach_steps,
        uses_adamw=_uses_adamw(params),
        provenance=provenance,
        phonemizer=espeak.version() if reads_piper else None,
        words=words_in(line.clip.text or "" for line in lines) if reads_piper else (),
    )
    task = "task:VitsTask" if config.model_args.init_discriminator else "onnx_tuning:OnnxTuningTask"
    return TrainingPlan(
        task=f"{__package__}.{task}",
        setup=setup,
        train=[utterance(line) for line in train],
        held_out=[utterance(line) for line in held_out],
        identity={
            "model": {name: settings[name] for name in settings if name not in SPEAKING_ONLY},
            "alphabet": repr("".join(sorted(coqui.alphabet_of(model.tokenizer)))),
            "adversarial": config.model_args.init_discriminator,
            "teach_steps": params.teach_steps if is_taught else None,
            "speakers": digest(config.speakers),
            "checkpoint": start and content_of([str(start.weights_file)], step),
        },
        content=digest(line.recording.digest for line in lines),
    )


def _configure(params: VitsParams, start: Voice | None, step: Step) -> VitsConfig:
    given: dict[str, Any] = msgspec.to_builtins(params.model) or {}
    preset = PRESETS[given.pop("preset", "default")]
    for name in sorted(given.keys() & IGNORED):
        step.warn(f"model.{name} has no effect. For speaking, set model.inference_{name}.")
    # What an earlier training froze or reset does not carry over.
    earlier = {name: False for name in MODEL_ARGS if name.startswith(("freeze_", "reinit_"))}
    config = deepcopy(start.config) if start else coqui.new_config()
    is_from_onnx = bool(start and start.untrained)
    coqui.apply(config, earlier | (FROM_ONNX if is_from_onnx else {}) | preset | given)
    args = config.model_args
    args.init_discriminator = not is_from_onnx if params.adversarial is None else params.adversarial
    if not args.init_discriminator and not args.freeze_DP:
        raise UserError(
            "only adversarial training learns durations. Set adversarial: true, or "
            "model.freeze_DP: true."
        )
    if start and args.freeze_DP and is_from_onnx and "length_scale" not in given:
        # At a lower rate a frame lasts longer, and the frozen durations are counted in frames.
        args.length_scale *= config.audio.sample_rate / start.config.audio.sample_rate
    for warning in _warnings_for_onnx(params, config) if is_from_onnx else ():
        step.warn(warning)
    return config


def _uses_adamw(params: VitsParams) -> bool:
    return isinstance(settings_of(params.optimizer), AdamWSettings)


def _warnings_for_onnx(params: VitsParams, config: VitsConfig) -> Iterator[str]:
    yield (
        "tuning from an ONNX file is experimental: the voice moves towards the speaker, but keeps "
        "its own timing and sounds rougher. Its .ckpt, if published, is the better start"
    )
    args = config.model_args
    is_gentle = _uses_adamw(params) and (params.lr or AdamWSettings.default_lr) <= _ONNX_LR
    changes = {
        "optimizer: adamw": not _uses_adamw(params),
        f"lr: {_ONNX_LR}": not is_gentle,
        "adversarial: false": args.init_discriminator,
        "model.freeze_encoder: true": not args.freeze_encoder,
    }
    if advised := [change for change, is_needed in changes.items() if is_needed]:
        yield (
            "an ONNX file lacks layers that training needs. With these settings the voice may not "
            f"learn the speaker, or may be ruined. Set {' and '.join(advised)}, as in the recipe "
            "piper-voice, or check the result with evaluate"
        )


def _read_lines(
    params: VitsParams, config: VitsConfig, start: Voice | None, step: Step
) -> tuple[list[Line], TextRules | None]:
    """The usable clips, and the rules that their text has been through."""
    corpus = params.read_data()
    if corpus.clips and not any(clip.text for clip in corpus.clips):
        raise UserError(f"{corpus.root}: has no transcripts, which a voice cannot learn without.")
    rejects = Rejects(corpus)
    recordings = measure(corpus.clips, rejects, step)
    recordings = rejects.sift(
        recordings, lambda each: checks.length_fault(each, params.max_duration)
    )
    checks.require_rate(recordings, config)

    has_own_rules = corpus.text_rules not in (None, TextRules())
    rules = corpus.text_rules if has_own_rules or not start else start.text_rules
    rewrite = normaliser(rules) if rules and not has_own_rules else str
    _choose_language(params, config, rules.language if rules else None, step if start else None)
    _choose_phonemizer(params, config)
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
    lines = rejects.sift(lines, lambda line: checks.fault(line, config))
    rejects.report(step, "Unusable clips", params.on_error, notes)
    if not lines:
        raise UserError(f"{corpus.root}: no clip is left to train on.")
    return lines, rules


def _choose_language(
    params: VitsParams, config: VitsConfig, language: str | None, console: Step | None
) -> None:
    """`language` is the corpus's. `console` is None unless there is a voice to start from."""
    trained = config.languages
    known = coqui.matching_languages(trained, language) if language else trained
    if console and (known or not language):
        coqui.select_language(config, language)
    elif console and language:
        config.languages = [language]
        if config.model_args.use_language_embedding:
            console.warn(f"the voice has not learnt {language}, so that language starts untrained")

    old = config.phoneme_language
    if config.use_phonemes and not (params.model and params.model.phoneme_language):
        if language and base_code(language) != base_code(old or ""):
            espeaks = (None, "espeak", PIPER, _SYSTEM_ESPEAK, "multi_phonemizer")
            is_espeak = config.phonemizer in espeaks and language != "en"
            config.phoneme_language = espeak.language_of(language) if is_espeak else language
            if config.phonemizer == "multi_phonemizer":
                config.phonemizer = "espeak"
            if console and old:
                console.warn(
                    f"phoneme_language changes from {old} to {config.phoneme_language}, the "
                    "corpus's language. Set model.phoneme_language to choose another."
                )
        elif console and not language:
            console.warn(
                f"the corpus states no language, so its text is read as {old}, the voice's. "
                "If that is wrong, set language in resample, or model.phoneme_language."
            )
    elif config.use_phonemes and old and not config.model_args.use_language_embedding:
        config.languages = coqui.matching_languages(config.languages, old) or [old]
    coqui.choose_language(config, language)


def _choose_phonemizer(params: VitsParams, config: VitsConfig) -> None:
    """Piper will make the voice's phonemes, and from text that no cleaner has been through."""
    if config.phonemizer == _SYSTEM_ESPEAK:
        config.phonemizer = "espeak"
    elif config.use_phonemes and config.phonemizer in (None, "espeak"):
        config.phonemizer, config.text_cleaner = PIPER, params.model and params.model.text_cleaner
    if config.use_phonemes and not config.phoneme_language:
        raise UserError(
            "phonemes need a language. Set language in resample, or model.phoneme_language."
        )


def _choose_alphabet(
    params: VitsParams, config: VitsConfig, lines: Sequence[Line], console: Step | None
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
    if console:
        changes = {"new, and start untrained": alphabet - trained, "dropped": trained - alphabet}
        details = "".join(
            f"; {len(symbols)} are {fate}: {''.join(sorted(symbols))!r}"
            for fate, symbols in changes.items()
            if symbols
        )
        kept = len(alphabet & trained)
        console.warn(f"the alphabet has changed: {kept} characters keep their embeddings{details}")
        if alphabet - trained and config.model_args.freeze_encoder:
            console.warn("the new characters cannot be learnt while model.freeze_encoder is true")


def _choose_speakers(config: VitsConfig, lines: Sequence[Line], step: Step) -> None:
    present = {line.clip.speaker for line in lines}
    if config.model_args.use_speaker_embedding:
        config.speakers = [*config.speakers, *sorted(map(str, present - set(config.speakers)))]
    elif len(present) > 1:
        step.show(*speaker_sections([line.clip for line in lines]))
        names = ", ".join(first_few(sorted(name or "(no name)" for name in present), 8))
        raise UserError(
            f"the corpus has {len(present)} speakers ({names}), and this voice has one. The report "
            'plays them. Keep one with the op "select", by "speakers" or by "like", or set '
            "model.use_speaker_embedding: true for a voice of several."
        )
