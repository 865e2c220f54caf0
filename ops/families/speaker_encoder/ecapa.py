"""The ECAPA-TDNN of Qwen3-TTS and its mel front end. Attribute names are the tensor names."""

import torch
from librosa.filters import mel as mel_filters
from torch import Tensor, nn
from torch.nn import functional

from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig

_SMALLEST_VARIANCE = 1e-12


class EcapaTdnn(nn.Module):
    """Log mels `[batch, n_mels, frames]` to embeddings `[batch, embedding_dim]`, not normalised."""

    def __init__(self, config: EcapaConfig) -> None:
        super().__init__()
        self.config = config
        first, *middle, last = zip(config.kernel_sizes, config.dilations, strict=True)
        pooled = config.pooled_channels
        self.blocks = nn.ModuleList([_Tdnn(config.n_mels, config.channels, *first)])
        self.blocks.extend(_Block(config, *layer) for layer in middle)
        self.mfa = _Tdnn(pooled, pooled, *last)
        self.asp = _AttentivePooling(pooled, config.attention_channels)
        self.fc = nn.Conv1d(2 * pooled, config.embedding_dim, 1)

    def forward(self, mel: Tensor) -> Tensor:
        return self.layer_outputs(mel)["embedding"]

    def layer_outputs(self, mel: Tensor) -> dict[str, Tensor]:
        """The outputs of `blocks.N`, `mfa` and `asp`, and the `embedding`, in that order."""
        outputs, hidden = {}, mel
        for index, block in enumerate(self.blocks):
            hidden = outputs[f"blocks.{index}"] = block(hidden)
        outputs["mfa"] = self.mfa(torch.cat(list(outputs.values())[1:], dim=1))
        outputs["asp"] = self.asp(outputs["mfa"])
        outputs["embedding"] = self.fc(outputs["asp"]).squeeze(-1)
        return outputs


class _Tdnn(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation)
        self.padding = dilation * (kernel // 2)

    def forward(self, hidden: Tensor) -> Tensor:
        if self.padding:
            # Zero padding would still score a cosine of 0.9997, and be 2% off.
            hidden = functional.pad(hidden, (self.padding, self.padding), "reflect")
        return functional.relu(self.conv(hidden))


class _Res2Net(nn.Module):
    def __init__(self, channels: int, scale: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.split = channels // scale
        self.blocks = nn.ModuleList(
            _Tdnn(self.split, self.split, kernel, dilation) for _ in range(scale - 1)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        untouched, *parts = hidden.split(self.split, dim=1)
        outputs: list[Tensor] = []
        for block, part in zip(self.blocks, parts, strict=True):
            outputs.append(block(part + outputs[-1] if outputs else part))
        return torch.cat([untouched, *outputs], dim=1)


class _SqueezeExcitation(nn.Module):
    def __init__(self, channels: int, bottleneck: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(channels, bottleneck, 1)
        self.conv2 = nn.Conv1d(bottleneck, channels, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        squeezed = functional.relu(self.conv1(hidden.mean(dim=2, keepdim=True)))
        return hidden * torch.sigmoid(self.conv2(squeezed))


class _Block(nn.Module):
    def __init__(self, config: EcapaConfig, kernel: int, dilation: int) -> None:
        super().__init__()
        channels = config.channels
        self.tdnn1 = _Tdnn(channels, channels)
        self.res2net_block = _Res2Net(channels, config.res2net_scale, kernel, dilation)
        self.tdnn2 = _Tdnn(channels, channels)
        self.se_block = _SqueezeExcitation(channels, config.se_channels)

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.add(hidden, self.se_block(self.tdnn2(self.res2net_block(self.tdnn1(hidden)))))


class _AttentivePooling(nn.Module):
    def __init__(self, channels: int, bottleneck: int) -> None:
        super().__init__()
        self.tdnn = _Tdnn(3 * channels, bottleneck)
        self.conv = nn.Conv1d(bottleneck, channels, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        _, channels, frames = hidden.shape
        # The clip's statistics are the same at every frame, so they act as a bias. Applying them
        # once saves two thirds of this layer's work.
        per_frame, per_clip = self.tdnn.conv.weight.split([channels, 2 * channels], dim=1)
        bias = functional.conv1d(_statistics(hidden, 1 / frames), per_clip, self.tdnn.conv.bias)
        scores = self.conv(torch.tanh(functional.relu(functional.conv1d(hidden, per_frame) + bias)))
        return _statistics(hidden, torch.softmax(scores, dim=2))


def _statistics(hidden: Tensor, weights: Tensor | float) -> Tensor:
    """The weighted mean and standard deviation over time, as `[batch, 2 * channels, 1]`."""
    # In float16 the smallest variance would be zero, and the root's gradient infinite.
    precise = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
    mean = (weights * precise).sum(dim=2, keepdim=True)
    variance = (weights * (precise - mean).square()).sum(dim=2, keepdim=True)
    return torch.cat([mean, variance.clamp(min=_SMALLEST_VARIANCE).sqrt()], dim=1).to(hidden.dtype)


class MelFrontEnd(nn.Module):
    """Mono samples `[..., samples]` at `config.sample_rate` to log mels `[..., n_mels, frames]`."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: EcapaConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("window", torch.hann_window(config.win_size), persistent=False)
        filters = mel_filters(
            sr=config.sample_rate,
            n_fft=config.n_fft,
            n_mels=config.n_mels,
            fmin=config.fmin,
            fmax=config.fmax,
        )
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        config, (*batch, length) = self.config, samples.shape
        if length < config.min_samples:
            raise ValueError(f"a clip needs at least {config.min_samples} samples, not {length}")
        # Half precision would flush the quiet bands to zero before the logarithm.
        with torch.autocast(samples.device.type, enabled=False):
            clips = samples.reshape(-1, length).to(self.window.dtype)
            clips = functional.pad(clips, (config.edge_samples, config.edge_samples), "reflect")
            spectrum = torch.stft(
                clips,
                config.n_fft,
                config.hop_size,
                config.win_size,
                self.window,
                center=False,
                return_complex=True,
            )
            magnitude = (spectrum.real.square() + spectrum.imag.square() + 1e-9).sqrt()
            mel = (self.filters @ magnitude).clamp(min=1e-5).log()
        return mel.reshape(*batch, config.n_mels, -1)
