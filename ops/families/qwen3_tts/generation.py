"""From a prompt to codes, with the makers' sampling."""

import torch
from torch import Tensor
from transformers import DynamicCache

from voxrecipe.ops.families.qwen3_tts.config import CONTROL_IDS
from voxrecipe.ops.families.qwen3_tts.network import Talker
from voxrecipe.ops.families.qwen3_tts.prompts import Prompt

_TEMPERATURE, _TOP_K, _REPETITION_PENALTY = 0.9, 50, 1.05
_FEWEST_FRAMES = 2


@torch.inference_mode()
def generate(talker: Talker, prompt: Prompt, most_frames: int, seed: int | None) -> Tensor:
    """`[codebooks, frames]`. Without a seed it is greedy, with no penalty."""
    config, device = talker.config, talker.codec_head.weight.device
    rng = None if seed is None else torch.Generator().manual_seed(seed % 2**64)
    frames = torch.zeros(0, config.num_code_groups, dtype=torch.long)
    text = prompt.text_track(len(prompt.codec) + most_frames).to(device)[None]
    codec, speaker, cache = prompt.codec_track(frames), prompt.speaker.to(device), DynamicCache()
    end = config.codec_eos_token_id
    while len(frames) < most_frames:
        now, text = text[:, : len(codec)], text[:, len(codec) :]
        inputs = talker.embed(now, codec.to(device)[None], speaker[None])
        hidden = talker.model.run(inputs, cache)[0, -1]
        logits = talker.codec_head(hidden).cpu()
        if rng:
            said = logits[frames[:, 0]]
            logits[frames[:, 0]] = (said / _REPETITION_PENALTY).minimum(said * _REPETITION_PENALTY)
        barred = torch.arange(len(logits)) >= len(logits) - CONTROL_IDS
        barred[end] = len(frames) < _FEWEST_FRAMES
        if (first := _choose(logits.masked_fill(barred, -torch.inf), rng)) == end:
            break
        codec = torch.tensor([_complete(talker, hidden, first, rng)])
        frames = torch.cat([frames, codec])
    return frames.T


def _complete(talker: Talker, hidden: Tensor, first: int, rng: torch.Generator | None) -> list[int]:
    codes, inputs, cache = [first], [hidden], DynamicCache()
    for table, head in zip(talker.tables, talker.code_predictor.lm_head, strict=False):
        inputs.append(table.weight[codes[-1]])
        state = talker.code_predictor(torch.stack(inputs)[None], cache)[0, -1]
        codes.append(_choose(head(state).cpu(), rng))
        inputs.clear()
    return codes


def _choose(logits: Tensor, rng: torch.Generator | None) -> int:
    if rng is None:
        return int(logits.argmax())
    best, ids = logits.topk(min(_TOP_K, len(logits)))
    return int(ids[torch.multinomial((best / _TEMPERATURE).softmax(0), 1, generator=rng)])
