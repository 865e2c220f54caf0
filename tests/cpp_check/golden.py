"""An encoder, a clip and each layer's output, as other libraries compute them."""

from types import SimpleNamespace

import numpy as np
import soundfile
from safetensors.numpy import load_file

from tests.cpp_check.encoders import SMALL, export, noise, random_weights, save_checkpoint
from tests.cpp_check.gguf_writer import File, Value


def from_qwen_tts(data):
    """Computed by the upstream package, and kept with the test data."""
    folder = data / "golden" / "ecapa"
    samples, _ = soundfile.read(folder / "clip.wav", dtype="float32")
    layers = load_file(folder / "expected.safetensors")
    return SimpleNamespace(checkpoint=folder, samples=samples, layers=layers)


def from_librosa_and_transformers(folder):
    """Computed here, so it needs no file. transformers has this network inside Qwen2.5-Omni."""
    import librosa
    import torch

    samples, weights = noise(9000), random_weights()
    padded = np.pad(samples.astype(np.float64), 384, "reflect")
    spectrum = librosa.stft(padded, n_fft=1024, hop_length=256, center=False)
    filters = librosa.filters.mel(sr=24000, n_fft=1024, n_mels=128, fmax=12000)
    mel = np.log(np.maximum(filters @ np.sqrt(np.abs(spectrum) ** 2 + 1e-9), 1e-5))

    network, layers = transformers_network(SMALL).requires_grad_(False), {"mel": mel}
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    for name in ("blocks.0", "blocks.1", "blocks.2", "blocks.3", "mfa", "asp"):
        network.get_submodule(name).register_forward_hook(
            lambda module, inputs, output, name=name: layers.update({name: output[0].numpy()})
        )
    layers["embedding"] = network(torch.tensor(mel.T).float()[None])[0].numpy()
    checkpoint = save_checkpoint(folder / "oracle", weights)
    return SimpleNamespace(checkpoint=checkpoint, samples=samples, layers=layers)


def transformers_network(config):
    from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import ECAPA_TimeDelayNet

    return ECAPA_TimeDelayNet(
        SimpleNamespace(
            mel_dim=config.n_mels,
            enc_dim=config.embedding_dim,
            enc_channels=[config.channels] * (config.n_blocks + 1) + [config.pooled_channels],
            enc_kernel_sizes=config.kernel_sizes,
            enc_dilations=config.dilations,
            enc_attention_channels=config.attention_channels,
            enc_res2net_scale=config.res2net_scale,
            enc_se_channels=config.se_channels,
        )
    )


def file_with_golden_probe(golden, folder):
    """An f32 export whose stored probe is the oracle's, whole, so that any build can check it."""
    file = File.read(export(golden.checkpoint, folder, ["f32"])["f32"])
    file.keys["voxrecipe.probe.audio"] = (Value.FLOAT32, golden.samples.tolist())
    for name, values in golden.layers.items():
        file.keys[f"voxrecipe.probe.layer.{name}"] = (Value.FLOAT32, values.ravel().tolist())
    return file.write(folder / "golden.gguf")
