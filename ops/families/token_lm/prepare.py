"""From a token set and a language model to the examples of a training."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer

from voxrecipe.ops.checkpoint import INFO_FILE, read_info, weights_in
from voxrecipe.ops.families.token_lm import PromptFormat, TokenLmParams
from voxrecipe.ops.families.token_lm.generation import decoder_of, text_ids
from voxrecipe.ops.families.token_lm.sequences import SequenceLayout, TokenExample
from voxrecipe.ops.families.token_lm.task import Pretrained, TokenLm, TokenLmSetup
from voxrecipe.ops.speech_codecs import token_text
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_set import TokenClip, read_token_set
from voxrecipe.ops.training.params import lora_of
from voxrecipe.ops.training.plan import TrainingPlan, digest, split
from voxrecipe.ops.training.provenance import Provenance, Sentences, name_base, recorded_in
from voxrecipe.runner.api import Step, UserError, first_few

_USUAL_MAX_LENGTH = 2048
_MOST_MARKERS = 5
_WARM_START_EXAMPLES, _WARM_START_TOKENS = 16, 64
_SAMPLES = 2
_TEXTS_AT_ONCE = 10_000
_NEEDS = {"dialogue": "its other turn", "text-to-speech": "a transcript", "speech": "tokens"}


def prepare(params: TokenLmParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    speech, clips = read_token_set(Path(params.data))
    if missing := [clip.tokens for clip in clips if not os.path.exists(clip.tokens)]:
        raise UserError(
            f"{len(missing):,} token files are missing, such as {missing[0]}. Run tokenize again."
        )
    pretrained = Pretrained.locate(checkpoint or params.model, params.trust_remote_code, step)
    max_length = _max_length(params, pretrained)
    tokenizer = pretrained.load(AutoTokenizer)
    _require_same_speech(pretrained, tokenizer, speech)
    layout = SequenceLayout(
        speech, _codebooks(params, speech, max_length), max_length, tokenizer.bos_token_id
    )

    format = params.format or _natural_format(clips)
    examples = _examples(clips, format, layout, tokenizer)
    if not examples:
        raise UserError(f"{params.data}: no clip has {_NEEDS[format]}, which {format} needs.")
    too_long = [each for each in examples if each.cut and format == "text-to-speech"]
    examples = _without(too_long, examples, layout, step)
    # Replies to one question stay on one side.
    train, held_out = split(
        examples, params.held_out, lambda e: _first(e).id, lambda e: _first(e).digest
    )
    brief = replace(
        layout, max_length=min(max_length, max(_WARM_START_TOKENS, 8 * layout.codebooks))
    )
    warm_start = [
        brief.fit(each.clip, each.question, each.text) for each in train[:_WARM_START_EXAMPLES]
    ]
    samples = held_out[:_SAMPLES] if format != "dialogue" and _is_audible(speech, step) else []
    files = sorted(str(file) for file in pretrained.folder.iterdir() if file.is_file())
    provenance, lora = _provenance(pretrained, train, step), lora_of(params.lora)
    return TrainingPlan(
        task=f"{TokenLm.__module__}:{TokenLm.__name__}",
        setup=TokenLmSetup(pretrained, layout, format, warm_start, samples, provenance, lora),
        train=train,
        held_out=held_out,
        identity={
            # Released snapshots do not say that they have no adapters, but their digest does.
            "model": digest([*step.digests(files), *filter(None, [lora])]),
            "lora": lora,
            "speech tokenizer": speech.weights,
            "format": format,
            "num_codebooks": layout.codebooks,
            "max_length": max_length,
        },
        content=digest((clip.id, clip.digest, clip.text) for clip in clips),
        baselines={"perplexity": speech.codebook_size},
        metrics={
            "format": format,
            "too_long": len(too_long),
            **_report_left_out(clips, examples, too_long, format, layout, step),
        },
    )


def _first(example: TokenExample) -> TokenClip:
    return example.question or example.clip


def _provenance(pretrained: Pretrained, train: Sequence[TokenExample], step: Step) -> Provenance:
    folder, sentences = pretrained.folder, Sentences.of(example.clip.text for example in train)
    info, weights = read_info(folder), weights_in(folder)
    if not (info and weights and info.extras.get("format") == "text-to-speech"):
        return Provenance(sentences)  # Its base cannot read aloud, so it is no baseline.
    base = name_base(pretrained.name, weights[0], step)
    return Provenance(sentences | recorded_in(folder).trained_on, base)


def _is_audible(speech: TokenizerInfo, step: Step) -> bool:
    try:
        decoder_of(speech)
    except UserError as error:
        step.say(f"the report will play no samples. {error}")
        return False
    return True


def _require_same_speech(pretrained: Pretrained, tokenizer: Any, speech: TokenizerInfo) -> None:
    info = read_info(pretrained.folder)
    if not info or "speech_tokenizer" not in info.extras:
        codes = sum(bool(token_text.CODE.fullmatch(token)) for token in tokenizer.get_vocab())
        # That spelling is EMOVA's own, and models are published with its tokens.
        if codes and (speech.family, codes) != ("emova", speech.codebook_size):
            raise UserError(
                f"{pretrained.name} already has {codes:,} <|speech_N|> tokens, and nothing shows "
                f"that they are those of {speech.name}. Start from a text model. If voxrecipe "
                f"trained this one, put its {INFO_FILE} back."
            )
        return
    learned = msgspec.convert(info.extras["speech_tokenizer"], TokenizerInfo)
    if not learned.same_model(speech):
        raise UserError(
            f"{pretrained.name} has learned the tokens of {learned.name}, and the data's are from "
            f"another tokenizer, {speech.name}. Use the same one, or start from a text model."
        )


def _max_length(params: TokenLmParams, pretrained: Pretrained) -> int:
    config = pretrained.load(AutoConfig)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and not params.trust_remote_code:
        raise UserError(f'{pretrained.name} is a "{config.model_type}" model, not a causal one.')
    limit: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)
    if limit and params.max_length and params.max_length > limit:
        raise UserError(f"{pretrained.name} takes at most {limit} tokens. Lower max_length.")
    return params.max_length or min(limit or _USUAL_MAX_LENGTH, _USUAL_MAX_LENGTH)


def _codebooks(params: TokenLmParams, speech: TokenizerInfo, max_length: int) -> int:
    codebooks = params.num_codebooks or speech.num_codebooks
    if codebooks > speech.num_codebooks:
        raise UserError(f"the data has only {speech.num_codebooks} codebooks. Lower num_codebooks.")
    if 2 * codebooks + _MOST_MARKERS > max_length:
        raise UserError(
            f"two frames of {codebooks} codebooks do not fit in {max_length} tokens. "
            "Lower num_codebooks or raise max_length."
        )
    return codebooks


def _natural_format(clips: Sequence[TokenClip]) -> PromptFormat:
    if any(clip.reply_to for clip in clips):
        return "dialogue"
    return "text-to-speech" if 2 * sum(bool(clip.text) for clip in clips) > len(clips) else "speech"


def _examples(
    clips: Sequence[TokenClip], format: PromptFormat, layout: SequenceLayout, tokenizer: Any
) -> list[TokenExample]:
    if format == "speech":
        return [layout.fit(clip) for clip in clips]
    if format == "dialogue":
        by_id = {clip.id: clip for clip in clips}
        return [
            layout.fit(c, by_id[c.reply_to]) for c in clips if c.reply_to and c.reply_to in by_id
        ]
    transcribed = [clip for clip in clips if clip.text]
    examples = []
    for start in range(0, len(transcribed), _TEXTS_AT_ONCE):
        batch = transcribed[start : start + _TEXTS_AT_ONCE]
        for clip, ids in zip(batch, text_ids(tokenizer, [str(c.text) for c in batch]), strict=True):
            examples.append(layout.fit(clip, text=tuple(ids)))
    return examples


def _without(
    too_long: Sequence[TokenExample],
    examples: list[TokenExample],
    layout: SequenceLayout,
    step: Step,
) -> list[TokenExample]:
    """No cut of a transcript and of its speech would be at the same word."""
    if not too_long:
        return examples
    longest = max(each.length + each.cut for each in too_long)
    message = (
        f"{len(too_long):,} of {len(examples):,} clips do not fit in {layout.max_length:,} tokens "
        f"with their transcripts: {', '.join(first_few([each.id for each in too_long], 5))}. "
        f"The longest has {longest:,}. Raise max_length, lower num_codebooks, or segment them."
    )
    if 2 * len(too_long) > len(examples):
        raise UserError(message)
    step.warn(f"{message} They are left out.")
    return [each for each in examples if not each.cut]


def _report_left_out(
    clips: Sequence[TokenClip],
    examples: Sequence[TokenExample],
    too_long: Sequence[TokenExample],
    format: PromptFormat,
    layout: SequenceLayout,
    step: Step,
) -> dict[str, int]:
    """Count, and warn of, what the training will not see."""
    used = {clip.id for example in examples for clip in (example.clip, example.question) if clip}
    used |= {example.clip.id for example in too_long}
    if unused := [clip.id for clip in clips if clip.id not in used]:
        step.warn(
            f"{len(unused):,} clips are left out, as {format} needs each to have {_NEEDS[format]}: "
            f"{', '.join(first_few(unused, 5))}"
        )
    cut_tokens = sum(example.cut for example in examples)
    if cut := [example.clip.id for example in examples if example.cut]:
        step.warn(
            f"{len(cut):,} of {len(examples):,} examples are cut to {layout.max_length} tokens, "
            f"which loses {cut_tokens:,}: {', '.join(first_few(cut, 5))}. "
            "Raise max_length or lower num_codebooks."
        )
    return {
        "examples": len(examples),
        "unused_clips": len(unused),
        "truncated": len(cut),
        "truncated_tokens": cut_tokens,
    }
