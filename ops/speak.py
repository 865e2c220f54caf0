"""`voxrecipe speak`: hear a voice."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from voxrecipe.ops import families
from voxrecipe.ops.families.scoring import SpeakerOptions
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import (
    Command,
    Console,
    UsageError,
    did_you_mean,
    first_few,
    is_hub_id,
    printable,
)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a voice, ours or published, or a token model")
    parser.add_argument(
        "text", help="what to say, by the training's text rules; or a WAV for a dialogue model"
    )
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
    is_recording = os.path.splitext(arguments.text)[1].lower() in AUDIO_SUFFIXES
    if is_recording and not os.path.isfile(arguments.text):
        raise UsageError(f"{arguments.text}: no such recording.")
    if is_recording and arguments.out.exists() and arguments.out.samefile(arguments.text):
        raise UsageError(f"{arguments.out}: the reply would replace the question. Give --out.")
    able = [family for family in families.installed() if family.speaker]
    family = families.family_of(arguments.checkpoint) or families.fallback(able)
    families.require(family, able, "speak", "checkpoint")
    assert family.speaker
    options = SpeakerOptions(arguments.checkpoint, arguments.language, arguments.seed)
    speaker = family.speaker(options, console, None)
    index = _speaker_index(arguments.speaker, speaker.speakers)
    if not is_recording:
        samples = speaker.say(arguments.text, index)
    elif speaker.answer:
        samples = speaker.answer(arguments.text)
    else:
        raise UsageError(
            f"{arguments.text}: only a dialogue model answers a recording. Give a text."
        )

    from voxrecipe.ops.corpus import audio

    try:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        audio.write(arguments.out, samples, speaker.sample_rate)
    except OSError as error:
        raise UsageError(f"{arguments.out}: cannot be written ({error.strerror}).") from error
    print(printable(str(arguments.out)))
    return 0


def _speaker_index(name: str | None, speakers: Sequence[str]) -> int:
    if name in speakers:
        return speakers.index(name)
    if name is not None:
        raise UsageError(f'this voice has no speaker "{name}".{did_you_mean(name, speakers)}')
    if len(speakers) > 1:
        listed = ", ".join(first_few(speakers, 20))
        raise UsageError(f"this voice has several speakers, so give --speaker: {listed}")
    return 0


COMMAND = Command("Speak a text with a voice, into a WAV file.", _add_arguments, _run)
