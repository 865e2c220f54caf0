"""The makers' `qwen-tts`, in a process of its own: `oracle.py JOB FOLDER`.

It imports nothing of ours. `make` writes a tiny Base model in the published layout.
"""

import json
import sys
from pathlib import Path

import soundfile
import torch
from qwen_tts import Qwen3TTSModel
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from qwen_tts.core.tokenizer_12hz.configuration_qwen3_tts_tokenizer_v2 import (
    Qwen3TTSTokenizerV2Config,
)
from qwen_tts.core.tokenizer_12hz.modeling_qwen3_tts_tokenizer_v2 import Qwen3TTSTokenizerV2Model
from safetensors.torch import save_file
from tokenizers import pre_tokenizers

CODES = 64
FORMS = [(named, streaming) for named in (True, False) for streaming in (True, False)]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tts_pad>", "<tts_text_bos>"]
SPECIAL += ["<tts_text_eod>"]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_tokenizer(folder):
    """Bytes, and the merges that make `assistant` one token."""
    word = "assistant"
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + [word[:n] for n in range(2, 10)]
    write_json(folder / "vocab.json", {token: id for id, token in enumerate(tokens)})
    merges = "".join(f"{word[:n]} {word[n]}\n" for n in range(1, 9))
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}")
    ids = {token: len(tokens) + n for n, token in enumerate(SPECIAL)}
    added = {id: {"content": token, "special": True} for token, id in ids.items()}
    settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", settings)
    return ids


def model_config(ids, codes=CODES, **talker):
    stack = {
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "rope_theta": 1000000,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 4096,
        "num_code_groups": 16,
    }
    controls = {"pad": 100, "bos": 101, "eos_token": 102, "think": 106, "nothink": 107}
    controls |= {"think_bos": 108, "think_eos": 109}
    talker = {
        **stack,
        **{f"codec_{name}_id": codes + offset for name, offset in controls.items()},
        "hidden_size": 96,  # Wider than its predictor, as in the 1.7B model.
        "vocab_size": codes + 1024,
        "text_vocab_size": 288,
        "text_hidden_size": 48,
        "rope_scaling": {"interleaved": True, "mrope_section": [6, 5, 5], "rope_type": "default"},
        "codec_language_id": {"english": codes + 2, "german": codes + 5},
        "spk_id": {},
        "spk_is_dialect": {},
        "code_predictor_config": stack | {"hidden_size": 64, "vocab_size": codes},
        **talker,
    }
    return {
        "architectures": ["Qwen3TTSForConditionalGeneration"],
        "model_type": "qwen3_tts",
        "transformers_version": "4.57.3",
        "tts_model_type": "base",
        "tts_pad_token_id": ids["<tts_pad>"],
        "tts_bos_token_id": ids["<tts_text_bos>"],
        "tts_eos_token_id": ids["<tts_text_eod>"],
        "talker_config": talker,
        "speaker_encoder_config": {
            "enc_dim": talker["hidden_size"],
            "enc_channels": [16, 16, 16, 16, 48],
            "enc_attention_channels": 8,
            "enc_se_channels": 8,
        },
    }


def codec_config(codes=CODES):
    widths = {"hidden_size": 32, "intermediate_size": 32, "codebook_size": codes}
    encoder = {"num_filters": 2, "num_hidden_layers": 1, "num_semantic_quantizers": 1}
    encoder |= {"num_attention_heads": 2, "num_key_value_heads": 2, "upsample_groups": 32}
    encoder |= {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16}
    return {
        "model_type": "qwen3_tts_tokenizer_12hz",
        "input_sample_rate": 24000,
        "encode_downsample_rate": 1920,
        "encoder_valid_num_quantizers": 16,
        "encoder_config": widths | encoder,
        "decoder_config": widths
        | {"latent_dim": 32, "codebook_dim": 32, "decoder_dim": 32, "head_dim": 4},
    }


