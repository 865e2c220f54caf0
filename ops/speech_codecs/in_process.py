"""Mimi, EnCodec or DAC on threads of this process, with one copy of the model on each device."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from voxrecipe.ops.speech_codecs.codec import Codec
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.tokenizer import Tokenizer
from voxrecipe.runner.api import UserError


class CodecTokenizer(Tokenizer[str]):
    """Encodes each clip alone and on one core, so that no neighbour or setting alters rounding."""

    def __init__(self, info: TokenizerInfo, folder: Path, devices: Sequence[str]) -> None:
        super().__init__(devices, info.sample_rate)
        self._info, self._folder = info, folder
        self._codecs: dict[str, Codec] = {}
        self._loading = threading.Lock()
        self._torch_settings = ExitStack()

    def __enter__(self) -> "CodecTokenizer":
        # What `encode` sets for its own thread also becomes the default of any later one.
        self._torch_settings.callback(torch.set_num_threads, torch.get_num_threads())
        if self.workers[0] != "cpu":
            # cuDNN would round the inputs of convolutions to TF32's ten bits.
            exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            self._torch_settings.enter_context(exact)
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._torch_settings.close()

    def encode(self, path: str) -> Tensor:
        blocks = self._read(path)
        with self._borrow() as device:
            if torch.get_num_threads() != 1:  # Setting it also discards the compiled kernels.
                torch.set_num_threads(1)
            try:
                return self._codec(device).encode(blocks)
            except torch.OutOfMemoryError as error:
                raise UserError(
                    f"{device} ran out of memory. Free it, lower workers or choose another device."
                ) from error

    def _codec(self, device: str) -> Codec:
        # Importing transformers takes seconds, which a run that finds only bad clips is spared.
        from voxrecipe.ops.speech_codecs.loading import load_codec

        with self._loading:
            if device not in self._codecs:
                self._codecs[device] = load_codec(self._info, self._folder, device)
            return self._codecs[device]
