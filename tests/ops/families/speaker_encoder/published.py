"""Random encoders as SpeechBrain, 3D-Speaker and WeSpeaker publish them, with their own pipelines.

WeSpeaker is on no package index, so its network is spelt out here as plain functions.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn
from torch.nn import functional

from tests.support import SAMPLE_CORPUS
from voxrecipe.ops.corpus import audio

HYPERPARAMS = """\
n_mels: {mels}
spread: False
seed: !apply:pathlib.Path.touch [!new:pathlib.Path [a-tag-was-run]]
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: !ref <spread>
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    dilations: {dilations}
"""
SPEECH = sorted(SAMPLE_CORPUS.glob("*/01.flac"))


@dataclass
class Published:
    folder: Path
    embed: Callable
    """From samples at 16 kHz."""
    state: dict


def speech(index=0):
    return audio.load(str(SPEECH[index]), 16000)


def embedded(project, model, samples):
    soundfile.write(project.folder / "clip.wav", samples, 16000, "FLOAT")
    return np.array(project.cli("embed", model, "clip.wav", "--json").json[0]["embedding"])


def in_sherpa(model, samples):
    import sherpa_onnx

    config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(model))
    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)
    stream = extractor.create_stream()
    stream.accept_waveform(16000, samples)
    stream.input_finished()
    return np.array(extractor.compute(stream))


def kaldi_features(samples, scale, window):
    from torchaudio.compliance import kaldi

    mel = kaldi.fbank(samples[None] * scale, num_mel_bins=80, window_type=window)
    return (mel - mel.mean(dim=0))[None]


@torch.no_grad()
def with_real_statistics(model, run, features):
    """Trained-looking batch norms, whose statistics are those of speech."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.weight.uniform_(0.5, 1.5), module.bias.normal_(std=0.2)
            module.momentum = None
    crops = [torch.from_numpy(np.resize(speech(i), 16000)) for i in range(len(SPEECH))]
    run(torch.cat([features(crop) for crop in crops]))
    model.eval()
    return torch.no_grad()(lambda pcm: run(features(torch.from_numpy(pcm))).numpy().ravel())


def forget_lazy_modules():
    """SpeechBrain's stand-ins raise when Hypothesis looks through every imported module."""
    from speechbrain.utils.importutils import LazyModule

    for name in [name for name, each in sys.modules.items() if issubclass(type(each), LazyModule)]:
        del sys.modules[name]


def speechbrain(folder, channels=64, mels=80, dilations=(1, 2, 3, 4, 1), as_3d_speaker=False):
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
    from speechbrain.processing.features import InputNormalization

    forget_lazy_modules()
    torch.manual_seed(0)
    model = ECAPA_TDNN(mels, channels=[channels] * 4 + [3 * channels], dilations=list(dilations))
    fbank, centre = Fbank(n_mels=mels), InputNormalization(norm_type="sentence", std_norm=False)

    def features(samples):
        if as_3d_speaker:
            return kaldi_features(samples, 1, "povey")
        return centre(fbank(samples[None]), torch.ones(1))

    embed = with_real_statistics(model, model, features)
    folder.mkdir()
    if as_3d_speaker:
        torch.save(model.state_dict(), folder / "ecapa_tdnn.bin")
    else:
        torch.save(model.state_dict(), folder / "embedding_model.ckpt")
        torch.save({"weight": torch.ones(5, 192)}, folder / "classifier.ckpt")
        settings = HYPERPARAMS.format(mels=mels, dilations=list(dilations))
        (folder / "hyperparams.yaml").write_text(settings)
        (folder / "README.md").write_text('---\nlanguage: "en"\nlicense: "apache-2.0"\n---\n')
    return Published(folder, embed, model.state_dict())


class WeSpeaker(nn.Module):
    def __init__(self, channels, context=True, emb_bn=False):
        super().__init__()

        def unit(inputs, kernel=1):
            conv = nn.Conv1d(inputs, channels, kernel, padding="same")
            return nn.ModuleDict({"conv": conv, "bn": nn.BatchNorm1d(channels)})

        self.layer1, part, pooled = unit(80, 5), channels // 8, min(1536, 4 * channels)
        for n in (2, 3, 4):
            convs = [nn.Conv1d(part, part, 3, padding=n, dilation=n) for _ in range(7)]
            bns = [nn.BatchNorm1d(part) for _ in range(7)]
            res2 = nn.ModuleDict({"convs": nn.ModuleList(convs), "bns": nn.ModuleList(bns)})
            gate = {"linear1": nn.Linear(channels, 128), "linear2": nn.Linear(128, channels)}
            block = nn.ModuleList([unit(channels), res2, unit(channels), nn.ModuleDict(gate)])
            self.add_module(f"layer{n}", nn.ModuleDict({"se_res2block": block}))
        self.conv, self.context = nn.Conv1d(3 * channels, pooled, 1), context
        query = nn.Conv1d(3 * pooled if context else pooled, 128, 1)
        self.pool = nn.ModuleDict({"linear1": query, "linear2": nn.Conv1d(128, pooled, 1)})
        self.bn, self.linear = nn.BatchNorm1d(2 * pooled), nn.Linear(2 * pooled, 192)
        self.bn2 = nn.BatchNorm1d(192) if emb_bn else nn.Identity()

    def forward(self, feats):
        def unit(modules, x):
            return modules.bn(modules.conv(x).relu())

        outputs = [unit(self.layer1, feats.transpose(1, 2))]
        for layer in (self.layer2, self.layer3, self.layer4):
            first, res2, second, gate = layer.se_res2block
            parts = list(unit(first, outputs[-1]).chunk(8, dim=1))
            for i in range(7):
                parts[i] = res2.bns[i](res2.convs[i](parts[i] + (parts[i - 1] if i else 0)).relu())
            x = unit(second, torch.cat(parts, dim=1))
            gates = gate.linear2(gate.linear1(x.mean(dim=2)).relu()).sigmoid()
            outputs.append(outputs[-1] + x * gates[..., None])
        x = heard = self.conv(torch.cat(outputs[1:], dim=1)).relu()
        if self.context:
            clip = x.mean(dim=2), (x.var(dim=2) + 1e-7).sqrt()
            heard = torch.cat([x, *(each[..., None].expand_as(x) for each in clip)], dim=1)
        weights = functional.softmax(self.pool.linear2(self.pool.linear1(heard).tanh()), dim=2)
        mean = (weights * x).sum(dim=2)
        deviation = ((weights * x * x).sum(dim=2) - mean * mean).clamp(min=1e-7).sqrt()
        return self.bn2(self.linear(self.bn(torch.cat([mean, deviation], dim=1))))


def wespeaker(folder, channels=64, **switches):
    torch.manual_seed(0)
    model = WeSpeaker(channels, **switches)
    embed = with_real_statistics(model, model, lambda pcm: kaldi_features(pcm, 32768, "hamming"))
    folder.mkdir()
    state = model.state_dict() | {"projection.weight": torch.ones(5, 192)}
    torch.save(state, folder / "avg_model.pt")
    (folder / "config.yaml").write_text("dataset_args: {resample_rate: 16000}\n")
    return Published(folder, embed, model.state_dict())