def randomised(model):
    """Fresh weights are so small, or so even, that they would hide most mistakes."""
    weights = {}
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape)
        if name.endswith("initialized"):
            noise = torch.ones_like(noise)
        elif "embed" in name:
            noise *= 0.3
        elif tensor.ndim > 1:
            gain = 4 if "_head" in name else 0.5 if name.startswith("decoder.decoder") else 1
            noise *= gain * tensor[0].numel() ** -0.5
        elif name.endswith(("norm.weight", "cluster_usage")):
            noise = 1 + noise / 10
        else:
            noise *= 0.3 if name.endswith(("scale", "gamma", "alpha", "beta")) else 0.01
        weights[name] = noise
    return weights


def write_model(folder, config, codec):
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {})
    write_json(folder / "preprocessor_config.json", {"processor_class": "Qwen3TTSProcessor"})
    inner = folder / "speech_tokenizer"
    write_json(inner / "config.json", codec)
    extractor = {"feature_extractor_type": "EncodecFeatureExtractor", "sampling_rate": 24000}
    write_json(inner / "preprocessor_config.json", extractor)
    model = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**config))
    weights = {name: each.bfloat16() for name, each in randomised(model).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    model = Qwen3TTSTokenizerV2Model(Qwen3TTSTokenizerV2Config(**codec))
    save_file(randomised(model), inner / "model.safetensors", {"format": "pt"})


def read(wav):
    return soundfile.read(wav, dtype="float32")


def greedy(tts, text, reference, language, streaming, most):
    """The codes, and the logits that chose the first of each frame, and the others."""
    talker, first, rest = tts.model.talker, [], []
    heads = {talker.codec_head: first} | dict.fromkeys(talker.code_predictor.lm_head, rest)
    hooks = [
        head.register_forward_hook(lambda head, _, out: heads[head].append(out[0, -1].clone()))
        for head in heads
    ]
    voice = tts.create_voice_clone_prompt(read(reference), x_vector_only_mode=True)
    (codes,), _ = tts.model.generate(
        input_ids=tts._tokenize_texts([tts._build_assistant_text(text)]),
        voice_clone_prompt=tts._prompt_items_to_voice_clone_prompt(voice),
        languages=[language or "auto"],
        non_streaming_mode=not streaming,
        max_new_tokens=most + 1,
        do_sample=False,
        subtalker_dosample=False,
        repetition_penalty=1.0,
    )
    for hook in hooks:
        hook.remove()
    return codes, torch.stack(first), torch.stack(rest).unflatten(0, (-1, 15))


def make(folder, text):
    torch.manual_seed(0)
    base = folder / "base"
    write_model(base, model_config(write_tokenizer(base)), codec_config())
    tts = Qwen3TTSModel.from_pretrained(str(base), dtype=torch.float32)
    codec, clips = tts.model.speech_tokenizer, sorted(folder.glob("lengths/*.wav"))
    codes = {wav.stem: codec.encode(read(wav)[0], sr=24000).audio_codes[0] for wav in clips}
    samples = {id: codec.decode({"audio_codes": [each]})[0][0] for id, each in codes.items()}
    return {
        "codes": codes,
        "samples": {id: torch.from_numpy(each) for id, each in samples.items()},
        "greedy": {
            (named, streaming): greedy(tts, text, clips[0], named and "english", streaming, 7)
            for named, streaming in FORMS
        },
    }


def recite(folder, jobs):
    """For each job, its codes in every form of the prompt."""
    results = []
    for model, text, reference, language in jobs:
        tts = Qwen3TTSModel.from_pretrained(model, dtype=torch.float32)
        forms = [(named and language, streaming) for named, streaming in FORMS]
        results.append([greedy(tts, text, reference, *form, 12)[0] for form in forms])
    return results


if __name__ == "__main__":
    job, folder = {"make": make, "recite": recite}[sys.argv[1]], Path(sys.argv[2])
    torch.save(job(folder, json.load(sys.stdin)), folder / f"{sys.argv[1]}.pt")
