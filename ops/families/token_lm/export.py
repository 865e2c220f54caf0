"""A token model as GGUF, for llama.cpp."""

from collections.abc import Iterator
from typing import Any

import torch
from gguf import MODEL_ARCH, TensorNameMap
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from voxrecipe.ops.families.formats import ExportOptions
from voxrecipe.ops.families.token_lm.task import Pretrained
from voxrecipe.ops.models import gguf_writing
from voxrecipe.ops.models.gguf_writing import head_size, rope_of
from voxrecipe.ops.speech_codecs import token_text
from voxrecipe.runner.api import Outcome, Step, UserError

_ARCHITECTURES = {"llama": MODEL_ARCH.LLAMA, "qwen2": MODEL_ARCH.QWEN2, "qwen3": MODEL_ARCH.QWEN3}
_ROPES = {"llama": ["default", "llama3"]}


def export_gguf(options: ExportOptions, step: Step) -> Outcome:
    pretrained = Pretrained.locate(options.checkpoint, False, step)
    pretrained.learnt_speech()
    config = pretrained.load(AutoConfig)
    for misfit in _misfits(config):
        raise UserError(
            f"{options.checkpoint}: cannot be exported, since {misfit}. "
            "Train from a plain Llama, Qwen2 or Qwen3 model, such as HuggingFaceTB/SmolLM2-135M."
        )
    tokenizer = pretrained.load(AutoTokenizer)
    ids = tokenizer.get_vocab()
    printed = {id for token, id in ids.items() if token_text.CODE.fullmatch(token)}
    printed |= {ids[token_text.USER], ids[token_text.START]}

    path = step.output("model", f"{options.name}.gguf")
    with gguf_writing.gguf_file(path, config.model_type, options.dtype) as writer:
        writer.add_name(options.name)
        gguf_writing.add_decoder_sizes(writer, config)
        gguf_writing.add_vocabulary(writer, tokenizer, config.vocab_size, printed=printed)
        writer.add_eos_token_id(ids[token_text.END])
        # Every example began with it, whether or not the tokenizer adds it to a text.
        writer.add_add_bos_token(tokenizer.bos_token_id is not None)
        if tokenizer.bos_token_id is not None:
            writer.add_bos_token_id(tokenizer.bos_token_id)
        model = pretrained.load(AutoModelForCausalLM, dtype=torch.float32)
        for name, tensor in _tensors(model):
            gguf_writing.add_tensor(writer, name, tensor, options.dtype)

    size, parameters = path.stat().st_size, model.num_parameters()
    return Outcome(
        {"bytes": size, "parameters": parameters},
        f"{parameters:,} parameters in {options.dtype}, {size / 1e6:,.1f} MB",
    )


def _misfits(config: Any) -> Iterator[str]:
    """What llama.cpp would compute otherwise from the keys that are written here."""
    if config.model_type not in _ARCHITECTURES:
        yield f'it is a "{config.model_type}" model'
    elif config.hidden_act != "silu":
        yield f'its activation is "{config.hidden_act}"'
    elif getattr(config, "use_sliding_window", False):
        yield "it has a sliding window"
    elif config.model_type == "qwen3" and config.attention_bias:
        yield "its attention has biases"
    elif rope_of(config)["rope_type"] not in _ROPES.get(config.model_type, ["default"]):
        yield f'its rope scaling is "{rope_of(config)["rope_type"]}"'


def _tensors(model: Any) -> Iterator[tuple[str, Tensor]]:
    """A tied output layer is left out, and llama.cpp then ties it too."""
    config, size = model.config, head_size(model.config)
    names = TensorNameMap(_ARCHITECTURES[config.model_type], config.num_hidden_layers)
    if (rope := rope_of(config))["rope_type"] == "llama3":
        unscaled = rope["rope_theta"] ** -(torch.arange(0, size, 2, dtype=torch.float64) / size)
        yield "rope_freqs.weight", unscaled / model.base_model.rotary_emb.inv_freq
    for name, tensor in model.named_parameters():
        if config.model_type == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            # transformers rotates the two halves of a head, and llama.cpp's Llama adjacent pairs.
            tensor = tensor.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        yield str(names.get_name(name, (".weight", ".bias"))), tensor
