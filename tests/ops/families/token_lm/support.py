"""A tiny language model, and token sets made without audio."""

import msgspec
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from voxrecipe.ops.checkpoint import CheckpointInfo, write_info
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


def save_language_model(folder, family="llama", tokenizer=None, **settings):
    tokenizer = tokenizer or text_tokenizer()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=1024,
        bos_token_id=0,
        eos_token_id=0,
        **settings,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


_LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LLAMA3_ROPE |= {"rope_type": "llama3", "original_max_position_embeddings": 32}
EXPORTABLE = {
    "llama2": ("llama", {}),
    "llama3": ("llama", {"rope_scaling": _LLAMA3_ROPE, "tie_word_embeddings": True}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 32}),
}
SENTENCES = ["Good morning, it's 1984 in the other theatre.", "Salom, o‘sha 25 ta  so‘z!"]


def published_kind_of_tokenizer(name):
    """A small vocabulary, with the rules of that model's own."""
    if name == "llama2":
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        trainer = trainers.BpeTrainer(special_tokens=special, show_progress=False)
        tokenizer.train_from_iterator(SENTENCES[:1], trainer)
        trained = msgspec.json.decode(tokenizer.to_str())["model"]
        merges = list(map(tuple, trained["merges"]))
        tokenizer = Tokenizer(models.BPE(trained["vocab"], merges, byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        words = TikTokenConverter().pattern if name == "llama3" else PRETOKENIZE_REGEX
        tokenizer = Tokenizer(models.BPE())
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        split = pre_tokenizers.Split(Regex(words), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=to_bytes.alphabet(), show_progress=False)
        tokenizer.train_from_iterator(SENTENCES, trainer)
    first = {"bos_token": "<s>"} if name.startswith("llama") else {"eos_token": "<|endoftext|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **first)


def save_token_model(folder, name, speech=SPEECH, format="text-to-speech", **settings):
    """As a training would publish it, with random weights."""
    tokenizer, (family, own) = published_kind_of_tokenizer(name), EXPORTABLE[name]
    codes = range(speech.num_codebooks * speech.codebook_size)
    names = ["user_speech", "speech_start", "speech_end", *(f"speech_{n}" for n in codes)]
    tokenizer.add_tokens([f"<|{each}|>" for each in names], special_tokens=True)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer) + 5,  # Qwen's tables are longer than its vocabulary.
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        eos_token_id=tokenizer.convert_tokens_to_ids("<|speech_end|>"),
        **{"initializer_range": 0.2} | own | settings,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    extras = {"format": format, "speech_tokenizer": msgspec.to_builtins(speech)}
    write_info(folder, CheckpointInfo(task="token-lm", model={}, extras=extras))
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
