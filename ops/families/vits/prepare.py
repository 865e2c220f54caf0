"""From transcribed speech, and perhaps a trained voice, to a configuration and tokenized clips."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.corpus.speaker_sections import speaker_sections
from voxrecipe.ops.corpus.text import TextRules, normaliser
from voxrecipe.ops.families.vits import VitsParams, checks, espeak, is_known_from_onnx
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.checks import Line
from voxrecipe.ops.families.vits.from_onnx import plan as from_onnx
from voxrecipe.ops.families.vits.from_onnx.measures import Sound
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
from voxrecipe.ops.families.vits.weights import DURATION_POSTERIOR
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.training.clips import Rejects, content_of, measure
from voxrecipe.ops.training.plan import Example, TrainingPlan, digest, split
from voxrecipe.ops.training.provenance import FOREIGN, Provenance, Sentences, name_base
from voxrecipe.runner.api import Step, UserError, first_few

_SYSTEM_ESPEAK = "system-espeak"
_NO_DEFAULTS = (
    "comes from an ONNX file, which the usual settings would ruin. Download it and give its path, "
    "so that the step gets the defaults for such a voice."
)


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
    tuning: from_onnx.Tuning | None = None
    """For a training without a discriminator."""
    provenance: Provenance = FOREIGN
    phonemizer: str | None = None
    """The release of Piper, if the phonemes are its."""


def prepare(params: VitsParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    start = find_voice(checkpoint, step) if checkpoint else None
    if start and start.origin and start.origin.warning:
        step.warn(start.origin.warning)
    config = _configure(params, start, step)
    for warning in from_onnx.warnings(params, config) if start and start.untrained else ():
        if not params.adversarial and not is_known_from_onnx(str(checkpoint)):
            raise UserError(f"{checkpoint}: {_NO_DEFAULTS}")
        step.warn(warning)
    start = start and _with_discriminator(start, config, step)
    lines, rules, base = _read_lines(params, config, start, step)
    if start and start.untrained:
        _keep_tempo(params, config, start)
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
            length=line.samples_at(config.audio.sample_rate),
            audio=clip.audio,
            tokens=coqui.tokens_of(line.symbols, model.tokenizer),
            speaker=speakers.get(clip.speaker, 0),
        )

    train, held_out = split(
        lines, params.held_out, lambda line: line.clip.id, lambda line: line.recording.digest
    )
    reads_piper = config.use_phonemes and config.phonemizer == PIPER
    spoken = params.test_sentences
    if spoken is None:
        spoken = [str(line.clip.text) for line in (held_out or train)[:2]]
    sentences = [(text, spell(text, rules, model, step.warn)[0]) for text in spoken]
    # Checkpoints get published, so one holds transcripts only where `verify` needs real words: to
    # compare another phonemizer with Piper's.
    needs_words = config.use_phonemes and not reads_piper
    config.test_sentences = spoken if needs_words else params.test_sentences or []
    settings = coqui.settings_of(config)
    untrained = start.untrained if start else ()
    to_train, to_hold = list(map(utterance, train)), list(map(utterance, held_out))
    tuning = from_onnx.plan(params, start, base, model, lines, to_hold) if start and base else None
    texts = (text for line in train for text in (line.clip.text, line.clip.original_text))
    provenance = Provenance(
        Sentences.of(texts) | (start.provenance.trained_on if start else None),
        name_base(checkpoint, start.weights_file, step) if checkpoint and start else None,
    )
    setup = VitsSetup(
        config=config,
        start=start,
        text_rules=rules,
        sentences=sentences,
        untrained=DURATION_POSTERIOR if untrained and config.model_args.freeze_DP else (),
        tuning=tuning,
        provenance=provenance,
        phonemizer=espeak.version() if reads_piper else None,
    )
    task = "onnx_tuning:OnnxTuningTask" if tuning else "task:VitsTask"
    alphabet = repr("".join(sorted(coqui.alphabet_of(model.tokenizer))))
    return TrainingPlan(
        task=f"{__package__}.{task}",
        setup=setup,
        train=to_train,
        held_out=to_hold,
        identity={
            "model": {name: settings[name] for name in settings if name not in SPEAKING_ONLY},
            "alphabet": alphabet + ", some to learn" * bool(tuning and tuning.new_rows),
            "adversarial": config.model_args.init_discriminator,
            "teach_steps": params.teach_steps if start and start.is_bare else None,
            "speakers": digest(config.speakers),
            "checkpoint": start and content_of([str(start.weights_file)], step),
        },
        content=digest(line.recording.digest for line in lines),
        benchmark=digest(["blend", params.blend]) if tuning else "",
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
    if not args.init_discriminator and not start:
        raise UserError("a new voice needs a discriminator. Leave out adversarial: false.")
    if params.blend and args.init_discriminator:
        raise UserError("blend applies only to tuning without a discriminator, as from an .onnx.")
    return config


def _with_discriminator(start: Voice, config: VitsConfig, step: Step) -> Voice:
    """With a published discriminator as a local file, if it fits and can be had."""
    args, usual = config.model_args, start.config.model_args
    settings = ("periods_multi_period_discriminator", "use_spectral_norm_disriminator")
    file, fits = None, all(args[name] == usual[name] for name in settings)
    if start.discriminator and args.init_discriminator and fits:
        try:
            file = str(locate_model(start.discriminator, [], step=step))
        except UserError as error:
            step.warn(str(error))
    return replace(start, discriminator=file)


def _keep_tempo(params: VitsParams, config: VitsConfig, start: Voice) -> None:
    """At a lower rate a frame lasts longer, and frozen durations are counted in frames."""
    if config.model_args.freeze_DP and not (params.model and params.model.length_scale):
        config.model_args.length_scale *= config.audio.sample_rate / start.config.audio.sample_rate


def _match_base(
    params: VitsParams, config: VitsConfig, start: Voice, lines: Sequence[Line], step: Step
) -> Sound:
    """Set the rate, and so the pitch, of a voice that is tuned without a discriminator."""
    base, rate = from_onnx.measure_base(start, config, lines), start.config.audio.sample_rate
    has_one_pitch = not config.model_args.use_speaker_embedding
    if start.is_bare and has_one_pitch and not (params.model and params.model.sample_rate):
        config.audio.sample_rate = from_onnx.choose_sample_rate(base, rate, lines, step)
    return base


def _read_lines(
    params: VitsParams, config: VitsConfig, start: Voice | None, step: Step
) -> tuple[list[Line], TextRules | None, Sound | None]:
    """The usable clips, the rules that their text has been through, and the base's sound."""
    corpus = params.read_data()
    if corpus.clips and not any(clip.text for clip in corpus.clips):
        raise UserError(f"{corpus.root}: has no transcripts, which a voice cannot learn without.")
    rejects = Rejects(corpus)
    recordings = measure(corpus.clips, rejects, step)
    recordings = rejects.sift(
        recordings, lambda each: checks.length_fault(each, params.max_duration)
    )
    if config.model_args.init_discriminator:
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
    base, spoken = None, [line for line in lines if line.symbols]
    if start and spoken and not config.model_args.init_discriminator:
        base = _match_base(params, config, start, spoken, step)
    lines = rejects.sift(lines, lambda line: checks.fault(line, config))
    rejects.report(step, "Unusable clips", params.on_error, notes)
    if not lines:
        raise UserError(f"{corpus.root}: no clip is left to train on.")
    return lines, rules, base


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
        args = config.model_args
        if alphabet - trained and args.freeze_encoder and args.init_discriminator:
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
