"""The talker's input, as `qwen-tts` and llama.cpp build it.

It has two tracks, text and codec, whose embeddings are added at each position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from voxrecipe.ops.families.qwen3_tts.config import ModelConfig
from voxrecipe.ops.training.task import Batch

NOTHING, SPEAKER = -1, -2
"""On the codec track: no embedding, and the speaker's vector."""


@dataclass(frozen=True)
class Prompt:
    text: list[int]
    """When streaming, it runs on beside the frames."""
    codec: list[int]
    pad: int
    speaker: Tensor

    def text_track(self, length: int) -> Tensor:
        return torch.tensor([*self.text, *[self.pad] * (length - len(self.text))][:length])

    def codec_track(self, frames: Tensor) -> Tensor:
        """`[positions, codebooks]`: the prompt, and then `frames`."""
        track = torch.full((len(self.codec), frames.shape[1]), NOTHING)
        track[:, 0] = torch.tensor(self.codec)
        return torch.cat([track, frames])


class Prompter:
    def __init__(self, config: ModelConfig, tokenizer: Any) -> None:
        self._config, self._tokenizer = config, tokenizer
        self._role = tokenizer.encode("<|im_start|>assistant\n", add_special_tokens=False)

    def text_ids(self, text: str) -> list[int]:
        """A transcript that spells a control token does not become one."""
        options = {"add_special_tokens": False, "split_special_tokens": True}
        return list(self._tokenizer.encode(text.strip(), **options))

    def prompt(
        self, text: Sequence[int], speaker: Tensor, language: str | None, *, streaming: bool
    ) -> Prompt:
        config, talker = self._config, self._config.talker_config
        thought = [talker.codec_language_id[language]] if language else []
        mode = talker.codec_think_id if language else talker.codec_nothink_id
        prefix = [mode, talker.codec_think_bos_id, *thought, talker.codec_think_eos_id, SPEAKER]
        spoken = [config.tts_bos_token_id, *text, config.tts_eos_token_id]
        waiting = [talker.codec_pad_id] * (1 if streaming else len(spoken))
        return Prompt(
            text=[*self._role, *[config.tts_pad_token_id] * len(prefix), *spoken],
            codec=[*[NOTHING] * len(self._role), *prefix, *waiting, talker.codec_bos_id],
            pad=config.tts_pad_token_id,
            speaker=speaker,
        )


def batch_of(samples: Sequence[tuple[Prompt, Tensor]]) -> Batch:
    """Each sample is a prompt and its `[frames, codebooks]`. Padding follows, so needs no mask."""
    tracks = [prompt.codec_track(frames) for prompt, frames in samples]
    codec = pad_sequence(tracks, batch_first=True, padding_value=NOTHING)
    width = codec.shape[1]
    # A frame is predicted from the position before it, and the end from the last frame.
    predicting = [
        row * width + len(prompt.codec) - 1 + torch.arange(len(frames) + 1)
        for row, (prompt, frames) in enumerate(samples)
    ]
    return {
        "text": torch.stack([prompt.text_track(width) for prompt, _ in samples]),
        "codec": codec,
        "speaker": torch.stack([prompt.speaker for prompt, _ in samples]),
        "frames": torch.cat([frames for _, frames in samples]),
        "before_frames": torch.cat([positions[:-1] for positions in predicting]),
        "before_ends": torch.stack([positions[-1] for positions in predicting]),
    }
