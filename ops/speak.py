"""`voxrecipe speak`: hear a voice."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.ops import families
from voxrecipe.runner.api import Command, Console, UsageError, is_hub_id, printable


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a voice: ours, Coqui's, Piper's or transformers'")
    parser.add_argument("text", help="what to say; the training's text rules apply")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("speech.wav"), help="default: %(default)s"
    )
    parser.add_argument("--speaker", help="one of the voice's speakers, if it has several")
    parser.add_argument("--language", help="one of the voice's languages, if it has several")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives another reading")


def _run(arguments: Namespace, console: Console) -> int:
    if not (is_hub_id(arguments.checkpoint) or Path(arguments.checkpoint).exists()):
        raise UsageError(f"{arguments.checkpoint}: no such checkpoint.")
    if arguments.out.suffix.lower() not in (".wav", ".flac"):
        raise UsageError(f"{arguments.out}: speak writes only .wav and .flac files.")
    able = {family.name: family.speak for family in families.installed() if family.speak}
    found = families.family_of(arguments.checkpoint)
    families.require(found, [families.FAMILIES[name] for name in able], "speak", "checkpoint")
    speak = able[found.name] if found else next(iter(able.values()))
    options = families.SpeakOptions(
        checkpoint=arguments.checkpoint,
        text=arguments.text,
        speaker=arguments.speaker,
        language=arguments.language,
        seed=arguments.seed,
    )
    samples, rate = speak(options, console)

    from voxrecipe.ops.corpus import audio

    try:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        audio.write(arguments.out, samples, rate)
    except OSError as error:
        raise UsageError(f"{arguments.out}: cannot be written ({error.strerror}).") from error
    print(printable(str(arguments.out)))
    return 0


COMMAND = Command("Speak a text with a voice, into a WAV file.", _add_arguments, _run)
