"""`voxrecipe decode`: hear what a token file holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.ops.speech_codecs.description import TokenizerInfo, describe, locate_tokenizer
from voxrecipe.ops.tokenize.cache import read_journals
from voxrecipe.runner.api import Command, Console, UsageError, UserError, printable, replacing


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tokens", type=Path, metavar="TOKENS.pt", help="a token file")
    parser.add_argument(
        "-o", "--out", type=Path, metavar="WAV", help="default: the same name, in this folder"
    )
    parser.add_argument(
        "--tokenizer", help="a hub id or a folder; default: the one that tokenize recorded"
    )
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

    tokens, tokenizer, revision = load_tokens(path), arguments.tokenizer, arguments.revision
    if tokenizer is None:
        recorded = _recorded_tokenizer(path, digest_tokens(tokens))
        _require_decoder(recorded)
        tokenizer, revision = recorded.name, revision or recorded.revision
    folder = locate_tokenizer(tokenizer, revision)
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
        raise UsageError(f"{info.name}: only Mimi, EnCodec and DAC tokens can be decoded.")


COMMAND = Command("Turn a Mimi, EnCodec or DAC token file back into a WAV.", _add_arguments, _run)
