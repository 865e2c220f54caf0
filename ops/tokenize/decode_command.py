"""`voxrecipe decode`: hear what a token file holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.api import Command, Console, UsageError, printable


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
    tokens: Path = arguments.tokens
    if not tokens.is_file():
        raise UsageError(f"{tokens}: no such file.")
    wav: Path = arguments.out or Path(f"{tokens.stem}.wav")
    if wav.suffix.lower() != ".wav":
        raise UsageError(f"{wav}: --out must name a .wav file.")

    from voxrecipe.ops.tokenize.decoding import decode_file

    decode_file(tokens, wav, arguments.tokenizer, arguments.revision)
    print(printable(str(wav)))
    return 0


COMMAND = Command("Turn a Mimi, EnCodec or DAC token file back into a WAV.", _add_arguments, _run)
