"""The `mmproj` file: the speaker encoder, the code predictor and both halves of the codec.

The `gguf` package has no names for these, so they are spelt here as llama.cpp loads them.
"""

import re
from collections.abc import Iterator, Mapping

import torch
from gguf import GGUFWriter
from torch import Tensor

from voxrecipe.ops.families.qwen3_tts.network import Talker
from voxrecipe.ops.models.gguf_writing import add_tensor
from voxrecipe.ops.speech_codecs.qwen3_decoder import codebook, snake_factors

Tensors = Mapping[str, Tensor]
Named = Iterator[tuple[str, Tensor]]

_LAYER = {
    "input_layernorm": "ln1",
    "post_attention_layernorm": "ln2",
    r"self_attn\.([qkv])_proj": r"attn_\1",
    r"self_attn\.([qk])_norm": r"attn_\1_norm",
    r"self_attn\.o_proj": "attn_out",
    r"mlp\.(gate|up|down)_proj": r"ffn_\1",
    r"mlp\.fc1": "ffn_up",
    r"mlp\.fc2": "ffn_down",
    r"self_attn_layer_scale\.scale": "ls1.weight",
    r"mlp_layer_scale\.scale": "ls2.weight",
}
_SPEAKER_ENCODER = {
    r"blocks\.0\.conv": "a.conv1d.0",
    r"blocks\.(\d)\.tdnn(\d)\.conv": r"a.blk.\1.conv_pw\2",
    r"blocks\.(\d)\.res2net_block\.blocks\.(\d)\.conv": r"a.blk.\1.res2.\2",
    r"blocks\.(\d)\.se_block\.conv(\d)": r"a.blk.\1.se_conv\2",
    r"mfa\.conv": "a.conv_out",
    r"asp\.tdnn\.conv": "a.asp_tdnn",
    r"asp\.conv": "a.asp_attn",
    "fc": "mm.a.fc",
}
_PREDICTOR = {
    r"model\.layers": "a.gen.code.blk",
    r"model\.norm": "a.gen.code.output_norm",
    "small_to_mtp_projection": "a.gen.code.proj_in",
}
_CODEC = {
    r"encoder\.downsample": "a.downsample",
    r"encoder\.encoder_transformer\.layers": "a.gen.enc.tfm.blk",
    r"decoder\.pre_conv\.conv": "a.gen.wav.pre_conv",
    r"decoder\.pre_transformer\.(in|out)put_proj": r"a.gen.wav.tfm.\1_proj",
    r"decoder\.pre_transformer\.norm": "a.gen.wav.tfm.output_norm",
    r"decoder\.pre_transformer\.layers": "a.gen.wav.tfm.blk",
    r"decoder\.upsample\.(\d)\.0": r"a.gen.wav.up.blk.\1",
    r"decoder\.upsample\.(\d)\.1\.dwconv\.conv": r"a.gen.wav.up.blk.\1.dwconv",
    r"decoder\.upsample\.(\d)\.1\.pwconv(\d)": r"a.gen.wav.up.blk.\1.pw\2",
    r"decoder\.upsample\.(\d)\.1": r"a.gen.wav.up.blk.\1",
    r"decoder\.decoder\.0\.conv": "a.gen.wav.dac.entry",
    r"decoder\.decoder\.5": "a.gen.wav.dac.post_snake",
    r"decoder\.decoder\.6\.conv": "a.gen.wav.dac.post_conv",
    r"encoder\.encoder\.layers\.0\.conv": "a.seanet.conv_in",
    r"encoder\.encoder\.layers\.14\.conv": "a.seanet.conv_out",
}
for _stage in range(4):
    _layers, _block = r"encoder\.encoder\.layers\.", rf"decoder\.decoder\.{_stage + 1}\.block\."
    _seanet, _dac = f"a.seanet.blk.{_stage}", f"a.gen.wav.dac.blk.{_stage}"
    _CODEC |= {
        rf"{_layers}{3 * _stage + 1}\.block\.1\.conv": f"{_seanet}.res_conv1",
        rf"{_layers}{3 * _stage + 1}\.block\.3\.conv": f"{_seanet}.res_conv2",
        rf"{_layers}{3 * _stage + 3}\.conv": f"{_seanet}.scale_conv",
        f"{_block}0": f"{_dac}.snake",
        f"{_block}1": _dac,
        **{rf"{_block}{n + 2}\.(\w+)(?:\.conv)?": rf"{_dac}.res.{n}.\1" for n in range(3)},
    }

_ALWAYS_F32 = re.compile(
    # The predictor's activations overflow f16 there, and ggml casts them to the weight's type.
    r"a\.gen\.code\.blk\.\d+\.ffn_down"
    # These choose the nearest code, or run on kernels that take nothing narrower.
    r"|a\.(seanet|downsample|gen\.enc\.quant)|a\.gen\.wav\.(up|dac)\.blk\.\d\.conv\."
)
_HALF_KERNELS = re.compile(r"a\.gen\.wav\..*(pre_conv|entry|post_conv|dwconv|conv[12])\.weight")
"""ggml's convolutions take these in f16 alone."""


