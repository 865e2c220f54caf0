"""Load DAC, EnCodec, Mimi or Qwen3-TTS's codec, and run it on tiles or on batches of clips."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.encodec.modeling_encodec import EncodecConv1d, EncodecLSTM
from transformers.models.mimi.modeling_mimi import MimiConv1d, MimiResnetBlock

from voxrecipe.ops.checkpoint import WEIGHTS_FILE, read_foreign_config
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.ops.models.torch_settings import without_onednn
from voxrecipe.ops.speech_codecs.description import TokenizerInfo, codec_folder
from voxrecipe.ops.speech_codecs.padding import clips_ending_at, pad_each_clip
from voxrecipe.ops.speech_codecs.qwen3_decoder import DecoderConfig, Qwen3Decoder
from voxrecipe.ops.speech_codecs.tiling import convolved, tiled, time_first
from voxrecipe.runner.api import UserError, count

_DECODED_SECONDS = 20
_DECODING_CONTEXT_SECONDS = 5
_TILE_FRAMES = 500
# A stage of Mimi counts steps at its own rate, so late stages, with large weights, get long tiles.
_CPU_TILE_STEPS = 2048
_GPU_TILE_STEPS = 65536


class Codec(ABC):
    """Threads may share one."""

    def __init__(self, model: Any, info: TokenizerInfo) -> None:
        self.model = model
        self.info = info

    @torch.inference_mode()
    def encode(self, blocks: Iterable[Samples]) -> Tensor:
        """Turn consecutive blocks of one mono clip into int64 `[codebooks, frames]`."""
        signal = (torch.from_numpy(block).to(self.model.device)[:, None] for block in blocks)
        return _compact(torch.cat(list(self._encode(signal))).T.cpu())

    @torch.inference_mode()
    def encode_batch(self, clips: Sequence[Samples], rows: int, frames: int) -> list[Tensor]:
        """What `encode` gives for each clip, from one pass over `rows` rows of `frames` frames.

        `frames` must be at least `frames_in_batch` of each clip.
        """
        size = self.info.frame_size
        batch = torch.zeros(rows, 1, frames * size)
        ends = torch.full((rows,), frames * size)
        for row, clip in enumerate(clips):
            batch[row, 0, : len(clip)] = torch.from_numpy(clip)
            ends[row] = self._end_of(len(clip))
        with clips_ending_at(ends.to(self.model.device), frames * size):
            codes = self._encode_batch(batch.to(self.model.device)).cpu()
        return [_compact(codes[row, :, : -(-len(clip) // size)]) for row, clip in enumerate(clips)]

    def frames_in_batch(self, samples: int) -> int | None:
        """The frames that a clip needs in a batch, or None if it must be encoded alone."""
        return -(-samples // self.info.frame_size)

    def _end_of(self, samples: int) -> int:
        return samples

    @torch.inference_mode()
    def decode(self, tokens: Tensor) -> Samples:
        """For listening: the overlapping tiles of a long clip only approximate a single pass."""
        pieces = tiled(
            lambda codes: self._decode(codes.T[None]).flatten(),
            [tokens.T.to(self.model.device)],
            frames=round(_DECODED_SECONDS * self.info.frame_rate),
            context=round(_DECODING_CONTEXT_SECONDS * self.info.frame_rate),
            upsampling=self.info.frame_size,
        )
        # In torch 2.6, oneDNN can take minutes over one long transposed convolution.
        with without_onednn:
            return torch.cat(list(pieces)).cpu().numpy()

    @abstractmethod
    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        """From blocks of `[samples, 1]` to blocks of `[frames, codebooks]`."""

    @abstractmethod
    def _encode_batch(self, samples: Tensor) -> Any:
        """From `[rows, 1, samples]` to `[rows, codebooks, frames]`."""

    @abstractmethod
    def _decode(self, codes: Tensor) -> Any:
        """From `[1, codebooks, frames]` to a tensor of samples."""


def _compact(tokens: Tensor) -> Tensor:
    """`torch.save` writes a view's strides and its whole storage, so files would differ."""
    return tokens.clone(memory_format=torch.contiguous_format)


def load_codec(info: TokenizerInfo, folder: Path, device: str = "cpu") -> Codec:
    transformers.logging.disable_progress_bar()
    folder = codec_folder(folder)
    load = _qwen3_encoder if info.family == "qwen3-tts" else transformers.AutoModel.from_pretrained
    try:
        # Always float32: in bfloat16, nearly half of Mimi's tokens come out different.
        model, report = load(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        model.to(device)
    except Exception as error:  # Each weights format and device fails in its own way.
        cause = str(error).partition("\n")[0]
        raise UserError(f"{info.name}: cannot be loaded on {device} ({cause}).") from error
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{info.name}: its weights lack {count(len(missing), 'tensor')}, such as {missing[0]}, "
            "so its tokens would be noise. Fetch or save the model again."
        )
    if info.family == "qwen3-tts":
        return Qwen3Codec(model, info, folder)
    codecs: dict[str, type[Codec]] = {"mimi": Mimi, "encodec": Encodec, "dac": Dac}
    return codecs[info.family](model, info)


