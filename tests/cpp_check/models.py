"""Tiny checkpoints, and the files that a right converter makes of them.

The names come from the `gguf` package, and the derived values from PyTorch.
"""

import json
from dataclasses import dataclass, field

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.cpp_check.gguf_writer import File, Tensor, Type, Value

WIDTH, HEADS, KV_HEADS, LAYERS, VOCABULARY = 64, 4, 2, 3, 96
CONFIG = {
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rope_theta": 100000.0,
    "rms_norm_eps": 1e-5,
    "eos_token_id": 2,
}
LLAMA_LAYER = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (32, WIDTH),
    "self_attn.v_proj": (32, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (128, WIDTH),
    "mlp.up_proj": (128, WIDTH),
    "mlp.down_proj": (WIDTH, 128),
}


@dataclass
class Model:
    weights: dict
    config: dict = field(default_factory=dict)

    def save(self, folder, shards=1):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        files = {
            name: f"model-{i % shards}.safetensors" if shards > 1 else "model.safetensors"
            for i, name in enumerate(self.weights)
        }
        for file in set(files.values()):
            own = {k: np.ascontiguousarray(v) for k, v in self.weights.items() if files[k] == file}
            save_file(own, folder / file)
        if shards > 1:
            (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        return folder


def random_tensors(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return {k: rng.normal(0, 0.1, shape).astype(np.float32) for k, shape in shapes.items()}


def layers(prefix, modules, count=LAYERS):
    return {f"{prefix}{n}.{k}.weight": shape for n in range(count) for k, shape in modules.items()}


def llama(seed=0, layer=LLAMA_LAYER):
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    shapes |= {"lm_head.weight": (VOCABULARY, WIDTH)} | layers("model.layers.", layer)
    return Model(random_tensors(shapes, seed), dict(CONFIG))


def interleave(rows, heads):
    halves = np.arange(len(rows)).reshape(heads, 2, -1)
    return rows[np.stack([halves[:, 0], halves[:, 1]], axis=-1).ravel()]


def file_of(architecture, tensors, type=Type.F16):
    """Matrices take `type` where its blocks fit, and vectors stay F32."""
    file = File({"general.architecture": (Value.STRING, architecture)})
    for name, values in tensors.items():
        fits = values.ndim > 1 and values.shape[-1] % gguf.GGML_QUANT_SIZES[type][0] == 0
        file.tensors[name] = Tensor.of(values, type if fits else Type.F32)
    return file


def llama_cpp_names(weights, architecture):
    (known,) = (arch for arch, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.TensorNameMap(known, LAYERS)
    return {names.get_name(k, (".weight", ".bias")): v for k, v in weights.items()}


def size_keys(prefix):
    sizes = {"block_count": LAYERS, "embedding_length": WIDTH, "attention.head_count": HEADS}
    sizes["attention.head_count_kv"] = KV_HEADS
    keys = {prefix + name: (Value.UINT32, size) for name, size in sizes.items()}
    keys[f"{prefix}rope.freq_base"] = (Value.FLOAT32, 100000.0)
    keys[f"{prefix}attention.layer_norm_rms_epsilon"] = (Value.FLOAT32, 1e-5)
    return keys


def convert(model, type=Type.F16, architecture="llama"):
    tensors = llama_cpp_names(model.weights, architecture)
    for name, values in tensors.items():
        if architecture == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            tensors[name] = interleave(values, HEADS if "attn_q" in name else KV_HEADS)
    file = file_of(architecture, tensors, type)
    file.keys |= size_keys(f"{architecture}.")
    file.keys["tokenizer.ggml.eos_token_id"] = (Value.UINT32, 2)
    return file


def qwen3_tts(folder, encoder, layer=LLAMA_LAYER, tokens=300):
    """Saves a checkpoint with a little of every part. Returns llama.cpp's two files."""
    import torch
    from torch.nn.functional import linear, silu

    predictor = "talker.code_predictor."
    shapes = layers("talker.model.layers.", layer) | {
        "talker.model.text_embedding.weight": (tokens, 48),
        "talker.model.codec_embedding.weight": (40, WIDTH),
        "talker.model.norm.weight": (WIDTH,),
        "talker.codec_head.weight": (40, WIDTH),
        "talker.text_projection.linear_fc1.weight": (48, 48),
        "talker.text_projection.linear_fc1.bias": (48,),
        "talker.text_projection.linear_fc2.weight": (WIDTH, 48),
        "talker.text_projection.linear_fc2.bias": (WIDTH,),
        f"{predictor}model.layers.0.self_attn.o_proj.weight": (WIDTH, WIDTH),
        **{f"{predictor}lm_head.{n}.weight": (8, WIDTH) for n in range(15)},
    }
    w = random_tensors(shapes) | {f"speaker_encoder.{k}": v for k, v in encoder.items()}
    talker_config = CONFIG | {"text_vocab_size": tokens, "codec_eos_token_id": 7}
    Model(w, {"talker_config": talker_config}).save(folder)
    book = "decoder.quantizer.rvq_first.vq.layers.0._codebook."
    codec = {f"{book}embedding_sum": (8, 32), f"{book}cluster_usage": (8,)}
    codec |= {"decoder.decoder.5.alpha": (16,), "decoder.decoder.5.beta": (16,)}
    codec = random_tensors(codec | {"decoder.quantizer.rvq_first.input_proj.weight": (32, 8, 1)}, 1)
    codec[f"{book}cluster_usage"] += 1
    Model(codec).save(folder / "speech_tokenizer")

    def through(name, x):
        parts = (w[f"talker.text_projection.linear_{name}.{part}"] for part in ("weight", "bias"))
        return linear(x, *map(torch.tensor, parts))

    text = through(
        "fc2", silu(through("fc1", torch.tensor(w["talker.model.text_embedding.weight"])))
    )
    own = {k.removeprefix("talker."): v for k, v in w.items() if k.startswith("talker.model.")}
    tensors = llama_cpp_names({k: v for k, v in own.items() if "embedding" not in k}, "qwen3")
    tensors["token_embd.weight"] = np.concatenate([text, own["model.codec_embedding.weight"]])
    talker = file_of("qwen3tts", tensors | {"output.weight": w["talker.codec_head.weight"]})
    talker.keys |= size_keys("qwen3tts.") | {
        "tokenizer.ggml.eos_token_id": (Value.UINT32, tokens + 7)
    }

    heads = [w[f"{predictor}lm_head.{n}.weight"] for n in range(15)]
    generator = {
        "code.out_embd.weight": own["model.codec_embedding.weight"],
        "code.head.weight": np.stack(heads),
        "code.blk.0.attn_out.weight": w[f"{predictor}model.layers.0.self_attn.o_proj.weight"],
        "wav.quant.first.codebook.weight": codec[f"{book}embedding_sum"]
        / codec[f"{book}cluster_usage"][:, None],
        "wav.dac.post_snake.alpha": np.exp(codec["decoder.decoder.5.alpha"]),
        "wav.dac.post_snake.beta": np.exp(-codec["decoder.decoder.5.beta"]),
    }
    return talker, file_of("clip", {f"a.gen.{name}": v for name, v in generator.items()})
