"""From a text to codes, and from codes to sound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.families.token_lm.sequences import Vocabulary
from voxrecipe.ops.speech_codecs.codec import Codec, load_codec
from voxrecipe.ops.speech_codecs.description import TokenizerInfo, locate_tokenizer
from voxrecipe.runner.api import Step, UserError

_TEMPERATURE, _TOP_K = 0.8, 50


def decoder_of(speech: TokenizerInfo, step: Step | None = None) -> Codec:
    if speech.has_remote_code:
        raise UserError(f"{speech.name}: only Mimi, EnCodec and DAC tokens can be decoded.")
    if not speech.revision and not Path(speech.name).exists():
        raise UserError(f"{speech.name}: the speech tokenizer is no longer there. Put it back.")
    return load_codec(speech, locate_tokenizer(speech.name, speech.revision, step))


@torch.inference_mode()
def generate(
    model: Any, vocabulary: Vocabulary, text: Sequence[int], most_frames: int, seed: int
) -> Tensor:
    """`[codebooks, frames]`. Each code is drawn from its own codebook, so all of them decode."""
    device, generator = model.device, torch.Generator().manual_seed(seed % 2**64)
    ids, cache, codes = torch.tensor([vocabulary.prompt(text)]), None, []
    codebooks, size = vocabulary.codes.shape
    for position in range(most_frames * codebooks):
        output = model(input_ids=ids.to(device), past_key_values=cache, use_cache=True)
        allowed = vocabulary.codes[position % codebooks]
        if position and not position % codebooks:
            allowed = torch.cat([allowed, torch.tensor([vocabulary.end])])
        logits = output.logits[0, -1].float().cpu()[allowed].nan_to_num() / _TEMPERATURE
        likeliest = logits.topk(min(_TOP_K, len(logits)))
        drawn = torch.multinomial(likeliest.values.softmax(0), 1, generator=generator)
        code = int(likeliest.indices[drawn])
        if code == size:
            break
        codes.append(code)
        ids, cache = allowed[code].view(1, 1), output.past_key_values
    return torch.tensor(codes).view(-1, codebooks).T


def text_ids(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """A transcript that spells a special token stays text."""
    encoded = tokenizer(
        list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False
    )
    return list(encoded["input_ids"])
