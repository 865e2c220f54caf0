"""The ECAPA-TDNN of Qwen3-TTS, SpeechBrain and WeSpeaker. Attribute names are the tensor names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig


class EcapaTdnn(nn.Module):
    """Log mels `[batch, n_mels, frames]` to embeddings `[batch, embedding_dim]`, not normalised."""

    def __init__(self, config: EcapaConfig) -> None:
        super().__init__()
        self.config = config
        first, *middle, last = zip(config.kernel_sizes, config.dilations, strict=True)
        joined, pooled = config.n_blocks * config.channels, config.pooled_channels
        self.blocks = nn.ModuleList([_Tdnn(config, config.n_mels, config.channels, *first)])
        self.blocks.extend(_Block(config, *layer) for layer in middle)
        self.mfa = _Tdnn(config, joined, pooled, *last, name="mfa")
        self.asp = _AttentivePooling(config)
        self.asp_bn = _Norm(2 * pooled) if config.has_norms else nn.Identity()
        self.fc = nn.Conv1d(2 * pooled, config.embedding_dim, 1)
        self.fc_bn = _Norm(config.embedding_dim) if config.embedding_norm else nn.Identity()

    def forward(self, mel: Tensor) -> Tensor:
        return self.layer_outputs(mel)["embedding"]

    def layer_outputs(self, mel: Tensor) -> dict[str, Tensor]:
        """The outputs of `blocks.N`, `mfa` and `asp`, and the `embedding`, in that order."""
        outputs, hidden = {}, mel
        for index, block in enumerate(self.blocks):
            hidden = outputs[f"blocks.{index}"] = block(hidden)
        outputs["mfa"] = self.mfa(torch.cat(list(outputs.values())[1:], dim=1))
        outputs["asp"] = self.asp_bn(self.asp(outputs["mfa"]))
        outputs["embedding"] = self.fc_bn(self.fc(outputs["asp"])).squeeze(-1)
        return outputs


class _Norm(nn.BatchNorm1d):
    def forward(self, hidden: Tensor) -> Tensor:
        if len(hidden) * hidden.shape[2] > 1:
            return super().forward(hidden)
        # After the pooling, a batch of one clip has no statistics of its own.
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(hidden, *statistics, self.weight, self.bias)


class _Tdnn(nn.Module):
    def __init__(
        self,
        config: EcapaConfig,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        dilation: int = 1,
        name: str = "blocks",
    ) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation)
        self.norm = _Norm(outputs) if config.norm_after(f"{name}.conv") else nn.Identity()
        self.padding, self.padding_mode = dilation * (kernel // 2), config.padding_mode

    def forward(self, hidden: Tensor) -> Tensor:
        if self.padding:
            hidden = functional.pad(hidden, (self.padding, self.padding), self.padding_mode)
        normalised: Tensor = self.norm(functional.relu(self.conv(hidden)))
        return normalised


class _Res2Net(nn.Module):
    def __init__(self, config: EcapaConfig, kernel: int, dilation: int) -> None:
        super().__init__()
        self.split = config.channels // config.res2net_scale
        self.untouched = config.res2net_scale - 1 if config.architecture == "wespeaker" else 0
        self.blocks = nn.ModuleList(
            _Tdnn(config, self.split, self.split, kernel, dilation)
            for _ in range(config.res2net_scale - 1)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        parts = list(hidden.split(self.split, dim=1))
        untouched = parts.pop(self.untouched)
        outputs: list[Tensor] = []
        for block, part in zip(self.blocks, parts, strict=True):
            outputs.append(block(part + outputs[-1] if outputs else part))
        outputs.insert(self.untouched, untouched)
        return torch.cat(outputs, dim=1)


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
        self.tdnn1 = _Tdnn(config, channels, channels)
        self.res2net_block = _Res2Net(config, kernel, dilation)
        self.tdnn2 = _Tdnn(config, channels, channels)
        self.se_block = _SqueezeExcitation(channels, config.se_channels)

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.add(hidden, self.se_block(self.tdnn2(self.res2net_block(self.tdnn1(hidden)))))


class _AttentivePooling(nn.Module):
    def __init__(self, config: EcapaConfig) -> None:
        super().__init__()
        self.config, channels = config, config.pooled_channels
        heard = 3 * channels if config.global_context else channels
        self.tdnn = _Tdnn(config, heard, config.attention_channels, name="asp.tdnn")
        self.conv = nn.Conv1d(config.attention_channels, channels, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        query = self._with_context(hidden) if self.config.global_context else self.tdnn.conv(hidden)
        if self.config.architecture != "wespeaker":
            query = self.tdnn.norm(functional.relu(query))
        weights = torch.softmax(self.conv(torch.tanh(query)), dim=2)
        return self._statistics(*_moments(hidden, weights)).to(hidden.dtype)

    def _statistics(self, mean: Tensor, variance: Tensor) -> Tensor:
        return torch.cat([mean, variance.clamp(min=self.config.smallest_variance).sqrt()], dim=1)

    def _with_context(self, hidden: Tensor) -> Tensor:
        _, channels, frames = hidden.shape
        mean, variance = _moments(hidden, 1 / frames)
        if self.config.architecture == "wespeaker":
            variance = variance * (frames / (frames - 1)) + self.config.smallest_variance
        context = self._statistics(mean, variance).to(hidden.dtype)
        # The clip's statistics are the same at every frame, so they act as a bias. Applying them
        # once saves two thirds of this layer's work.
        per_frame, per_clip = self.tdnn.conv.weight.split([channels, 2 * channels], dim=1)
        bias = functional.conv1d(context, per_clip, self.tdnn.conv.bias)
        return functional.conv1d(hidden, per_frame) + bias


def _moments(hidden: Tensor, weights: Tensor | float) -> tuple[Tensor, Tensor]:
    """The weighted mean and variance over time."""
    # In float16 the smallest variance would be zero, and the root's gradient infinite.
    precise = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
    mean = (weights * precise).sum(dim=2, keepdim=True)
    return mean, (weights * (precise - mean).square()).sum(dim=2, keepdim=True)