class Dac(Codec):
    """The Descript Audio Codec, which is convolutional throughout."""

    def __init__(self, model: Any, info: TokenizerInfo) -> None:
        super().__init__(model, info)
        pad_each_clip(model.encoder, nn.Conv1d)

    def _end_of(self, samples: int) -> int:
        return samples + -samples % self.info.frame_size

    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        steps = _TILE_FRAMES * self.info.frame_size
        return convolved(self.model.encoder, signal, steps, time_first(self._encode_batch))

    def _encode_batch(self, samples: Tensor) -> Any:
        # DAC's feature extractor fills the last frame with zeros. The model alone would drop it.
        samples = functional.pad(samples, (0, -samples.shape[-1] % self.info.frame_size))
        return self.model.encode(samples, n_quantizers=self.info.num_codebooks).audio_codes

    def _decode(self, codes: Tensor) -> Any:
        return self.model.decode(audio_codes=codes).audio_values


class Encodec(Codec):
    """Tiled convolutions around an LSTM that carries its state from tile to tile."""

    def __init__(self, model: Any, info: TokenizerInfo) -> None:
        super().__init__(model, info)
        pad_each_clip(model.encoder, EncodecConv1d)

    def frames_in_batch(self, samples: int) -> int | None:
        # Its padding mirrors the clip's end, which takes room, and a clip longer than the mirror.
        mirrored = self.model.config.last_kernel_size
        frames = -(-samples // self.info.frame_size)
        return frames + mirrored if frames > mirrored else None

    def _encode_batch(self, samples: Tensor) -> Any:
        return self._quantize(self.model.encoder(samples))

    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        layers = list(self.model.encoder.layers)
        middle = [isinstance(layer, EncodecLSTM) for layer in layers].index(True)
        before, after = nn.Sequential(*layers[:middle]), nn.Sequential(*layers[middle + 1 :])
        signal = convolved(before, signal, _TILE_FRAMES * self.info.frame_size)
        signal = _recurrent(layers[middle].lstm, signal)
        signal = convolved(after, signal, _TILE_FRAMES)
        return map(time_first(self._quantize), signal)

    def _quantize(self, latents: Tensor) -> Any:
        # The quantizer takes kilobits a second and rounds down, so aim half a codebook higher.
        bits_per_frame = (self.info.num_codebooks + 0.5) * self.model.bits_per_codebook
        bandwidth = bits_per_frame * self.model.config.frame_rate / 1000
        return self.model.quantizer.encode(latents, bandwidth).transpose(0, 1)

    def _decode(self, codes: Tensor) -> Any:
        return self.model.decode(codes[None], audio_scales=[None]).audio_values


def _recurrent(lstm: nn.LSTM, signal: Iterator[Tensor]) -> Iterator[Tensor]:
    state = None
    for frames in signal:
        output, state = lstm(frames[:, None], state)
        yield output[:, 0] + frames


class Mimi(Codec):
    """Tiled, channels-last convolutions, then a transformer that keeps its attention window.

    A whole clip's first activations take 6 MB a second, so a plain pass waits on memory. Tiles stay
    in the CPU's cache.
    """

    def __init__(self, model: Any, info: TokenizerInfo) -> None:
        super().__init__(model, info)
        seanet, self._transformer, self._downsample = _encoder_parts(model)
        self._seanet = seanet
        pad_each_clip(seanet, MimiConv1d)
        pad_each_clip(self._downsample, MimiConv1d)
        self._stages = [nn.Sequential()]
        for layer in seanet.layers:
            self._stages[-1].append(_channels_last(layer))
            if isinstance(layer, MimiConv1d) and layer.conv.stride[0] > 1:
                self._stages.append(nn.Sequential())

    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        steps = _CPU_TILE_STEPS if self.model.device.type == "cpu" else _GPU_TILE_STEPS
        for stage in self._stages:
            signal = convolved(stage, signal, steps, transform=stage)
        cache = transformers.DynamicCache(config=self._transformer.config)
        signal = tiled(partial(self._attend, cache), signal, frames=_TILE_FRAMES)
        signal = convolved(self._downsample, signal, steps=2 * _TILE_FRAMES)
        return map(time_first(self._quantize), signal)

    def _encode_batch(self, samples: Tensor) -> Any:
        # Attention is causal, so no clip sees the padding behind it.
        frames = self._seanet(samples).transpose(1, 2)
        mask = self._mask(frames.shape[1], past=0).expand(len(frames), -1, -1, -1)
        frames = self._transformer(frames, mask, None, None, False).last_hidden_state
        return self._quantize(self._downsample(frames.transpose(1, 2)))

    def _attend(self, cache: transformers.DynamicCache, frames: Tensor) -> Any:
        mask = self._mask(len(frames), cache.get_seq_length())
        # The cache goes by position, because its keyword differs between releases.
        return self._transformer(frames[None], mask, None, cache, True).last_hidden_state[0]

    def _mask(self, frames: int, past: int) -> Tensor:
        # transformers 4 ignores the window that Mimi was trained with, unless it is given a mask.
        window = self._transformer.config.sliding_window
        past = min(past, window - 1)
        visible = torch.ones(frames, past + frames, dtype=torch.bool, device=self.model.device)
        return visible.tril(past).triu(past - window + 1)[None, None]

    def _quantize(self, latents: Tensor) -> Any:
        return self.model.quantizer.encode(latents, self.info.num_codebooks).transpose(0, 1)

    def _decode(self, codes: Tensor) -> Any:
        return self.model.decode(codes).audio_values


class Qwen3Codec(Mimi):
    """Qwen3-TTS's 12 Hz codec: Mimi's encoder, and a decoder of its own."""

    def __init__(self, model: Any, info: TokenizerInfo, folder: Path) -> None:
        super().__init__(model, info)
        self._folder = folder

    @torch.inference_mode()
    def decode(self, tokens: Tensor) -> Samples:
        try:
            with without_onednn:
                return self._decoder(tokens.to(self.model.device)).cpu().numpy()
        except KeyError as error:
            raise UserError(
                f"{self.info.name}: its decoder lacks {error}. Fetch or save the model again."
            ) from error

    @cached_property
    def _decoder(self) -> Qwen3Decoder:
        config = msgspec.convert(read_foreign_config(self._folder)["decoder_config"], DecoderConfig)
        weights = _half_of(self._folder, "decoder.").items()
        return Qwen3Decoder(config, {name: each.to(self.model.device) for name, each in weights})


def _qwen3_encoder(folder: Path, **options: Any) -> tuple[Any, Any]:
    # The makers' transformers 4 ignores Mimi's window, so their codes are made without one.
    settings = read_foreign_config(folder)["encoder_config"] | {"sliding_window": 1 << 30}
    config, weights = transformers.MimiConfig(**settings), _half_of(folder, "encoder.")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It would list Mimi's decoder as missing.
    try:
        mimi: Any = transformers.MimiModel
        model, report = mimi.from_pretrained(None, config=config, state_dict=weights, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)
    missing = [key for key in report["missing_keys"] if not key.startswith(("decoder", "upsample"))]
    return model, {"missing_keys": missing}


def _half_of(folder: Path, prefix: str) -> dict[str, Tensor]:
    tensors = read_tensors(folder / WEIGHTS_FILE, lambda name: name.startswith(prefix))
    return {name.removeprefix(prefix): tensor.float() for name, tensor in tensors.items()}


def _encoder_parts(model: Any) -> tuple[Any, Any, Any]:
    """Newer releases of transformers gather all three under `encoder`."""
    if hasattr(encoder := model.encoder, "encoder_seanet"):
        return encoder.encoder_seanet, encoder.encoder_transformer, encoder.downsample
    return encoder, model.encoder_transformer, model.downsample


class _CausalConvolution(nn.Module):
    """A `MimiConv1d` on `[time, channels]`. Only the 2-D kernels have a channels-last form."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.conv = conv
        self._weight = conv.weight.detach()[:, :, None].contiguous(
            memory_format=torch.channels_last
        )
        self._stride, self._dilation = conv.stride[0], conv.dilation[0]
        self._history = (conv.kernel_size[0] - 1) * self._dilation + 1 - self._stride

    def forward(self, signal: Tensor) -> Tensor:
        if self._history:
            signal = functional.pad(signal, (0, 0, self._history, -len(signal) % self._stride))
        image = signal[None, None].permute(0, 3, 1, 2)
        output = functional.conv2d(
            image, self._weight, self.conv.bias, (1, self._stride), dilation=(1, self._dilation)
        )
        return output[0, :, 0].T


class _Residual(nn.Module):
    def __init__(self, block: MimiResnetBlock) -> None:
        super().__init__()
        self.branch = nn.Sequential(*map(_channels_last, block.block))
        self.shortcut = _channels_last(block.shortcut)

    def forward(self, signal: Tensor) -> Any:
        return self.branch(signal).add_(self.shortcut(signal))


def _channels_last(layer: nn.Module) -> nn.Module:
    if isinstance(layer, MimiConv1d):
        return _CausalConvolution(layer.conv)
    return _Residual(layer) if isinstance(layer, MimiResnetBlock) else layer
