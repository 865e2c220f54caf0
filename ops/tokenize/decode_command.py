"""`voxrecipe decode`: hear a token file, or what a token model generated."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from voxrecipe.ops.checkpoint import locate_description, read_info
from voxrecipe.ops.speech_codecs import token_text
from voxrecipe.ops.speech_codecs.description import TokenizerInfo, describe, locate_tokenizer
from voxrecipe.ops.tokenize.cache import read_journals
from voxrecipe.runner.api import Command, Console, UsageError, UserError, printable, replacing

if TYPE_CHECKING:
    from torch import Tensor


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "tokens",
        type=Path,
        metavar="TOKENS",
        help="a token file, or a .txt file of the <|speech_N|> tokens that a model generated",
    )
    parser.add_argument(
        "-o", "--out", type=Path, metavar="WAV", help="default: the same name, in this folder"
    )
    maker = parser.add_mutually_exclusive_group()
    maker.add_argument(
        "--tokenizer", help="a hub id or a folder; default: the one that tokenize recorded"
    )
    maker.add_argument("--model", help="the checkpoint of the token model that generated them")
    parser.add_argument("--revision", help="the hub model's branch, tag or commit")


def _run(arguments: Namespace, console: Console) -> int:
    path: Path = arguments.tokens
    if not path.is_file():
        raise UsageError(f"{path}: no such file.")
    wav: Path = arguments.out or Path(f"{path.stem}.wav")
    if wav.suffix.lower() != ".wav":
        raise UsageError(f"{wav}: --out must name a .wav file.")

    from voxrecipe.ops.corpus import audio
    from voxrecipe.ops.speech_codecs.codec import load_codec
    from voxrecipe.ops.speech_codecs.token_file import digest_tokens, load_tokens, misfit

    tokens = None if path.suffix.lower() == ".txt" else load_tokens(path)
    tokenizer, revision, codebooks = arguments.tokenizer, arguments.revision, None
    if tokenizer is None:
        if arguments.model:
            recorded = _learnt_tokenizer(arguments.model)
        elif tokens is not None:
            recorded = _recorded_tokenizer(path, digest_tokens(tokens))
        else:
            raise UsageError(
                f"{path}: a text does not name its codec. Give --model or --tokenizer."
            )
        _require_decoder(recorded)
        tokenizer, revision = recorded.name, revision or recorded.revision
        codebooks = recorded.num_codebooks
    folder = locate_tokenizer(tokenizer, revision)
    if tokens is None:
        tokens = _read_generated(
            path, describe(tokenizer, folder).codebook_size, codebooks, console
        )
    _require_decoder(info := describe(tokenizer, folder, num_codebooks=len(tokens)))
    if reason := misfit(tokens, info):
        raise UserError(f"{path}: {reason}, so it is not from {tokenizer}.")
    samples = load_codec(info, folder).decode(tokens)
    try:
        with replacing(wav) as partial:
            audio.write(partial, samples, info.sample_rate)
    except OSError as error:
        raise UserError(f"{wav}: cannot be written ({error.strerror}).") from error
    print(printable(str(wav)))
    return 0


def _read_generated(path: Path, size: int, codebooks: int | None, console: Console) -> "Tensor":
    import torch

    # Only the tokens count, and llama.cpp may print half of a character between them.
    numbers = token_text.numbers_in(path.read_text("utf-8", errors="replace"))
    if not numbers:
        raise UserError(
            f"{path}: no <|speech_N|> token follows the prompt. "
            "Save the model's output as UTF-8, with its special tokens."
        )
    codebooks = codebooks or max(numbers) // size + 1
    if not (frames := token_text.whole_frames(numbers, codebooks, size)):
        raise UserError(
            f"{path}: its tokens make no whole frame of {codebooks} codebooks. "
            "Check --model or --tokenizer, or train the model further."
        )
    if stray := len(numbers) - codebooks * len(frames):
        console.warn(
            f"{stray:,} of {len(numbers):,} tokens are in no whole frame, and are left out"
        )
    return torch.tensor(frames).T


def _learnt_tokenizer(model: str) -> TokenizerInfo:
    info = read_info(locate_description(model))
    if not info or "speech_tokenizer" not in info.extras:
        raise UsageError(
            f"{model}: is no token model's checkpoint. Give its folder, or --tokenizer."
        )
    return msgspec.convert(info.extras["speech_tokenizer"], TokenizerInfo)


def _recorded_tokenizer(path: Path, values: str) -> TokenizerInfo:
    root = path.resolve().parent.parent.parent
    for origin, entry in read_journals(root):
        if entry.values == values:
            return origin.tokenizer
    raise UsageError(
        f"{path}: nothing records which tokenizer made it. Name it: --tokenizer kyutai/mimi"
    )


def _require_decoder(info: TokenizerInfo) -> None:
    if info.has_remote_code:
        raise UsageError(
            f"{info.name}: only Mimi, EnCodec and DAC tokens can be decoded, and Qwen3-TTS's."
        )


COMMAND = Command("Turn a token file back into a WAV.", _add_arguments, _run)
