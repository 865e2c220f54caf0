"""Writing GGUF files for llama.cpp: tensors, a decoder's sizes, and a tokenizer's vocabulary."""

import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gguf import (
    GGML_QUANT_SIZES,
    GGML_QUANT_VERSION,
    GGMLQuantizationType,
    GGUFWriter,
    LlamaFileType,
    TokenType,
    dequantize,
    quantize,
)
from torch import Tensor

from voxrecipe.runner.api import UserError, writing

FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "bf16": LlamaFileType.MOSTLY_BF16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
}
_SMALLEST_NARROWED = 1024
_Q8_BLOCK, _ = GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0]

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS = {
    ("words and bytes",): "gpt-2",
    ("single digits", "words and bytes"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"), "bytes"): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"): "llama-bpe",
}
"""llama.cpp's name for each way to split a text before merging. It has them built in."""


@contextmanager
def gguf_file(path: Path, architecture: str, dtype: str) -> Iterator[GGUFWriter]:
    """Add keys and tensors in any order. The file is written when the block ends."""
    with closing(GGUFWriter(path, architecture)) as writer:
        writer.add_file_type(FILE_TYPES[dtype])
        writer.add_quantization_version(GGML_QUANT_VERSION)
        yield writer
        with writing(path):
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()


def tensor_type(shape: Sequence[int], dtype: str) -> GGMLQuantizationType:
    # ggml aborts when it adds a narrow bias to float32 activations, however long the bias is.
    if len(shape) < 2 or np.prod(shape) < _SMALLEST_NARROWED:
        return GGMLQuantizationType.F32
    if dtype == "q8_0" and shape[-1] % _Q8_BLOCK:
        return GGMLQuantizationType.F16
    return GGMLQuantizationType[dtype.upper()]


def add_tensor(writer: GGUFWriter, name: str, tensor: Tensor, dtype: str) -> None:
    """Vectors and small tensors stay f32. Rows that q8_0's blocks do not divide become f16."""
    values = tensor.detach().float().contiguous().cpu().numpy()
    if not np.isfinite(values).all():
        raise UserError(f"{name} holds inf or NaN. Export an earlier checkpoint, such as `best`.")
    kind = tensor_type(values.shape, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        largest = np.full(_Q8_BLOCK, max(values.max(), -values.min()))
        if not np.isfinite(dequantize(quantize(largest, kind), kind)).all():
            raise UserError(f"{name} holds {largest[0]:g}, too large for {dtype}. Export in f32.")
    writer.add_tensor(name, quantize(values, kind), raw_dtype=kind)


def rope_of(config: Any) -> dict[str, Any]:
    """A transformers configuration's rope settings, under the names that its version 5 uses."""
    if rope := getattr(config, "rope_parameters", None):
        return dict(rope)
    return {"rope_type": "default", "rope_theta": config.rope_theta, **(config.rope_scaling or {})}


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def add_decoder_sizes(writer: GGUFWriter, config: Any) -> None:
    """From the transformers configuration of a decoder that is laid out like Llama."""
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(rope_of(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def add_vocabulary(
    writer: GGUFWriter,
    tokenizer: Any,
    size: int,
    *,
    appended: Sequence[str] = (),
    printed: Container[int] = (),
) -> None:
    """A transformers tokenizer's tokens, padded to `size`, and then the control tokens `appended`.

    llama.cpp prints no special token, except for those with the ids `printed`. The caller adds
    the ids of the first and last tokens.
    """
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    model = described["model"]
    pre_tokenizer = _PRE_TOKENIZERS.get(_splits(described["pre_tokenizer"] or {}))
    if model["type"] != "BPE" or not (pre_tokenizer or model["byte_fallback"]):
        raise UserError(
            f"{tokenizer.name_or_path}: llama.cpp would split text otherwise than its tokenizer "
            "does. Start from a model with the tokenizer of Llama, Qwen, SmolLM or GPT-2."
        )
    entries = [(f"[PAD{id}]", TokenType.UNUSED) for id in range(size)]
    for token, id in model["vocab"].items():
        is_byte = model["byte_fallback"] and re.fullmatch("<0x[0-9A-F]{2}>", token)
        entries[id] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in described["added_tokens"]:
        is_hidden = added["special"] and added["id"] not in printed
        kind = TokenType.CONTROL if is_hidden else TokenType.USER_DEFINED
        entries[added["id"]] = added["content"], kind
    entries += [(token, TokenType.CONTROL) for token in appended]
    writer.add_token_list([token for token, _ in entries])
    writer.add_token_types([kind for _, kind in entries])

    if pre_tokenizer:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre_tokenizer)
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    else:  # SentencePiece makes the token with the highest score first.
        scores = {"".join(pair): -rank for rank, pair in reversed([*enumerate(model["merges"])])}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([float(scores.get(token, -len(scores))) for token, _ in entries])
        writer.add_add_space_prefix(tokenizer.tokenize("a")[0].startswith("▁"))


def _splits(step: dict[str, Any]) -> tuple[str, ...]:
    match step:
        case {"type": "Sequence", "pretokenizers": steps}:
            return tuple(split for each in steps for split in _splits(each))
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": splits_words}:
            return ("words and bytes" if splits_words else "bytes",)
        case {"type": "Digits", "individual_digits": True}:
            return ("single digits",)
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": pattern}}:
            return (pattern,)
    return ("unknown",)
