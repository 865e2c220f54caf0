"""`voxrecipe speak`: hear a VITS checkpoint."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.api import Command, Console, UsageError, missing_extra, printable


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a voice: ours, or Coqui's weights or folder")
    parser.add_argument("text", help="what to say; the training's text rules apply")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("speech.wav"), help="default: %(default)s"
    )
    parser.add_argument("--speaker", help="one of the voice's speakers, if it has several")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives another reading")


def _run(arguments: Namespace, console: Console) -> int:
    if not arguments.checkpoint.exists():
        raise UsageError(f"{arguments.checkpoint}: no such checkpoint.")
    if arguments.out.suffix.lower() not in (".wav", ".flac"):
        raise UsageError(f"{arguments.out}: speak writes only .wav and .flac files.")
    for problem in missing_extra("TTS", "vits"):
        raise UsageError(f"speak {problem.message}")

    from voxrecipe.ops.train_ddp.speaking import write_speech

    write_speech(
        arguments.checkpoint,
        arguments.text,
        arguments.out,
        speaker=arguments.speaker,
        seed=arguments.seed,
        console=console,
    )
    print(printable(str(arguments.out)))
    return 0


COMMAND = Command("Speak a text with a trained VITS voice, into a WAV file.", _add_arguments, _run)