def fill(writer: GGUFWriter, talker: Talker, encoder: Tensors, codec: Tensors, dtype: str) -> None:
    _add_sizes(writer, talker, encoder)
    unquantised = "f16" if dtype == "q8_0" else dtype
    for name, tensor in (*_renamed(encoder, _SPEAKER_ENCODER), *_predictor(talker), *_codec(codec)):
        if _HALF_KERNELS.fullmatch(name):
            writer.add_tensor(name, tensor.half().numpy())
        elif _ALWAYS_F32.match(name):
            add_tensor(writer, name, tensor, "f32")
        else:
            is_matrix = name.startswith(("a.gen.code.", "a.gen.wav.tfm.", "a.gen.wav.up."))
            add_tensor(writer, name, tensor, dtype if is_matrix else unquantised)


def _add_sizes(writer: GGUFWriter, talker: Talker, encoder: Tensors) -> None:
    width, predictor = talker.config.hidden_size, talker.config.code_predictor_config
    pooled = len(encoder["mfa.conv.weight"])
    sizes = {
        "audio.projection_dim": width,
        "audio.num_mel_bins": encoder["blocks.0.conv.weight"].shape[1],
        "audio.block_count": 3,
        # The loader asks for a transformer's sizes, though this encoder is none.
        "audio.embedding_length": pooled,
        "audio.feed_forward_length": pooled,
        "audio.attention.head_count": 1,
        "gen.audio.projection_dim": width,
        "gen.audio.embedding_length": predictor.hidden_size,
        "gen.audio.feed_forward_length": predictor.intermediate_size,
        "gen.audio.block_count": predictor.num_hidden_layers,
        "gen.audio.attention.head_count": predictor.num_attention_heads,
        "gen.audio.attention.head_count_kv": predictor.num_key_value_heads,
    }
    for key, size in sizes.items():
        writer.add_uint32(f"clip.{key}", size)
    writer.add_type("mmproj")
    writer.add_bool("clip.has_audio_encoder", True)
    writer.add_bool("clip.has_gen_audio_encoder", True)
    writer.add_string("clip.audio.projector_type", "qwen3tts_spkenc")
    writer.add_string("clip.gen.audio.projector_type", "qwen3tts_gen")
    writer.add_float32("clip.audio.attention.layer_norm_epsilon", 1e-5)
    writer.add_float32("clip.gen.audio.attention.layer_norm_epsilon", predictor.rms_norm_eps)


def _renamed(tensors: Tensors, prefixes: Mapping[str, str]) -> Named:
    """Those that one of the `prefixes` fits. The first that does is replaced."""
    for name, tensor in sorted(tensors.items()):
        if old := next((old for old in prefixes if re.match(rf"{old}\.", name)), None):
            name = re.sub(old, prefixes[old], name, count=1)
            for part, spelling in _LAYER.items():
                name = re.sub(part, spelling, name)
            yield name, tensor


def _predictor(talker: Talker) -> Named:
    first, *rest = (table.weight for table in talker.tables)
    heads = list(talker.code_predictor.lm_head.parameters())
    yield "a.gen.code.out_embd.weight", first
    yield "a.gen.code.embd.weight", torch.stack(rest)
    yield "a.gen.code.head.weight", torch.stack([*heads])
    yield from _renamed(talker.code_predictor.state_dict(), _PREDICTOR)


def _codec(codec: Tensors) -> Named:
    renamed = dict(_renamed(codec, _CODEC))
    for snake in [name.removesuffix(".alpha") for name in renamed if name.endswith(".alpha")]:
        alpha, beta = f"{snake}.alpha", f"{snake}.beta"
        renamed[alpha], renamed[beta] = snake_factors(renamed[alpha], renamed[beta])
    yield from renamed.items()

    def books(layer: str, sums: str, count: int) -> Tensor:
        names = [layer.format(index) for index in range(count)]
        entries = [codebook(codec[f"{n}.{sums}"], codec[f"{n}.cluster_usage"]) for n in names]
        return torch.stack(entries).squeeze(0)

    for part, kind, count in (("first", "semantic", 1), ("rest", "acoustic", 15)):
        old, new = f"decoder.quantizer.rvq_{part}", f"a.gen.wav.quant.{part}"
        yield f"{new}.in_proj.weight", codec[f"{old}.input_proj.weight"][..., 0]
        yield f"{new}.out_proj.weight", codec[f"{old}.output_proj.weight"][..., 0]
        yield (
            f"{new}.codebook.weight",
            books(old + ".vq.layers.{}._codebook", "embedding_sum", count),
        )
        old, new = f"encoder.quantizer.{kind}_residual_vector_quantizer", f"a.gen.enc.quant.{part}"
        yield f"{new}.in_proj.weight", codec[f"{old}.input_proj.weight"][..., 0]
        yield f"{new}.codebook.weight", books(old + ".layers.{}.codebook", "embed_sum", count)
