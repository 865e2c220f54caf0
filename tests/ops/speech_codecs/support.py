"""Small codecs with random weights, and the plain transformers calls that are the oracle."""

from contextlib import nullcontext

import numpy as np
import torch
import transformers

from tests.support import from_the_hub


def save_codec(family, folder, seed=0, **config):
    """Its hop and strides are the published model's. Its widths are tiny."""
    torch.manual_seed(seed)
    settings = {
        "mimi": {
            "hidden_size": 16,
            "num_filters": 2,
            "codebook_size": 64,
            "codebook_dim": 8,
            "vector_quantization_hidden_dimension": 8,
            "num_quantizers": 4,
            "upsample_groups": 16,
            "num_hidden_layers": 2,
            "intermediate_size": 32,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "sliding_window": 40,
            # So that attention, and hence the state kept between tiles, decides tokens.
            "layer_scale_initial_scale": 1.0,
            "initializer_range": 0.3,
        },
        "encodec": {
            "hidden_size": 8,
            "num_filters": 2,
            "codebook_size": 64,
            "target_bandwidths": [0.9, 1.8],
        },
        "dac": {
            "encoder_hidden_size": 2,
            "decoder_hidden_size": 16,
            "downsampling_ratios": [2, 4, 5, 8],
            "n_codebooks": 4,
            "codebook_size": 64,
        },
    }[family]
    config = transformers.AutoConfig.for_model(family, **settings | config)
    model = transformers.AutoModel.from_config(config)
    # A new model's codebooks are zeros, and its biases drown the signal: all tokens are alike.
    for name, tensor in model.state_dict().items():
        if name.endswith(("codebook.embed_sum", "codebook.embed")):
            tensor.normal_(std=0.2)
        elif "bias" in name:
            tensor.mul_(0.1)
        elif name.endswith("weight.original0"):
            tensor.fill_(1.0)
        elif family == "dac" and name.endswith("weight") and tensor.ndim == 3:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
    model.save_pretrained(folder)
    return folder


def plain_tokens(model, samples, **options):
    """The whole clip in one call, as the transformers documentation has it."""
    if model.config.model_type == "dac":
        extractor = transformers.DacFeatureExtractor(hop_length=model.config.hop_length)
        batch = extractor(samples, sampling_rate=16000, return_tensors="pt")["input_values"]
    else:
        batch = torch.from_numpy(samples)[None, None]
    with torch.inference_mode(), attention_window(model, "encoder_transformer"):
        return model.encode(batch, **options).audio_codes.flatten(end_dim=-2)


def attention_window(model, transformer):
    """transformers 4 lets Mimi attend beyond its window, which later releases mend."""
    if model.config.model_type != "mimi" or not transformers.__version__.startswith("4."):
        return nullcontext()

    def add_mask(module, args, kwargs):
        positions = torch.arange(args[0].shape[1])
        age = positions[:, None] - positions
        mask = (age >= 0) & (age < model.config.sliding_window)
        return args, kwargs | {"attention_mask": mask[None, None]}

    return getattr(model, transformer).register_forward_pre_hook(add_mask, with_kwargs=True)


def babble(length, seed=0):
    """Noise whose loudness wanders, so that frames differ."""
    rng = np.random.default_rng(seed)
    loudness = np.repeat(rng.uniform(0.02, 0.9, length // 800 + 1), 800)[:length]
    return (rng.uniform(-1, 1, length) * loudness).astype(np.float32)


def published_mimi():
    return str(from_the_hub("kyutai/mimi", ["*.json", "*.safetensors"]))
