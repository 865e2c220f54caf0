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

_SAMPLING = {
    "do_sample": True,
    "temperature": 0.8,
    "top_k": 50,
    # What the text model was published with does not suit speech.
    "top_p": 1.0,
    "repetition_penalty": 1.0,
}
_LARGEST_LOGIT = 1e30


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
    prompt = torch.tensor([vocabulary.prompt(text)], device=model.device)
    codebooks, codes = len(vocabulary.codes), vocabulary.codes.to(model.device)

    def only_the_next_codebook(ids: Tensor, logits: Tensor) -> Tensor:
        position = ids.shape[1] - prompt.shape[1]
        allowed = codes[position % codebooks].tolist()
        if position and not position % codebooks:
            allowed.append(vocabulary.end)
        kept = torch.full_like(logits, -torch.inf)
        kept[:, allowed] = logits[:, allowed].nan_to_num().clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        return kept

    with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(seed % 2**64)
        ids = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            logits_processor=[only_the_next_codebook],
            max_new_tokens=most_frames * codebooks,
            eos_token_id=vocabulary.end,
            pad_token_id=vocabulary.end,
            **_SAMPLING,
        )[0, prompt.shape[1] :]
    frames: Tensor = ids[ids != vocabulary.end].view(-1, codebooks).T
    return (frames[..., None] == codes[:, None]).int().argmax(dim=-1).cpu()


def text_ids(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """A transcript that spells a special token stays text."""
    encoded = tokenizer(
        list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False
    )
    return list(encoded["input_ids"])
