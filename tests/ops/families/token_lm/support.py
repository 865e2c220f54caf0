"""A tiny language model, and token sets made without audio."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import digest_tokens
from voxrecipe.ops.speech_codecs.token_set import TokenClip

SPEECH = TokenizerInfo(
    name="tiny",
    revision=None,
    family="mimi",
    sample_rate=24000,
    frame_size=1920,
    codebook_size=16,
    num_codebooks=2,
    weights="0",
)


def text_tokenizer():
    words = {word: number for number, word in enumerate(["<s>", "?", "low", "high"])}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")


def save_language_model(folder, family="llama", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=4,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
        bos_token_id=0,
        eos_token_id=0,
        **settings,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    text_tokenizer().save_pretrained(folder)
    return folder


def token_clip(folder, name, codes, **fields):
    tokens, path = torch.tensor(codes), folder / f"{name}.pt"
    torch.save(tokens, path)
    return TokenClip(
        id=name,
        audio=f"/{name}.wav",
        tokens=str(path),
        frames=tokens.shape[1],
        digest=digest_tokens(tokens),
        **fields,
    )
