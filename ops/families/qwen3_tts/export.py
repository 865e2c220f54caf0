"""llama.cpp's two files: the talker as a language model, and all else as its `mmproj`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import torch
from gguf import MODEL_ARCH, GGUFWriter, TensorNameMap

from voxrecipe.ops.checkpoint import WEIGHTS_FILE, read_foreign_config
from voxrecipe.ops.families.formats import ExportOptions
from voxrecipe.ops.families.qwen3_tts import exported, mmproj
from voxrecipe.ops.families.qwen3_tts.config import CONTROL_IDS
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.families.qwen3_tts.network import Talker
from voxrecipe.ops.models.gguf_writing import (
    add_decoder_sizes,
    add_tensor,
    add_vocabulary,
    gguf_file,
)
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.ops.speech_codecs.description import codec_folder
from voxrecipe.ops.speech_codecs.qwen3_decoder import DecoderConfig
from voxrecipe.runner.api import Outcome, Step, UserError, count

_ROWS_AT_ONCE = 8192


def export_gguf(options: ExportOptions, step: Step) -> Outcome:
    model = ModelFolder.locate(options.checkpoint, step)
    _require_fixed_sizes(model)
    path, talker = step.output("model", f"voice/{options.name}.gguf"), model.talker()
    with _file(path, "qwen3tts", options) as writer:
        _add_talker(writer, model, talker, options.dtype)
    with _file(exported.mmproj_of(path), "clip", options) as writer:
        codec = read_tensors(codec_folder(model.path) / WEIGHTS_FILE)
        mmproj.fill(writer, talker, model.tensors("speaker_encoder."), codec, options.dtype)

    clips = {speaker: Path(clip) for speaker, clip in model.references.items()}
    for clip in clips.values():
        if not clip.is_file():
            raise UserError(f"{clip}: this reference clip is missing. Copy the whole checkpoint.")
        shutil.copyfile(clip, path.with_name(clip.name))
    voices = exported.Voices(model.extras["language"], {s: clip.name for s, clip in clips.items()})
    exported.voices_file(path).write_bytes(msgspec.json.format(msgspec.json.encode(voices)) + b"\n")
    size = path.stat().st_size + exported.mmproj_of(path).stat().st_size
    return Outcome(
        {"bytes": size, "speakers": len(clips)},
        summary=f"{path.name} and its mmproj, {count(len(clips), 'speaker')}, {options.dtype}, "
        f"{size / 1e6:.1f} MB",
    )


@contextmanager
def _file(path: Path, architecture: str, options: ExportOptions) -> Iterator[GGUFWriter]:
    with gguf_file(path, architecture, options.dtype) as writer:
        writer.add_bool(exported.MARK, True)
        writer.add_name(options.name)
        yield writer


def _require_fixed_sizes(model: ModelFolder) -> None:
    """llama.cpp has these in its code, and plays any others wrongly without a word."""
    talker, codec = model.config.talker_config, read_foreign_config(codec_folder(model.path))
    decoder = msgspec.convert(codec["decoder_config"], DecoderConfig)
    sizes = {
        "num_code_groups": (talker.num_code_groups, 16),
        "the code predictor's rope_theta": (talker.code_predictor_config.rope_theta, 1e6),
        **{
            f"the codec decoder's {key}": (getattr(decoder, key), fixed)
            for key, fixed in msgspec.structs.asdict(DecoderConfig()).items()
        },
    }
    for name, (own, fixed) in sizes.items():
        if own != fixed:
            raise UserError(
                f"{model.name}: {name} is {own}, and llama.cpp plays only {fixed}. "
                "Tune one of the published Base models."
            )


@torch.no_grad()
def _add_talker(writer: GGUFWriter, model: ModelFolder, talker: Talker, dtype: str) -> None:
    """Its vocabulary is the text's, already projected, and then the rows of the codec table."""
    config, names = talker.config, talker.config.named_rows()
    text, rows = config.text_vocab_size, range(config.vocab_size)
    add_decoder_sizes(writer, talker.model.config)
    writer.add_rope_dimension_sections([*config.rope_scaling["mrope_section"], 0])
    appended = [f"<|{names.get(row, f'codec_{row}')}|>" for row in rows]
    add_vocabulary(writer, model.tokenizer(), text, appended=appended)
    writer.add_eos_token_id(text + config.codec_eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(False)
    barred = [text + row for row in rows[-CONTROL_IDS:] if row != config.codec_eos_token_id]
    writer.add_array("tokenizer.ggml.suppress_tokens", barred)

    projected = map(talker.embed_text, torch.arange(text).split(_ROWS_AT_ONCE))
    add_tensor(writer, "token_embd.weight", torch.cat([*projected, talker.tables[0].weight]), dtype)
    add_tensor(writer, "output.weight", talker.codec_head.weight, dtype)
    renaming = TensorNameMap(MODEL_ARCH.QWEN3, config.num_hidden_layers)
    for name, tensor in talker.model.state_dict(prefix="model.").items():
        if "_embedding." not in name:
            add_tensor(writer, str(renaming.get_name(name, [".weight"])), tensor, dtype)
